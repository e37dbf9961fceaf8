//! The actions that an operator can ask for, and whether each is allowed, as pure functions of a call's facts.
//!
//! For a call it is the [machine](crate::reserve::machine) that decides. A check or a preview asks it about a specimen that has the same
//! facts, so neither can promise what the action itself would refuse.

use bytes::Bytes;
use tonic::{Code, Status};

use super::sql::{calls::Facts, outbox::OutgoingFacts};
use super::{AdminError, EntryKind};
use crate::format::{Outcome, RecordState, Time};
use crate::reserve::machine::{Call, Event, Objection, OperatorAction, Rules, Verdict};
use crate::reserve::protocol::describe;
use crate::store::Owner;

/// Something to do to a call. The method of [`Admin`](super::Admin) that has the same name says what it does, and what its override risks.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the methods say it")]
pub enum CallAction {
    Resume {
        past_ttl: bool,
    },
    #[cfg(feature = "recovery")]
    Cancel,
    Compensate {
        status: Option<Status>,
        force: bool,
    },
    Forget {
        force: bool,
    },
}

/// Something to do to a call in the outbox, as by [`outbox_retry`](super::Admin::outbox_retry) and the methods beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the methods say it")]
pub enum OutboxAction {
    Retry { past_ttl: bool },
    Release,
    Discard,
}

/// What is known of an action that is allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Safety {
    Safe,
    /// It could have something take effect twice, or never.
    Risky,
}

impl CallAction {
    /// The message that a compensated call's retries get, unless the operator gives another.
    pub const DEFAULT_MESSAGE: &str = "an operator has given the call up";

    /// What the history calls it, and the name of its override if that is given.
    pub(super) fn for_history(&self) -> (EntryKind, &'static str) {
        match *self {
            Self::Resume { past_ttl } => (EntryKind::Resume, if past_ttl { "past its TTL" } else { "" }),
            #[cfg(feature = "recovery")]
            Self::Cancel => (EntryKind::Cancel, ""),
            Self::Compensate { force, .. } => (EntryKind::Compensate, if force { "by force" } else { "" }),
            Self::Forget { force } => (EntryKind::Forget, if force { "by force" } else { "" }),
        }
    }

    /// The stored states in which it would do nothing. A bulk action need not go through those calls, which may be millions.
    pub(super) fn idle_states(&self) -> &'static [&'static str] {
        if let Self::Forget { .. } = self {
            &[]
        } else {
            &["completed", "spent", "compensating", "compensated"]
        }
    }

    /// The machine's form of it, with its override only if that `may_override`. A cancel is no event of the machine's.
    pub(super) fn event(
        &self,
        has_compensations: bool,
        may_override: bool,
    ) -> Result<Option<Event>, AdminError> {
        let owner = Owner::random();
        Ok(Some(Event::Operator(match self {
            Self::Resume { past_ttl } => {
                OperatorAction::Resume { owner, past_ttl: *past_ttl && may_override }
            }
            #[cfg(feature = "recovery")]
            Self::Cancel => return Ok(None),
            Self::Compensate { status, force } => {
                let status = status.clone().unwrap_or_else(|| Status::aborted(Self::DEFAULT_MESSAGE));
                if status.code() == Code::Ok {
                    return Err(AdminError::Refused("a call cannot be compensated with the code OK".into()));
                }
                let (outcome, error) = (Outcome::of_error(&status), describe(&status));
                OperatorAction::Compensate { owner, outcome, error, force: *force && may_override }
            }
            Self::Forget { force } => {
                OperatorAction::Forget { has_compensations, force: *force && may_override }
            }
        })))
    }

    pub(super) fn assess(&self, facts: &Facts) -> Result<Safety, AdminError> {
        if facts.is_recovering && !cfg!(feature = "recovery") {
            return Err(needs_recovery());
        }
        let ask = |may_override| match self.event(facts.has_compensations, may_override)? {
            Some(event) => match specimen(facts).apply(event, Time(0)) {
                Verdict::Refused(objection) => Err(objection.into()),
                _ => Ok(()),
            },
            None if facts.has_outcome || facts.state == "spent" => Err(Objection::HasEnded.into()),
            None if facts.is_cancellable => Ok(()),
            None => Err(not_cancellable()),
        };
        ask(true)?;
        // A key that is forgotten runs again.
        Ok(if ask(false).is_ok() && !matches!(self, Self::Forget { .. }) {
            Safety::Safe
        } else {
            Safety::Risky
        })
    }
}

