//! What one run has seen so far, and the decision at each crash point.

use super::fault::{Fault, FaultKind, Plan, place_of, short_name};
use super::rules::Rules;
use crate::crash_points::{Action, Event, Handler, RemoteCall, Verdict};
use crate::store::Claim;

/// The most of an answer or an error that a line of the history holds.
const MAX_LINE_CHARS: usize = 160;

pub(super) struct Recorder {
    pub plan: Plan,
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
    pub fn new(plan: Plan, will_end_delays: bool) -> Self {
        Self {
            plan,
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
        if let Action::Reserve(claim) = action {
            self.claims.push(claim.clone());
        }
        self.reach(FaultKind::CrashBefore, &place_of(action))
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
