//! How an attempt has ended, and what its caller may hear of that.

use bytes::Bytes;

use super::{Call, Rules, Verdict};
use crate::format::RecordState;
use crate::store::Owner;

/// An attempt is over.
#[derive(Clone, Debug)]
pub struct End {
    pub owner: Owner,
    pub ending: Ending,
    pub effects: Effects,
    /// Whether a failure counts towards `max_attempts`. A caller's does not, or quick retries would park the call.
    pub is_counted: bool,
    /// Whether any step of the call has added a compensation. It need be known only for a client fault.
    pub has_compensations: bool,
    pub rules: Rules,
}

/// What came of an attempt. `error` is for operators.
#[derive(Clone, Debug)]
pub enum Ending {
    Reply(Bytes),
    /// The handler blames the request. `is_recorded` is the option `record_errors`.
    ClientFault {
        outcome: Bytes,
        is_recorded: bool,
        error: String,
    },
    /// The handler has turned the request down for good.
    Compensate {
        outcome: Bytes,
        error: String,
    },
    /// Any other error, a timeout or a panic.
    Failure {
        error: String,
    },
    /// The handler never began, so the attempt is given back.
    NotRun,
    /// This replica's handler cannot go on with the call, however often it tries.
    Stuck {
        error: String,
    },
    /// The attempt has suspended its call at a wait, so there is nothing left to store.
    #[cfg(feature = "recovery")]
    Waiting {
        due_in: std::time::Duration,
    },
}

impl Ending {
    /// The reply or the final error, as it would be stored.
    pub fn outcome(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Reply(outcome) | Self::ClientFault { outcome, .. } | Self::Compensate { outcome, .. } => {
                Some(outcome)
            }
            Self::Failure { .. } | Self::NotRun | Self::Stuck { .. } => None,
            #[cfg(feature = "recovery")]
            Self::Waiting { .. } => None,
        }
    }
}

/// What one attempt is known to have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "recovery",
    expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")
)]
pub struct Effects {
    pub steps: StepsDone,
    /// Whether it has taken a key from `key_for` that no `remote` has used.
    pub has_sent_key: bool,
    /// Whether it has begun a `remote` that has no stored result.
    pub has_unresolved_remote: bool,
    /// Whether it has stored the result of a step, a `remote` or a wait that had none.
    #[cfg(feature = "recovery")]
    pub has_new_result: bool,
    /// Whether a step of its own has added a compensation, even one that then rolled back.
    #[cfg(feature = "recovery")]
    pub has_added_compensation: bool,
}

/// What has become of one attempt's own steps. The intent of a `remote` is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepsDone {
    #[default]
    None,
    Committed,
    /// A COMMIT is unconfirmed, and may still be on its way to the database.
    MayYetCommit,
}

/// What an attempt knows of the write that was to end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// The call is now in this state.
    Stored(RecordState),
    Deleted,
    NotOwner,
    /// The store failed, or did not answer in time.
    Unconfirmed,
}

/// What the caller of an attempt may hear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// What the handler returned.
    Result,
    /// That too, but as an error that cannot be taken for the call's end.
    NotFinal,
    Parked,
    #[cfg(feature = "recovery")]
    Waiting,
    LeaseLost,
    CommitUnknown,
}

impl Written {
    pub fn of(verdict: Verdict, call: &Call) -> Self {
        match verdict {
            Verdict::Delete => Self::Deleted,
            Verdict::NotOwner => Self::NotOwner,
            Verdict::Done => Self::Stored(call.state),
            #[cfg(feature = "recovery")]
            Verdict::ReleaseCompensation => Self::Stored(call.state),
            #[cfg(feature = "admin")]
            Verdict::Refused(_) => Self::Stored(call.state),
        }
    }

    /// A caller hears a reply or a final error only once it is stored. Otherwise a later attempt could end the call another way.
    pub fn answer(self, ending: &Ending, rules: &Rules) -> Answer {
        let is_final = ending.clone().outcome().is_some();
        match self {
            Self::NotOwner if is_final || rules.has_recovery() => Answer::LeaseLost,
            Self::Stored(RecordState::Parked) => Answer::Parked,
            #[cfg(feature = "recovery")]
            Self::Stored(RecordState::Waiting) => Answer::Waiting,
            Self::Unconfirmed if is_final => Answer::CommitUnknown,
            // Under recovery the call goes on without its caller.
            _ if !is_final && rules.has_recovery() => Answer::NotFinal,
            _ => Answer::Result,
        }
    }
}
