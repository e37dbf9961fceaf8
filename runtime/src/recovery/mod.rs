//! Finishing reserve calls without their callers, or undoing them.
//!
//! It is the reserve protocol with the request stored beside the reservation. An attempt is begun by a [`caller`], or
//! by a [`worker`] that finds the call abandoned. Either way it is [`run`] alike, and [`ending`] writes what came of it.
//! [`transitions`] has every change of a call's state. [`housekeeping`] tends the calls that are not to be run, and
//! moves their [`compensation`] along. `tests/model` checks this protocol.

mod backlog;
mod caller;
mod compensation;
mod ending;
mod housekeeping;
#[cfg(feature = "crash-test")]
mod on_demand;
mod run;
pub(crate) mod transitions;
mod worker;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

pub use self::backlog::{Backlog, Tally};
pub(crate) use self::caller::serve;
pub(crate) use self::compensation::compensate;
pub(crate) use self::run::describe;
pub(crate) use self::worker::{Resumable, Worker};
use crate::base::{DbError, Throttle, lock, telemetry};
use crate::crash_points;
use crate::dedup::Deduplicator;
use crate::exec::SafeDrop;
use crate::outbox::Relay;
use crate::sql::recovery::SqlRecovery;

/// How often a queue is looked at while nothing in it is due.
const POLL_EVERY: Duration = Duration::from_secs(1);

/// What all of a runtime's methods with `recovery` share.
pub(crate) struct Recovery {
    pub tables: SqlRecovery,
    dedup: Arc<Deduplicator>,
    relay: Arc<Relay>,
    /// A permit for each resumed attempt that may run at once.
    resumes: Arc<Semaphore>,
    /// The background tasks by name, which for a worker is its method's. `None` once they are stopped.
    tasks: Mutex<Option<HashMap<&'static str, AbortHandle>>>,
    error_log: Throttle,
}

impl Recovery {
    pub fn start(
        tables: SqlRecovery,
        dedup: Arc<Deduplicator>,
        relay: Arc<Relay>,
        max_resumes: Option<usize>,
    ) -> Arc<Self> {
        let max_resumes = max_resumes.unwrap_or(tables.share_of_pool).min(Semaphore::MAX_PERMITS);
        let recovery = Arc::new(Self {
            tables,
            dedup,
            relay,
            resumes: Semaphore::new(max_resumes).into(),
            tasks: Some(HashMap::new()).into(),
            error_log: Throttle::new(Duration::from_secs(5)),
        });
        if crash_points::hand_over(&recovery) {
            return recovery;
        }
        recovery.spawn("housekeeping", housekeeping::run(recovery.clone()));
        #[cfg(feature = "metrics")]
        recovery.spawn("gauges", backlog::keep_gauges_current(recovery.clone()));
        recovery
    }

    /// Starts resuming the calls of a method, in place of any worker that it had.
    pub fn resume(self: &Arc<Self>, method: Resumable) {
        let (name, worker) = (method.operation.name, Worker::new(self.clone(), method));
        if !crash_points::hand_over(&worker) {
            self.spawn(name, worker.run());
        }
    }

    /// Takes no more work. The attempts that have begun are among the calls in flight, and go on.
    pub fn stop(&self) {
        lock(&self.tasks).take().iter().flat_map(HashMap::values).for_each(AbortHandle::abort);
    }

    fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *lock(&self.tasks)
            && let Some(replaced) = tasks.insert(name, tokio::spawn(SafeDrop::new(task)).abort_handle())
        {
            replaced.abort();
        }
    }

    /// Waits until a call is due in the queue of `method`, or else in that of the calls that are not to be run.
    async fn wait_until_due(&self, method: Option<&str>, poll_every: Duration) {
        loop {
            let due_in = self.tables.next_due(method).await.inspect_err(|error| self.database_failed(error));
            let poll = poll_every.mul_f64(0.9 + fastrand::f64() / 5.0);
            match due_in {
                // The least wait keeps us from spinning on a call that another replica has locked.
                Ok(Some(wait)) if wait <= poll => return tokio::time::sleep(wait.max(poll / 50)).await,
                _ => tokio::time::sleep(poll).await,
            }
        }
    }

    fn database_failed(&self, error: &DbError) {
        telemetry::recovery::database_failed();
        if self.error_log.allows() {
            tracing::warn!(error = error.to_string(), "recovery cannot use the database, and will try again");
        }
    }
}
