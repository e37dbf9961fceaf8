//! What has really happened to the key's latest call, for the properties to judge the record by.
//!
//! The machine never reads any of this.

use bytes::Bytes;

use crate::state::STEPS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub(crate) struct History {
    /// How many attempts have won the call, less those that left it to the next without running the handler.
    pub runs: u32,
    pub has_steps: bool,
    /// The steps that have added a compensation which is not yet delivered.
    pub to_undo: [bool; STEPS],
    /// Whether a replica with `recovery` has made an attempt, and so promised to see the call through.
    pub is_accepted: bool,
    /// Whether an attempt has ended after it used `key_for`, or has been taken over before its end.
    pub has_sent_key: bool,
    /// Whether a remote may have forgotten that key, and no operator has allowed another attempt since.
    pub is_key_forgotten: bool,
    /// The first outcome that was stored.
    pub stored: Option<Outcome>,
    /// Whether a caller has heard a final answer.
    pub is_answered: bool,
    /// Whether compensation has ever begun.
    pub is_given_up: bool,
    pub removal: Option<Removal>,
    pub breach: Option<Breach>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Outcome {
    Reply,
    /// The handler's own error.
    Error,
    /// An operator's error.
    Cancelled,
}

impl Outcome {
    pub fn bytes(self) -> Bytes {
        Bytes::from_static(match self {
            Self::Reply => b"reply",
            Self::Error => b"error",
            Self::Cancelled => b"cancelled",
        })
    }

    pub fn of(bytes: &Bytes) -> Option<Self> {
        [Self::Reply, Self::Error, Self::Cancelled].into_iter().find(|outcome| outcome.bytes() == bytes)
    }
}

/// Why the record was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Removal {
    /// An attempt freed the key.
    Freed,
    Forgotten,
    ForgottenByForce,
    SweptAfterTtl,
    SweptAfterRetention,
}

/// A wrong that shows only in the transaction which does it. Each breaks one property.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Breach {
    RepeatedStep,
    FalseAnswer,
    UntimelyAttempt,
    /// A caller's own failed attempt has parked the call.
    ParkedByCaller,
    /// An attempt still holds the call after an operator has acted on it.
    UnfencedAttempt,
    /// A request has got at the record of another request.
    WrongRecord,
    /// An ending that the runtime writes without reading the record depends on the record after all.
    WrongBlindWrite,
}

impl History {
    pub fn breach_if(&mut self, is_wrong: bool, breach: Breach) {
        if is_wrong {
            self.breach = Some(breach);
        }
    }
}
