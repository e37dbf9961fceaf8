//! The vocabulary of refusals: why a call was refused, and whether it may have had an effect.

use std::fmt;

use tonic::Code;

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $code:ident, $effect:ident;)*) => {
        /// Why onceward, not the handler, answered a call. It travels as the `reason` of a
        /// `google.rpc.ErrorInfo` whose domain is `onceward`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $variant,)*
        }

        impl Reason {
            /// The name on the wire, in logs and in metrics, such as `KEY_REUSED`.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn parse(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The code and the effect that go with this reason, unless a refusal says otherwise.
            pub(crate) const fn defaults(self) -> (Code, Effect) {
                match self {
                    $(Self::$variant => (Code::$code, Effect::$effect),)*
                }
            }
        }
    };
}

reasons! {
    /// The key is too long, or the call carries two different keys.
    KeyInvalid = "KEY_INVALID", InvalidArgument, None;
    /// The method requires a key and the call has none.
    KeyRequired = "KEY_REQUIRED", InvalidArgument, None;
    /// The key was first used with another request, or by another caller.
    KeyReused = "KEY_REUSED", InvalidArgument, None;
    /// The key was first used with a request that may or may not be this one: the fingerprint rules
    /// have changed, or they differ and hold an `Any` or a nested field of an unknown type.
    KeyUnverifiable = "KEY_UNVERIFIABLE", FailedPrecondition, Earlier;
    /// The call needs a tenant and names no usable one.
    TenantRequired = "TENANT_REQUIRED", Unauthenticated, None;
    /// The call has a key, and the server cannot tell who makes it.
    CallerRequired = "CALLER_REQUIRED", Unauthenticated, None;
    /// The first call with this key is still running.
    InFlight = "IN_FLIGHT", Aborted, Earlier;
    /// The first call succeeded, but its reply was too large to store or has been erased.
    ResponseNotStored = "RESPONSE_NOT_STORED", ResourceExhausted, Earlier;
    /// The first call ran, but its record is spent, corrupt or in a newer format.
    OutcomeLost = "OUTCOME_LOST", DataLoss, Earlier;
    /// The call is over a rate limit.
    RateLimited = "RATE_LIMITED", ResourceExhausted, None;
    /// The server has too many idempotent calls in flight, or is shutting down.
    Overloaded = "OVERLOADED", Unavailable, None;
    /// A circuit breaker is open.
    CircuitOpen = "CIRCUIT_OPEN", Unavailable, None;
    /// The database or store could not be used.
    StoreUnavailable = "STORE_UNAVAILABLE", Unavailable, None;
    /// The transaction lost a deadlock or could not be serialized.
    TransactionConflict = "TRANSACTION_CONFLICT", Aborted, None;
    /// The connection to the database broke during COMMIT.
    CommitUnknown = "COMMIT_UNKNOWN", Unavailable, Unknown;
    /// The reservation's lease ran out, or another attempt took it over.
    LeaseLost = "LEASE_LOST", Unavailable, Unknown;
    /// The method's timeout or the caller's deadline passed.
    Timeout = "TIMEOUT", DeadlineExceeded, Unknown;
    /// The handler panicked, met a database error or broke its transaction.
    HandlerFailed = "HANDLER_FAILED", Internal, Unknown;
    /// The call is not safe to run again, or keeps failing, and an operator must decide what becomes of it.
    Parked = "PARKED", Unavailable, Unknown;
    /// The call has been accepted, and waits for an event or a time. It goes on without its caller.
    Waiting = "WAITING", Aborted, Unknown;
    /// Another version of the handler began the call, and this replica cannot go on with it. Another may.
    HandlerChanged = "HANDLER_CHANGED", Unavailable, Earlier;
    /// The call's record is encrypted with a key that this replica does not have. Another may.
    EncryptionKeyMissing = "ENCRYPTION_KEY_MISSING", Unavailable, Earlier;
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What a refused attempt may have done. It travels as the `effect` entry of the `ErrorInfo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Effect {
    /// This attempt did nothing.
    None,
    /// This attempt did nothing, but an earlier one with its key ran or is running.
    Earlier,
    /// This attempt may have had its effect.
    Unknown,
}

impl Effect {
    /// The name on the wire: `none`, `earlier` or `unknown`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Earlier => "earlier",
            Self::Unknown => "unknown",
        }
    }

    /// What two attempts may have done between them.
    #[cfg(feature = "resilience")]
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Earlier, _) | (_, Self::Earlier) => Self::Earlier,
            (Self::None, Self::None) => Self::None,
        }
    }

    /// A name from a later release reads as `Unknown`, which is always safe to assume.
    pub(crate) fn parse(name: &str) -> Self {
        [Self::None, Self::Earlier]
            .into_iter()
            .find(|effect| effect.as_str() == name)
            .unwrap_or(Self::Unknown)
    }
}