/// A call that has these facts when the time is zero.
fn specimen(facts: &Facts) -> Call {
    let rules = Rules {
        lease: std::time::Duration::ZERO,
        ttl: std::time::Duration::ZERO,
        retention: std::time::Duration::ZERO,
        retry_for: std::time::Duration::ZERO,
        versions: crate::dedup::Versions::FIRST,
        #[cfg(feature = "recovery")]
        recovery: facts.is_recovering.then(crate::reserve::machine::RecoveryRules::default),
    };
    let outcome: Option<Bytes> = facts.has_outcome.then(|| Outcome::of_error(&Status::unknown("")));
    #[cfg_attr(not(feature = "recovery"), expect(unused_mut))]
    let mut call = Call::first(Owner::random(), &rules, Time(0));
    #[cfg(feature = "recovery")]
    {
        call.adopt(&rules);
        if let Some(recovery) = &mut call.recovery {
            recovery.is_orphan = facts.is_orphan;
            if facts.is_past_no_return {
                recovery.cancel = crate::reserve::machine::CancelState::Passed;
            }
        }
    }
    Call {
        state: RecordState::parse(&facts.state, Time(0)),
        outcome,
        retry_until: facts.is_past_ttl.then_some(Time(0)),
        ..call
    }
}

pub(super) fn needs_recovery() -> AdminError {
    AdminError::Refused(
        "recovery owns the call: use the `onceward` program, or turn on the feature `recovery`".into(),
    )
}

pub(super) fn not_cancellable() -> AdminError {
    let why = "the call's method is not `cancellable`, or the call has passed its point of no return";
    AdminError::Refused(why.into())
}

impl OutboxAction {
    pub(super) fn for_history(self) -> (EntryKind, &'static str) {
        match self {
            Self::Retry { past_ttl } => (EntryKind::Retry, if past_ttl { "past its TTL" } else { "" }),
            Self::Release => (EntryKind::Release, ""),
            Self::Discard => (EntryKind::Discard, ""),
        }
    }

    pub(super) fn assess(self, facts: &OutgoingFacts) -> Result<Safety, AdminError> {
        let refused = |why: &str| Err(AdminError::Refused(why.into()));
        match (self, &*facts.state) {
            (Self::Release | Self::Discard, _) if facts.is_stranded => Ok(Safety::Risky),
            (Self::Release, _) => refused("it is not a stranded compensation"),
            (_, "dormant") if facts.is_stranded => refused(
                "it is a stranded compensation, whose call may have succeeded: release it or discard it",
            ),
            (_, "dormant") => {
                refused("it is a dormant compensation, which is released only when its call is compensated")
            }
            (_, "pending") if facts.is_leased => Err(AdminError::Busy),
            (Self::Discard, _) => Ok(Safety::Risky),
            (Self::Retry { past_ttl }, "dead") if facts.is_past_ttl => {
                past_ttl.then_some(Safety::Risky).ok_or(AdminError::PastTtl)
            }
            (_, "pending") if facts.is_behind => refused("it is ordered behind another call"),
            (_, "pending") if facts.is_delayed => refused("it has not been tried: it was sent with a delay"),
            (Self::Retry { .. }, _) => Ok(Safety::Safe),
        }
    }
}

impl From<Objection> for AdminError {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::HasEnded => Self::Refused("the call has ended".into()),
            Objection::Waiting => Self::Refused("the call is waiting: signal its event, or cancel it".into()),
            Objection::NotRecovering => Self::Refused(
                "the call's method has no `recovery`, so only its caller's retry can run it, and that is allowed".into(),
            ),
            Objection::NoCompensations => Self::NeedsForce(
                "the call's method has no `recovery`, so nothing would be sent, and the call must be undone by hand".into(),
            ),
            Objection::Orphaned => {
                Self::Refused("release 0.1 left the call orphaned, so its steps could run twice".into())
            }
            Objection::Compensating => {
                Self::Refused("the call has ended with an error, and its compensation has begun".into())
            }
            Objection::PastTtl => Self::PastTtl,
            Objection::MayHaveSucceeded => {
                Self::NeedsForce("the call's outcome is lost, so it may have succeeded, or may yet".into())
            }
            Objection::PastPointOfNoReturn => Self::NeedsForce(
                "the call has passed its point of no return, so its compensations may not undo all that it has done".into(),
            ),
            Objection::HasRequest => Self::NeedsForce(
                "the call has no outcome, and its request is stored so that it can be finished".into(),
            ),
            Objection::HasCompensations => {
                Self::NeedsForce("the call has compensations that are not delivered".into())
            }
        }
    }
}
