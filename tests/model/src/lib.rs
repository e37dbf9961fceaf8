//! A model of the recovery protocol, checked with [stateright].
//!
//! A reserve call under `recovery` must end completed, compensated or shown to an operator, whoever crashes
//! and whoever races. Tests of the real code sample the orders in which things can happen. This crate tries
//! them all, for one key and a short handler. It shares no code with the runtime, so change it along with
//! the protocol.
//!
//! Each action is one transaction or one event. There is no clock: a lease can run out at any moment, and
//! its owner carries on unaware, as a process does that froze. Any attempt can crash between transactions,
//! and the commit of its ending can fail or lose its acknowledgement. For a reservation or a step, a lost
//! acknowledgement is a commit followed by a crash, an error or a replay.
//!
//! A *new replica* has `recovery` switched on. A *released replica* shares its records, but knows nothing of
//! the recovery table. An *incarnation* is one life of the key's record, from its insert to its delete.
//!
//! | File | Holds |
//! |---|---|
//! | `tables`, `state` | the rows, the running attempts, and the history that the properties read |
//! | `replica`, `released`, `operator`, `outbox` | what each party can do |
//! | `model` | the bounds of a run, and the list of actions |
//! | `properties` | what must always hold, and what must be reachable |
//! | `flaw` | mistakes to make on purpose, each of which must break a property |
//!
//! # What it leaves out
//!
//! - SQL. Transactions are atomic and serial, as locking the record first should make them. Deadlocks,
//!   isolation levels and a failover that loses commits are not modelled.
//! - Time: backoff, the `after` delay, and parking by age. Nothing shows that a call does finish, only
//!   that it always can be resumed or is shown.
//! - Other keys, tenants, fingerprints, saved context, the breaker, and `record_errors` on a new replica.
//! - Direct remote calls. An attempt is assumed to have made one, unless it is the first and has no step.
//! - The relay's leases, and a late copy of a call that it has given up on.
//! - Overrides: a forced `forget`, a released replica's `forget`, and discarding a dead letter.
//! - Which error is stored: all errors count as one outcome.
//! - Two incarnations with the same `created_at`.
//!
//! # What does not hold beside a released replica
//!
//! Its steps have no compensations, and it gives answers that it has not stored. The properties exempt
//! both unless [`Scenario::holds_released_to_account`] is set. `src/tests/limits.rs` has a trace
//! for each, and for three other surprises.

mod flaw;
mod model;
mod operator;
mod outbox;
mod properties;
mod released;
mod replica;
mod state;
mod tables;
#[cfg(test)]
mod tests;

pub use self::{
    flaw::Flaw,
    model::{Action, Scenario},
    state::State,
};
