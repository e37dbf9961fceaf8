//! Finishing reserve calls without their callers, or undoing them.
//!
//! A method with `recovery` saves its request with its reservation, in a table of recovery's own ([`sql`]). A [`worker`] for
//! each method finds the calls that are abandoned, and makes the next attempt at each. One more task, which needs no handler,
//! moves every method's [`compensation`]s along. A call that waits for an [`Event`] or a time is just one that is not due
//! until then, or until a [signal](signals) makes it due. What becomes of a call is for the [machine](super::machine) to say.

pub(crate) mod compensation;
pub(crate) mod event;
mod room;
pub(crate) mod signals;
pub(crate) mod sql;
pub(crate) mod telemetry;
mod wakeups;
mod worker;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use self::compensation::Compensations;
pub use self::event::{Event, EventKey};
use self::room::Room;
use self::sql::{Recovering, Saved};
pub(crate) use self::wakeups::Wakeups;
pub(crate) use self::worker::{Resumable, Worker};
use super::machine::RecoveryRules;
use super::sql::SqlLeases;
use crate::base::{Throttle, lock};
use crate::dedup::{Attempt, Records};
use crate::exec::{InFlightLimit, Tasks};
use crate::outbox::Relay;

/// How often a queue is looked at while nothing in it is due.
const POLL_EVERY: Duration = Duration::from_secs(1);

/// How many resumed attempts may run at once, by default. They hold no connection between their steps.
const MAX_RESUMES: usize = 64;

/// What all of a runtime's methods with `recovery` share.
pub(crate) struct Recovery {
    pub records: Arc<Records>,
    in_flight: Arc<InFlightLimit>,
    relay: Arc<Relay>,
    resumes: Arc<Room>,
    pub wakeups: Arc<Wakeups>,
    pub tasks: Tasks,
    /// Each method's worker, by its name.
    workers: Mutex<HashMap<&'static str, Tasks>>,
    error_log: Throttle,
}

pub(super) fn rules_of(attempt: &Attempt) -> RecoveryRules {
    let options = &attempt.operation.options;
    RecoveryRules {
        resume_after: options.resume_after,
        max_attempts: options.max_attempts,
        is_cancellable: options.cancellable,
        cancel_after: options.cancel_after,
        new_id: uuid::Uuid::now_v7().into_bytes(),
    }
}

impl Recovery {
    /// Once `tasks` stop it takes no more work. The attempts that have begun are among the calls in flight, and go on.
    pub fn start(
        records: Arc<Records>,
        in_flight: Arc<InFlightLimit>,
        relay: Arc<Relay>,
        tasks: Tasks,
        max_resumes: Option<usize>,
    ) -> Arc<Self> {
        let recovery = Arc::new(Self {
            records,
            in_flight,
            relay,
            resumes: Room::new(max_resumes.unwrap_or(MAX_RESUMES)),
            wakeups: Arc::default(),
            tasks,
            workers: Mutex::default(),
            error_log: Throttle::new(Duration::from_secs(5)),
        });
        #[cfg(feature = "crash-test")]
        if crate::crash_points::hand_over(&recovery) {
            drop(recovery.tasks.stop());
        }
        recovery.tasks.spawn(wakeups::keep_polling(recovery.clone()));
        recovery.tasks.spawn(compensation::keep_advancing(recovery.clone()));
        recovery
    }

    /// Starts resuming the calls of a method, in place of any worker that it had.
    pub fn resume(self: &Arc<Self>, method: Resumable) {
        let (name, tasks) = (method.operation.name, self.tasks.subgroup());
        self.resumes.add_method(name);
        let worker = Worker::new(self.clone(), method);
        #[cfg(feature = "crash-test")]
        crate::crash_points::hand_over(&worker);
        tasks.spawn(worker.run());
        lock(&self.workers).insert(name, tasks).inspect(|replaced| drop(replaced.stop()));
    }

    /// Where an attempt keeps its reservation. A caller's has a request to save, in case the call has none yet, and may begin an operation.
    pub fn leases(&self, saved: Option<Saved>, operation_owner: Option<[u8; 32]>) -> SqlLeases {
        SqlLeases {
            records: self.records.clone(),
            recovery: Some(Recovering {
                saved,
                operation_owner,
                relay: self.relay.clone(),
                wakeups: self.wakeups.clone(),
            }),
        }
    }

    /// Deletes expired events this often, for as long as recovery runs.
    pub fn keep_sweeping(self: &Arc<Self>, every: Duration) {
        let recovery = self.clone();
        self.tasks.spawn(async move {
            tokio::time::sleep(every.mul_f64(fastrand::f64())).await;
            loop {
                _ = sql::events::sweep(&recovery.records.database)
                    .await
                    .inspect_err(|error| recovery.database_failed(error));
                tokio::time::sleep(every).await;
            }
        });
    }

    fn left_to_another_replica(&self, method: &str) {
        if self.error_log.allows() {
            tracing::error!(
                method,
                "a call is left to another replica: its request is under a key that is not in this one's keyring, or in a later release's encoding"
            );
        }
    }

    pub fn database_failed(&self, error: &dyn std::error::Error) {
        telemetry::database_failed();
        if self.error_log.allows() {
            tracing::warn!(error = error.to_string(), "recovery cannot use the database, and will try again");
        }
    }
}
