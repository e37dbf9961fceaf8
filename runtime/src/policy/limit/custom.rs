//! The trait through which users replace the process's own count, for example with one that replicas share.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::Algorithm;

/// Decides whether a call is within its rate limit, in place of the process's own count.
///
/// It is asked once for each call to a method that has a limit.
///
/// ```
/// use std::time::Duration;
/// use onceward::limit::{Admission, LimitRequest, RateLimiter};
///
/// struct Plans;
///
/// #[async_trait::async_trait]
/// impl RateLimiter for Plans {
///     async fn admit(&self, request: LimitRequest<'_>) -> Admission {
///         match request.tenant {
///             Some("staff") => Admission::Admit,
///             Some("unpaid") => Admission::Refuse(Duration::from_secs(3600)),
///             _ => Admission::DecideLocally,
///         }
///     }
/// }
/// ```
#[async_trait]
pub trait RateLimiter: Send + Sync + 'static {
    /// Counts the call, or refuses it. The future is dropped if the call ends first.
    async fn admit(&self, request: LimitRequest<'_>) -> Admission;
}

#[async_trait]
impl<L: RateLimiter + ?Sized> RateLimiter for Arc<L> {
    async fn admit(&self, request: LimitRequest<'_>) -> Admission {
        L::admit(self, request).await
    }
}

/// One call, and the limit that it falls under, with the defaults filled in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LimitRequest<'a> {
    /// The name of the bucket, or the full name of the method if the limit is its own.
    pub bucket: &'a str,
    /// The caller's tenant, if the limit is per tenant.
    pub tenant: Option<&'a str>,
    /// How the calls are to be spread over time.
    pub algorithm: Algorithm,
    /// How many calls are allowed in each `per`. At least 1.
    pub requests: u32,
    /// The period of the limit. At least 1 ms.
    pub per: Duration,
    /// The size of a token bucket or the length of a leaky bucket's queue; for a window, `requests`.
    pub burst: u32,
    /// The time left to the call's deadline, if it has one. A wait must be shorter.
    pub max_wait: Option<Duration>,
}

/// A [`RateLimiter`]'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Admission {
    /// The call goes ahead.
    Admit,
    /// The call goes ahead after this wait, or is refused if its deadline would pass first.
    AdmitAfter(Duration),
    /// The call is refused, and the caller is told to come back after this wait.
    Refuse(Duration),
    /// The process's own count decides, as if there were no `RateLimiter`. It counts only the calls
    /// that are left to it.
    DecideLocally,
}
