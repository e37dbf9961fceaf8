//! What one run has seen so far, and the decision at each crash point.

use super::fault::{Fault, FaultKind, Plan, place_of, place_of_wait, short_name};
use super::rules::Rules;
use super::waits::{SeenWait, Twist, TwistKind};
use crate::admin::CallWait;
use crate::crash_points::{Action, Event, Handler, RemoteCall, Verdict, Waiting};
use crate::store::Claim;

/// The most of an answer or an error that a line of the history holds.
const MAX_LINE_CHARS: usize = 160;

pub(super) struct Recorder {
    pub plan: Plan,
    pub twist: Option<Twist>,
    /// Once the twist has happened: how many of `faults` came before it.
    pub faults_before_twist: Option<usize>,
    /// In the order in which the call first came to them.
    pub waits: Vec<SeenWait>,
    /// Whether the call is on its first try, the only one in which faults are found and injected.
    pub is_armed: bool,
    /// Every fault that this run has come to.
    pub faults: Vec<Fault>,
    pub has_fired: bool,
    /// Whether the calls with a delay are yet to be delivered. That is done once, since one may send the next.
    pub will_end_delays: bool,
    pub history: Vec<String>,
    /// The first that the rules have found.
    pub mistake: Option<String>,
    /// The one that the user's call reached.
    pub first_handler: Option<Handler>,
    /// The operations that have been called, and have a `validate_only` field.
    pub dry_runnable: Vec<&'static str>,
    /// Every reservation that an attempt has asked for.
    pub claims: Vec<Claim>,
    rules: Rules,
}

impl Recorder {
    pub fn new(plan: Plan, twist: Option<Twist>, will_end_delays: bool) -> Self {
        Self {
            plan,
            twist,
            faults_before_twist: None,
            waits: Vec::new(),
            is_armed: false,
            faults: Vec::new(),
            has_fired: false,
            will_end_delays,
            history: Vec::new(),
            mistake: None,
            first_handler: None,
            dry_runnable: Vec::new(),
            claims: Vec::new(),
            rules: Rules::default(),
        }
    }

    pub fn log(&mut self, line: &str) {
        let mut chars = line.chars();
        let start: String = chars.by_ref().take(MAX_LINE_CHARS).collect();
        self.history.push(if chars.next().is_some() { start + "…" } else { start });
    }

    pub fn before(&mut self, action: Action<'_>) -> Verdict {
        match action {
            Action::Reserve(claim) => self.claims.push(claim.clone()),
            Action::Wait(wait) if self.is_event_to_be_early(wait) => {
                self.log(&format!("FAULT: a crash before {}", place_of(action)));
                self.rules.process_crashed();
                return Verdict::Stop;
            }
            _ => {}
        }
        self.reach(FaultKind::CrashBefore, &place_of(action))
    }

    /// Notes a wait, if the call has not come to it before.
    fn is_event_to_be_early(&mut self, wait: Waiting<'_>) -> bool {
        if self.waits.iter().any(|seen| seen.step == wait.step) {
            return false;
        }
        let event = wait.event.map(|(name, key)| (name, key.to_owned()));
        self.waits.push(SeenWait {
            step: wait.step.to_owned(),
            place: place_of_wait(wait),
            event,
            is_cancellable: false,
            is_ended_by_test: false,
        });
        let is_early = self.twist.as_ref().is_some_and(|twist| twist.kind == TwistKind::Early);
        is_early && self.twist_at(self.waits.len() - 1).is_some()
    }

    /// A call is suspended at `wait`. Gives this run's twist, if it is due there.
    pub fn suspended_at(&mut self, wait: &CallWait, is_cancellable: bool) -> Option<TwistKind> {
        let number = self.waits.iter().position(|seen| match (&seen.event, &wait.event_key) {
            (Some((name, key)), Some(event_key)) => *name == wait.name && key == event_key,
            (None, None) => seen.step == wait.name,
            _ => false,
        })?;
        self.waits[number].is_cancellable = is_cancellable;
        self.waits[number].is_ended_by_test = true;
        self.twist_at(number)
    }

    fn twist_at(&mut self, wait: usize) -> Option<TwistKind> {
        let kind = self.twist.as_ref().filter(|twist| twist.wait == wait)?.kind;
        self.faults_before_twist.get_or_insert(self.faults.len());
        Some(kind)
    }

    pub fn after(&mut self, action: Action<'_>, error: Option<String>) -> Verdict {
        let place = place_of(action);
        match (action, error) {
            (_, Some(error)) => self.log(&format!("  {place} fails: {error}")),
            // These two would double the history, and the handler's own lines imply them.
            (Action::Reserve(_) | Action::EndReservation(_), None) => {}
            (_, None) => {
                if let Action::CommitStep(step) | Action::CommitIntent(step) = action {
                    self.rules.step_committed(&step);
                }
                self.log(&format!("  {place} succeeds"));
            }
        }
        match self.reach(FaultKind::CrashAfter, &place) {
            Verdict::Continue => self.reach(FaultKind::LostAcknowledgement, &place),
            verdict => verdict,
        }
    }

    pub fn at_key_for(&mut self, label: &str) -> Verdict {
        self.reach(FaultKind::CrashBefore, &format!("key_for({label:?})"))
    }

    pub fn note(&mut self, event: Event<'_>) {
        if let Err(mistake) = self.rules.judge(&event) {
            self.mistake.get_or_insert(mistake);
        }
        match event {
            Event::HandlerBegan(handler) => {
                let mode = if handler.validate_only { " under validate_only" } else { "" };
                self.log(&format!("  {} begins{mode}", short_name(handler.operation)));
                if self.is_armed {
                    self.first_handler.get_or_insert(handler);
                }
            }
            Event::HandlerEnded { handler, is_ok: false } => {
                self.log(&format!("  {} returns an error", short_name(handler.operation)));
            }
            Event::StepFound(step) => {
                self.log(&format!("  the step {:?} gives what it has stored", step.name));
            }
            Event::Calling(RemoteCall { method, keyed: Some((key, request)), .. }) => {
                self.log(&format!(
                    "  the request to {} is {request}, with the key {key}",
                    short_name(method)
                ));
            }
            Event::HandlerEnded { .. } | Event::StepsChanged(_) | Event::Calling(_) => {}
        }
    }

    pub fn wants_dry_run(&mut self, operation: &'static str) -> bool {
        self.dry_runnable.push(operation);
        self.is_armed && matches!(self.plan, Plan::DryRun(planned) if planned == operation)
    }

    /// Notes that a fault could be injected here, and injects it if it is this run's.
    fn reach(&mut self, kind: FaultKind, place: &str) -> Verdict {
        if !self.is_armed || self.has_fired {
            return Verdict::Continue;
        }
        let visit = 1 + self.faults.iter().filter(|fault| fault.kind == kind && fault.place == place).count();
        let fault = Fault { kind, place: place.to_owned(), visit };
        if !matches!(&self.plan, Plan::Fault(planned, _) if *planned == fault) {
            self.faults.push(fault);
            return Verdict::Continue;
        }
        self.has_fired = true;
        self.log(&format!("FAULT: {fault}"));
        if kind == FaultKind::LostAcknowledgement {
            return Verdict::LoseAcknowledgement;
        }
        self.rules.process_crashed();
        Verdict::Stop
    }
}
