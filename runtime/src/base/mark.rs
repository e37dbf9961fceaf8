//! What this process knows about a status, and does not send. A status has no other place for it than its source.

use std::{error::Error, sync::Arc};

use tonic::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mark {
    /// It is not the final outcome of a downstream call, whatever its code: `ALREADY_EXISTS` may only mean that
    /// the call is in flight. Passed on, it is never taken for a client fault.
    #[error("the call may still have its effect")]
    Inconclusive,
    /// It came from [`Error::compensate`](super::Error::compensate).
    #[error("the call is to be compensated")]
    Compensate,
}

impl Mark {
    pub fn set(self, mut status: Status) -> Status {
        if !self.is_on(&status) {
            status.set_source(Arc::new(Marked { mark: self, before: status.clone() }));
        }
        status
    }

    pub fn is_on(self, status: &Status) -> bool {
        Marked::of(status).is_some_and(|marked| marked.mark == self || self.is_on(&marked.before))
    }
}

/// The source that `status` had before any marking. One that came over the wire has none.
#[cfg(feature = "resilience")]
pub(crate) fn own_source(status: &Status) -> Option<&(dyn Error + 'static)> {
    Marked::of(status).map_or_else(|| status.source(), |marked| own_source(&marked.before))
}

#[derive(Debug)]
struct Marked {
    mark: Mark,
    before: Status,
}

impl Marked {
    fn of(status: &Status) -> Option<&Self> {
        status.source()?.downcast_ref()
    }
}

impl std::fmt::Display for Marked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.mark.fmt(f)
    }
}

impl Error for Marked {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.before.source()
    }
}
