//! A change that an operator has asked for: checking it, saying what it will do, and making it.

use onceward::admin::{
    Admin, AdminError, BulkProgress, CallAction, CallId, CallSummary, OutboxAction, Preview, Seen,
};
use onceward::{OutgoingId, Signalled};
use tonic::Code;

use super::{code, outbox, signal::Signal, text::calls};

pub enum Change {
    Call(CallId, CallAction),
    Outgoing(OutgoingId, OutboxAction),
    Signal(Signal),
    RemoveSchedule(String),
}

/// What to tell an operator before they confirm. Its text is not escaped.
#[derive(Default)]
pub struct Plan {
    pub summary: String,
    pub effects: Vec<String>,
    /// What could go wrong.
    pub risks: Vec<&'static str>,
    /// What the change is to be guarded by, where it is of calls.
    pub seen: Option<Seen>,
}

/// What came of a change, in a word and in a sentence.
pub struct Done {
    pub result: &'static str,
    pub sentence: String,
}

/// An action on one call or on many, in words.
pub struct Wording {
    pub verb: &'static str,
    effect: String,
    risk: Option<&'static str>,
    /// One more, if the call is a compensation.
    undo_risk: Option<&'static str>,
    result: &'static str,
    afterwards: &'static str,
}

impl Wording {
    pub fn of_call(action: &CallAction) -> Self {
        match *action {
            CallAction::Resume { past_ttl } => Self {
                verb: "resume",
                effect: "Its handler will run again, and skip the steps that have committed.".into(),
                risk: past_ttl.then_some("Past its TTL, what it did in remote systems may be done twice."),
                undo_risk: None,
                result: "resumed",
                afterwards: "may run again: recovery will resume it, or without `recovery` its caller must retry",
            },
            CallAction::Cancel => Self {
                verb: "cancel",
                effect: "At its next wait or remote call it will end with CANCELLED, and its compensations will be sent.".into(),
                risk: None,
                undo_risk: None,
                result: "requested",
                afterwards: "will be cancelled, unless it finishes first",
            },
            CallAction::Compensate { ref status, force } => Self {
                verb: "compensate",
                effect: format!(
                    "It will end with {} ({}), unless it has an error already, and its compensations will be sent.",
                    code::name(status.as_ref().map_or(Code::Aborted, tonic::Status::code)),
                    status.as_ref().map_or(CallAction::DEFAULT_MESSAGE, tonic::Status::message),
                ),
                risk: force.then_some("By force, this may undo a call that has succeeded, or only part of one that is past its point of no return. A call without `recovery` has nothing to send."),
                undo_risk: None,
                result: "compensating",
                afterwards: "has ended, and a relay will send any compensations",
            },
            CallAction::Forget { force } => Self {
                verb: "forget",
                effect: "Its record and steps will be deleted.".into(),
                risk: Some(if force {
                    "The next call with its key will run again. By force, a call that has no outcome is neither finished nor undone."
                } else {
                    "The next call with its key will run again."
                }),
                undo_risk: None,
                result: "forgotten",
                afterwards: "is forgotten",
            },
            _ => unreachable!("the program and the console make no other action"),
        }
    }

    pub fn of_outgoing(action: OutboxAction) -> Self {
        let (effect, afterwards) = (
            "A relay will deliver it, with the key that it had.".into(),
            "is due, and a relay will deliver it",
        );
        match action {
            OutboxAction::Retry { past_ttl } => {
                let risk = past_ttl.then_some("Past its TTL, the receiver may run it twice.");
                Self { verb: "retry", effect, risk, undo_risk: None, result: "retried", afterwards }
            }
            OutboxAction::Release => {
                let risk = Some("If the call that wrote it has succeeded, this undoes part of that call.");
                Self { verb: "release", effect, risk, undo_risk: None, result: "released", afterwards }
            }
            OutboxAction::Discard => Self {
                verb: "discard",
                effect: "The calls that wait behind it will go without it.".into(),
                risk: Some("It will not be sent again."),
                undo_risk: Some(
                    "The step that a compensation undoes will stay in effect, though its call will be shown as compensated.",
                ),
                result: "discarded",
                afterwards: "is discarded",
            },
            _ => unreachable!("the program and the console make no other action"),
        }
    }

    fn plan(self, summary: String, seen: Seen) -> Plan {
        Plan {
            summary,
            effects: vec![self.effect],
            risks: self.risk.into_iter().chain(self.undo_risk).collect(),
            seen: Some(seen),
        }
    }

    fn done(&self, id: impl std::fmt::Display) -> Done {
        Done { result: self.result, sentence: format!("Call {id} {}.", self.afterwards) }
    }

