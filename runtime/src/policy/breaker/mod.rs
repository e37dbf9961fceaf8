//! Circuit breakers: stop calling what keeps failing, and try it again with a few calls.
//!
//! A result that a caller can bring about at will counts neither way, so nobody can open a circuit
//! for everyone, or hold one closed with a stream of bad requests. The state is this process's own.
//!
//! | To | Use |
//! |---|---|
//! | Describe a breaker, for the runtime's builder, a client or a [`Breaker`] | [`CircuitBreaker`] |
//! | Guard any future, such as a call to a provider | [`Breaker`], which takes a [`Verdict`] on each result |
//! | Keep the state yourself | a [`Circuit`] |
//!
//! ```
//! use onceward::breaker::{Breaker, CircuitBreaker};
//!
//! let breaker = Breaker::new("payments", CircuitBreaker::new().failure_rate(0.5))?;
//! # Ok::<(), onceward::InvalidSetting>(())
//! ```
//!
//! # What counts, for a method's breaker
//!
//! | How a call ends | Counts as |
//! |---|---|
//! | The handler returns OK | success |
//! | The handler returns one of `codes` | failure |
//! | A panic, or a database error not named below (`INTERNAL`) | failure |
//! | The method's timeout (`DEADLINE_EXCEEDED`), if the handler had at least half of it | failure |
//! | The method's timeout, after more than half of it was spent in a queue | nothing |
//! | With a stream of requests: a timeout, or an `INTERNAL` or `UNKNOWN` status, which is how tonic reports a bad message | nothing |
//! | The handler returns any other code | nothing |
//! | diesel's `NotFound`, a constraint violation, a value that the database or its driver turns down, a statement with too many values or bytes, or `RAISE` in a trigger (but not SQLite's) | nothing |
//! | The caller leaves, or its deadline passes, before nine tenths of the method's timeout | nothing |
//! | A replay, or any refusal before the handler | nothing |
//! | A call that recovery has resumed | nothing |
//!
//! - A probe that counts for nothing gives its place back.
//! - If the probes have been out for 30 s, one more goes through.
//! - The result of a call that began before the last change of state is ignored.
//! - A change of state is logged, and counted.

mod circuit;
mod config;
mod failure_counter;
mod guard;
mod state_machine;
#[cfg(test)]
mod tests;
mod timing;

use std::fmt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

pub use circuit::{Circuit, Verdict};
pub use config::CircuitBreaker;
use futures_util::FutureExt;
pub(crate) use guard::{BreakerGuard, PacedBy};
use state_machine::StateMachine;
use tonic::{Code, Status};

use crate::base::{CodeSet, InvalidSetting, Reason, Refusal};

/// A circuit breaker to put around any future. Clones share their state.
///
/// ```
/// # use onceward::breaker::{Breaker, CircuitBreaker, Verdict};
/// # use onceward::Reason;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # async fn send_email() -> std::io::Result<()> { Err(std::io::ErrorKind::TimedOut.into()) }
/// let mail = Breaker::new("mail", CircuitBreaker::new().consecutive_failures(1))?;
/// let judge = |sent: &std::io::Result<()>| if sent.is_ok() { Verdict::Success } else { Verdict::Failure };
/// assert!(mail.run(send_email(), judge).await?.is_err());
/// assert_eq!(mail.run(send_email(), judge).await.unwrap_err().reason(), Reason::CircuitOpen);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Breaker {
    name: &'static str,
    failures: CodeSet,
    circuit: Arc<dyn Circuit>,
}

impl Breaker {
    /// A closed breaker, known by `name` in logs and metrics.
    ///
    /// # Errors
    /// If the settings make no sense, such as a failure rate above 1.
    pub fn new(name: &'static str, config: CircuitBreaker) -> Result<Self, InvalidSetting> {
        config.check()?;
        Ok(Self::for_method(name, config, None))
    }

    /// `config` has been checked. With a `custom` circuit, only its codes matter.
    pub(crate) fn for_method(
        name: &'static str,
        config: CircuitBreaker,
        custom: Option<Arc<dyn Circuit>>,
    ) -> Self {
        let circuit = custom.unwrap_or_else(|| Arc::new(StateMachine::new(config.rule())));
        Self { name, failures: config.failures(), circuit }
    }

    /// Runs `work` unless the circuit is open, and counts its output as `judge` says. A panic is a
    /// failure, and goes on unwinding; dropping the future counts neither way.
    ///
    /// # Errors
    /// `CIRCUIT_OPEN`, with the time to wait. `work` has not been polled.
    pub async fn run<F: IntoFuture>(
        &self,
        work: F,
        judge: impl FnOnce(&F::Output) -> Verdict,
    ) -> Result<F::Output, Refusal> {
        let permit = self.admit()?;
        let result = AssertUnwindSafe(work.into_future()).catch_unwind().await;
        permit.settle(result.as_ref().map_or(Verdict::Failure, judge));
        Ok(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// [`run`](Self::run) for a gRPC call, which is judged by [`CircuitBreaker::codes`].
    ///
    /// # Errors
    /// The call's own, or `CIRCUIT_OPEN`.
    pub async fn call<T>(&self, call: impl IntoFuture<Output = Result<T, Status>>) -> Result<T, Status> {
        self.run(call, |result| self.verdict(result.as_ref().map_or_else(Status::code, |_| Code::Ok))).await?
    }

    #[inline]
    pub(crate) fn admit(&self) -> Result<BreakerPermit<'_>, Refusal> {
        match self.circuit.admit(self.name) {
            Ok(token) => Ok(BreakerPermit { breaker: self, token, verdict: Verdict::Neutral }),
            Err(wait) => {
                Err(Refusal::new(Reason::CircuitOpen, "the circuit breaker is open").with_wait(wait))
            }
        }
    }

    /// An error that is not listed is no sign of health: it may be a bad request, turned away before
    /// it reached the part that is broken.
    #[inline]
    pub(crate) fn verdict(&self, code: Code) -> Verdict {
        match code {
            Code::Ok => Verdict::Success,
            _ if self.failures.contains(code) => Verdict::Failure,
            _ => Verdict::Neutral,
        }
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.name).finish_non_exhaustive()
    }
}

/// An admitted call's place. Dropping it gives the place back and counts nothing.
#[must_use]
pub(crate) struct BreakerPermit<'a> {
    breaker: &'a Breaker,
    token: u64,
    verdict: Verdict,
}

impl BreakerPermit<'_> {
    #[inline]
    pub fn settle(mut self, verdict: Verdict) {
        self.verdict = verdict;
    }
}

impl Drop for BreakerPermit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.breaker.circuit.settle(self.breaker.name, self.token, self.verdict);
    }
}
