//! How a call failed, and whether it may have run.

use std::{error::Error, fmt, time::Duration};

use tonic::{Code, Status};

use crate::base::telemetry::code_name;
use crate::base::{self, Effect, Reason, Refusal};
use crate::policy::retry::{for_all_attempts, is_replay};

/// The failure of a call, after all its attempts.
///
/// ```
/// # use onceward::{CallError, Reason};
/// fn advise(error: &CallError) -> &'static str {
///     match error.reason() {
///         Some(Reason::KeyReused) => "this key belongs to another request",
///         _ if error.did_not_run() => "nothing happened",
///         _ => "it may have happened: ask again with the same key",
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct CallError {
    pub(super) status: Status,
    pub(super) reason: Option<Reason>,
    pub(super) effect: Effect,
    pub(super) attempts: u32,
}

impl CallError {
    /// A call that the client itself turned down.
    pub(super) fn unsent(refusal: Refusal) -> Self {
        let refusal = refusal.with_effect(Effect::None);
        Self { reason: Some(refusal.reason()), status: refusal.into(), effect: Effect::None, attempts: 0 }
    }

    /// The status of the last attempt. What it says of an effect is true of that attempt alone.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The code of the last attempt.
    pub fn code(&self) -> Code {
        self.status.code()
    }

    /// Why onceward refused the last attempt. `None` if the handler or the connection failed it.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// How long the last attempt was told to wait, if it was refused with a wait.
    pub fn retry_after(&self) -> Option<Duration> {
        Refusal::from_status(&self.status)?.retry_after()
    }

    /// What the call may have done, over all its attempts. A handler's own error is
    /// [`Effect::Unknown`]: only the service can say what it had done by then.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// Whether it is certain that no attempt had an effect, and none met an earlier run of this request.
    pub fn did_not_run(&self) -> bool {
        self.effect == Effect::None
    }

    /// How many attempts were made. Zero if the client itself refused the call.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether this is the recorded error of an earlier call or attempt with the same key.
    pub fn is_replay(&self) -> bool {
        is_replay(&self.status)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.reason.map_or(code_name(self.code()), Reason::as_str);
        let outcome = match self.effect {
            _ if self.is_replay() => "recorded by an earlier run",
            Effect::None => "did not run",
            Effect::Earlier | Effect::Unknown => "outcome unknown",
        };
        let plural = if self.attempts == 1 { "" } else { "s" };
        write!(f, "{name}: {} ({outcome}, {} attempt{plural})", self.status.message(), self.attempts)
    }
}

impl Error for CallError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.status.source()
    }
}

/// The status of the last attempt. If that is a refusal, it now states the effect of the whole call,
/// so that a gateway which passes it on does not tell its own caller that nothing happened.
impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        for_all_attempts(error.status, error.attempts, error.effect)
    }
}

impl From<CallError> for base::Error {
    fn from(error: CallError) -> Self {
        Status::from(error).into()
    }
}
