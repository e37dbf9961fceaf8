//! The destinations that this process delivers to, and the one poll that tells all their workers what is due.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::alarm::Alarm;
use super::sql::{OutboxTables, Settled};
use super::worker::Worker;
use super::{RelayOptions, Transport, telemetry};
use super::{attempt::Outcome, settlement};
use crate::base::{DbError, DbResult, MAX_DURATION, Throttle, lock};
use crate::exec::Tasks;

const POLL_EVERY: Duration = Duration::from_secs(1);

/// A process that relays nothing polls this seldom, only to warn of calls that have been overdue for as long.
const NEGLECTED_AFTER: Duration = Duration::from_secs(60);

/// How often it looks for calls that another process has withdrawn, and at most how often for orders that have lost their first.
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// The least time between two tries to delete a call that is done. A sender may have its order locked.
const TIDY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Relay {
    pub tables: OutboxTables,
    pub tasks: Tasks,
    /// The calls that are leased, and whose results are not yet written.
    pub(super) in_flight: AtomicUsize,
    routes: Mutex<HashMap<String, Arc<Route>>>,
    /// Goes off when there may be calls that are done, to delete.
    tidy: Alarm,
    error_log: Throttle,
}

pub(crate) struct Route {
    pub destination: String,
    pub options: RelayOptions,
    pub transport: Transport,
    pub alarm: Alarm,
    /// Its worker.
    tasks: Tasks,
}

impl Relay {
    pub fn start(tables: OutboxTables) -> Arc<Self> {
        let relay = Arc::new(Self {
            tables,
            tasks: Tasks::default(),
            in_flight: 0.into(),
            routes: Mutex::default(),
            tidy: Alarm::default(),
            error_log: Throttle::new(Duration::from_secs(5)),
        });
        #[cfg(feature = "crash-test")]
        if crate::crash_points::hand_over(&relay) {
            drop(relay.tasks.stop());
        }
        relay.tasks.spawn(poll(relay.clone()));
        relay.tasks.spawn(keep_tidy(relay.clone()));
        relay
    }

    /// Starts a worker for `destination`. One that it had finishes its attempts, and takes no more.
    pub fn add(self: &Arc<Self>, destination: String, options: RelayOptions, transport: Transport) {
        let tasks = self.tasks.subgroup();
        let route = Arc::new(Route {
            destination: destination.clone(),
            options,
            transport,
            alarm: Alarm::default(),
            tasks,
        });
        route.alarm.set(Instant::now());
        let replaced = lock(&self.routes).insert(destination, route.clone());
        replaced.inspect(|replaced| drop(replaced.tasks.stop()));
        route.tasks.spawn_graceful(|stop| Worker::new(self.clone(), route.clone()).run(stop));
    }

    pub fn routes(&self) -> Vec<Arc<Route>> {
        lock(&self.routes).values().cloned().collect()
    }

    /// Tells the worker of `destination`, if there is one here, that a call falls due after `wait`.
    pub fn wake(&self, destination: &str, wait: Duration) {
        if let Some(route) = lock(&self.routes).get(destination) {
            route.alarm.set(Instant::now() + wait.min(MAX_DURATION));
        }
    }

    /// Has the calls deleted that have been withdrawn.
    pub fn wake_to_tidy(&self) {
        self.tidy.set(Instant::now());
    }

    pub fn wake_after(&self, Settled { due, leaves_done }: Settled) {
        for (destination, wait) in due {
            self.wake(&destination, wait);
        }
        if leaves_done {
            self.wake_to_tidy();
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    /// Lets go of the transports. That of a local job holds its handlers, and they the outbox.
    pub fn clear(&self) {
        let _dropped_unlocked = std::mem::take(&mut *lock(&self.routes));
    }

    async fn mend_orders(&self) -> DbResult<()> {
        let mended = self.tables.mend_orders().await?;
        if !mended.due.is_empty() {
            tracing::warn!(
                orders = mended.due.len(),
                "ordered calls were deleted from the outbox, so those behind them go on"
            );
        }
        self.wake_after(mended);
        Ok(())
    }

    pub(super) fn database_failed(&self, error: &DbError) {
        telemetry::database_failed();
        if self.error_log.allows() {
            tracing::warn!(
                error = error.to_string(),
                "the outbox's relay cannot use the database, and will try again"
            );
        }
    }
}

/// Deletes the calls that are done, whatever their destinations, so that none holds up its order.
///
/// It also finds the orders whose first call someone has deleted with SQL. That reads every call that waits in an order, so it
/// is given a hundredth of the time, or a turn each minute.
async fn keep_tidy(relay: Arc<Relay>) {
    let mut mend_at = Instant::now();
    relay.tidy.set(mend_at + POLL_EVERY);
    loop {
        relay.tidy.wait(Instant::now() + TIDY_PAUSE).await;
        let is_relaying = !lock(&relay.routes).is_empty();
        relay.tidy.set(Instant::now() + if is_relaying { TIDY_EVERY } else { POLL_EVERY });
        if !is_relaying {
            continue;
        }
        _ = delete_done(&relay).await.inspect_err(|error| relay.database_failed(error));
        let started = Instant::now();
        if started >= mend_at {
            _ = relay.mend_orders().await.inspect_err(|error| relay.database_failed(error));
            mend_at = started
                + (started.elapsed() * 100).clamp(TIDY_EVERY.saturating_sub(POLL_EVERY), TIDY_EVERY * 12);
        }
    }
}

/// They are settled as deliveries are, so that one which cannot be deleted holds up no other order.
async fn delete_done(relay: &Relay) -> DbResult<()> {
    const BATCH: usize = 4096;
    let done = relay.tables.find_done(BATCH).await?;
    let found = done.len();
    if found > 0 {
        let outcomes = done.into_iter().map(|(id, order)| Outcome::Delivered(id, order)).collect();
        let left = settlement::settle(relay, "", outcomes).await.len();
        (found == BATCH && left < BATCH).then(|| relay.wake_to_tidy());
    }
    Ok(())
}

/// Finds the calls that this process was not told of: another's, a dead one's, or those of users' own transactions.
async fn poll(relay: Arc<Relay>) {
    let (idle_polls, neglect_log) = (Throttle::new(NEGLECTED_AFTER), Throttle::new(NEGLECTED_AFTER));
    let mut lagging = HashSet::<String>::new();
    idle_polls.allows();
    loop {
        sleep(POLL_EVERY.mul_f64(0.9 + fastrand::f64() / 5.0)).await;

        if lock(&relay.routes).is_empty() && !idle_polls.allows() {
            continue;
        }
        let Ok(due) = relay.tables.next_due().await.inspect_err(|error| relay.database_failed(error)) else {
            continue;
        };
        let mut caught_up = std::mem::take(&mut lagging);
        for (destination, millis) in due {
            let Some(millis) = millis else { continue };
            let [wait, lag] =
                [millis, millis.saturating_neg()].map(|it| Duration::from_millis(it.max(0).unsigned_abs()));
            relay.wake(&destination, wait);
            telemetry::lag(&destination, lag);
            if lag > NEGLECTED_AFTER
                && !lock(&relay.routes).contains_key(&destination)
                && neglect_log.allows()
            {
                tracing::warn!(
                    destination,
                    ?lag,
                    "calls in the outbox are overdue, and this process does not relay them"
                );
            }
            caught_up.remove(&destination);
            lagging.insert(destination);
        }
        for destination in caught_up {
            telemetry::lag(&destination, Duration::ZERO);
        }
    }
}
