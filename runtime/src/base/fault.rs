//! Telling the errors that a retry would only meet again from those that it may get past.

use tonic::{Code, Status};

use super::{Mark, Reason, TransportError};

/// Whether an error is the caller's own doing, so that the same request would only meet it again.
pub(crate) fn is_client_fault(status: &Status) -> bool {
    !Mark::Inconclusive.is_on(status)
        && TransportError::of(status).is_none()
        && matches!(
            status.code(),
            Code::InvalidArgument
                | Code::NotFound
                | Code::AlreadyExists
                | Code::PermissionDenied
                | Code::Unauthenticated
                | Code::FailedPrecondition
                | Code::OutOfRange
        )
}

/// Whether sending the same work again with the same key is sure to fail as it did with `status`.
pub(crate) fn is_permanent(status: &Status, reason: Option<Reason>) -> bool {
    use Reason::{KeyInvalid, KeyRequired, KeyReused, KeyUnverifiable, OutcomeLost, ResponseNotStored};
    match reason {
        Some(KeyInvalid | KeyRequired | KeyReused | KeyUnverifiable | OutcomeLost | ResponseNotStored) => {
            true
        }
        Some(_) => false,
        // These two may be about the credentials of whoever makes the next attempt.
        None => {
            is_client_fault(status)
                && !matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
        }
    }
}
