//! Retries: which failures are worth another attempt, how long to wait, and when to stop.
//!
//! Whether another attempt is *safe* is not decided here. The client knows that from the proto and
//! the key; the user of a [`Retrier`] vouches for it.

mod budget;
mod config;
mod failed_attempt;
mod retrier;
mod schedule;
#[cfg(test)]
mod tests;

pub(crate) use budget::Budget;
pub use config::Retry;
pub(crate) use config::Rule;
pub(crate) use failed_attempt::{FailedAttempt, for_all_attempts, is_replay};
pub use retrier::{Retrier, RetryError};
pub(crate) use schedule::{Advice, Schedule};