    /// The plan of a bulk action.
    pub fn plan_all(self, preview: &Preview) -> Plan {
        let summary = format!("This will {} {}. For each:", self.verb, calls(preview.safe + preview.risky));
        self.plan(summary, preview.seen)
    }
}

/// Each count of a preview: its name, its number, and what it means.
pub fn preview_counts(preview: &Preview) -> [(&'static str, u64, &'static str); 4] {
    [
        ("safe", preview.safe, "nothing can take effect twice"),
        ("risky", preview.risky, "something could take effect twice, or never"),
        (
            "held_back",
            preview.held_back,
            "could take effect twice, or never, so left alone without the override",
        ),
        ("refused", preview.refused, "the action does not apply, so left alone"),
    ]
}

/// The same for what a run has done.
pub fn progress_counts(progress: &BulkProgress) -> [(&'static str, u64, &'static str); 4] {
    [
        ("done", progress.done, "acted on"),
        ("moved_on", progress.moved_on, "had changed since the preview, so left alone"),
        ("skipped", progress.skipped, "held back or not applicable, so left alone"),
        ("failed", progress.failed, "the database failed, so check them"),
    ]
}

impl Change {
    /// Fails if the change would be refused. It changes nothing.
    pub async fn check(&self, admin: &Admin) -> Result<Plan, AdminError> {
        let of_tenant =
            |tenant: &str| if tenant.is_empty() { String::new() } else { format!(" of tenant {tenant}") };
        Ok(match self {
            Self::Call(id, action) => {
                let (seen, wording) = (admin.check(*id, action).await?, Wording::of_call(action));
                let CallSummary { state, method, tenant, key, .. } = admin.call(*id).await?.summary;
                let tenant = of_tenant(&tenant.unwrap_or_default());
                let summary = format!(
                    "This will {} the {state} call to {method} with key \"{key}\"{tenant}.",
                    wording.verb
                );
                wording.plan(summary, seen)
            }
            Self::Outgoing(id, action) => {
                let (seen, wording) =
                    (admin.outbox_check(*id, *action).await?, Wording::of_outgoing(*action));
                let call = admin.outbox_call(*id).await?;
                let kind = if call.is_compensation() { "compensation" } else { "call" };
                let summary = format!(
                    "This will {} the {} {kind} {id} to {}.",
                    wording.verb,
                    outbox::state(&call),
                    call.target()
                );
                Wording { undo_risk: wording.undo_risk.filter(|_| call.undoes().is_some()), ..wording }
                    .plan(summary, seen)
            }
            Self::Signal(signal @ Signal { tenant, event, key, .. }) => Plan {
                effects: vec![signalled(signal.check(admin).await?)?.sentence],
                summary: format!(
                    "This will signal the event \"{event}\" with key \"{key}\"{}.",
                    of_tenant(tenant)
                ),
                risks: vec!["The first signal wins, so its real sender will be told that it is a duplicate."],
                seen: None,
            },
            Self::RemoveSchedule(name) => {
                admin.check_remove_schedule(name).await?;
                Plan {
                    summary: format!("This will forget the schedule {name:?}, and its counts."),
                    ..Plan::default()
                }
            }
        })
    }

    pub async fn make(&self, admin: &Admin) -> Result<Done, AdminError> {
        match self {
            Self::Call(id, action) => {
                admin.act(*id, action).await.map(|()| Wording::of_call(action).done(id))
            }
            Self::Outgoing(id, action) => {
                admin.outbox_act(*id, *action).await.map(|()| Wording::of_outgoing(*action).done(id))
            }
            Self::Signal(signal) => signalled(signal.send(admin).await?),
            Self::RemoveSchedule(name) => admin
                .remove_schedule(name)
                .await
                .map(|()| Done { result: "removed", sentence: "The schedule is removed.".into() }),
        }
    }
}

fn signalled(answer: Signalled) -> Result<Done, AdminError> {
    let done = |result, sentence: &str| Ok(Done { result, sentence: sentence.into() });
    let refused = |why: &str| Err(AdminError::Refused(why.into()));
    match answer {
        Signalled::Delivered => done("delivered", "A call is waiting for the event, and will go on."),
        Signalled::Kept => done(
            "kept",
            "No call is waiting for the event, so the signal is kept. If its type is wrong, the call that comes for it cannot finish.",
        ),
        Signalled::Duplicate => refused("the event has been signalled before, and that first value stands"),
        Signalled::TooLate => {
            refused("the wait for the event has timed out or been cancelled, so the signal is not stored")
        }
    }
}
