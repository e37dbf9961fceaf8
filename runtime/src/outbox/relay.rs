//! The destinations that this process delivers to, and the one poll that tells all their workers what is due.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::alarm::Alarm;
use super::attempt::{Outcome, attempt};
use super::worker::{BATCH, Worker};
use super::{RelayOptions, Transport};
use crate::base::{DbError, DbResult, MAX_DURATION, Throttle, lock, telemetry};
use crate::crash_points;
use crate::sql::outbox::{DONE, Leased, Position, Queue};

const POLL_EVERY: Duration = Duration::from_secs(1);

/// A process that relays nothing polls this seldom, only to warn of calls that have been overdue for as long.
const NEGLECTED_AFTER: Duration = Duration::from_secs(60);

/// The least time between two looks for orders that have lost their first call.
const MEND_EVERY: Duration = Duration::from_secs(5);

/// Keeps a relay running. The runtime and each of its outboxes share one, and the relay's own tasks have none.
pub(crate) struct RelayHandle(pub Arc<Relay>);

impl Drop for RelayHandle {
    fn drop(&mut self) {
        self.0.take_no_more();
    }
}

pub(crate) struct Relay {
    pub queue: Arc<dyn Queue>,
    /// The calls that are leased, and whose results are not yet written.
    pub(super) in_flight: AtomicUsize,
    /// How many of one destination's local jobs may hold a connection.
    job_connections: usize,
    state: Mutex<State>,
    error_log: Throttle,
}

#[derive(Default)]
struct State {
    routes: HashMap<String, Arc<Route>>,
    /// Stops each worker. One that has returned has dropped its receiver.
    stops: Vec<(String, watch::Sender<bool>)>,
    is_stopped: bool,
}

pub(super) struct Route {
    pub destination: String,
    pub options: RelayOptions,
    pub transport: Transport,
    pub alarm: Alarm,
    pub job_connections: Arc<Semaphore>,
}

impl Relay {
    pub fn start(queue: Arc<dyn Queue>, job_connections: usize) -> Arc<Self> {
        let error_log = Throttle::new(Duration::from_secs(5));
        let relay = Arc::new(Self {
            queue,
            in_flight: 0.into(),
            job_connections,
            state: Mutex::default(),
            error_log,
        });
        if crash_points::hand_over(&relay) {
            lock(&relay.state).is_stopped = true;
        } else {
            tokio::spawn(poll(Arc::downgrade(&relay)));
            tokio::spawn(keep_mending(Arc::downgrade(&relay)));
        }
        relay
    }

    /// Starts a worker for `destination`. One that it had finishes its attempts, and takes no more.
    pub fn add(self: &Arc<Self>, destination: String, options: RelayOptions, transport: Transport) {
        if destination != DONE && !lock(&self.state).routes.contains_key(DONE) {
            self.add(DONE.to_owned(), RelayOptions::new(), Box::new(|_, _| Box::pin(async { Ok(()) })));
        }
        let route = Arc::new(Route {
            destination: destination.clone(),
            options,
            transport,
            alarm: Alarm::default(),
            job_connections: Semaphore::new(self.job_connections).into(),
        });
        route.alarm.set(Instant::now());
        let mut state = lock(&self.state);
        state.routes.insert(destination.clone(), route.clone());
        state.stops.retain(
            |(other, stop)| if *other == destination { stop.send(true).is_ok() } else { !stop.is_closed() },
        );
        if !state.is_stopped {
            let (stop, stopped) = watch::channel(false);
            state.stops.push((destination, stop));
            tokio::spawn(Worker::new(self.clone(), route).run(stopped));
        }
    }

    /// Tells the worker of `destination`, if there is one here, that a call falls due after `wait`.
    pub fn wake(&self, destination: &str, wait: Duration) {
        if let Some(route) = lock(&self.state).routes.get(destination) {
            route.alarm.set(Instant::now() + wait.min(MAX_DURATION));
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    /// Stops taking calls, and waits until the results of those in flight are written.
    pub async fn stop(&self) {
        join_all(self.take_no_more().iter().map(watch::Sender::closed)).await;
    }

    /// Tells every worker to stop. Each of the senders that it returns is closed once its worker has.
    fn take_no_more(&self) -> Vec<watch::Sender<bool>> {
        let mut state = lock(&self.state);
        state.is_stopped = true;
        state.stops.iter().map(|(_, stop)| stop.clone()).inspect(|stop| _ = stop.send_replace(true)).collect()
    }

    /// Lets go of the transports. That of a local job holds its handlers, and they the outbox.
    pub fn clear(&self) {
        let _dropped_unlocked = std::mem::take(&mut lock(&self.state).routes);
    }

    /// Makes one attempt at each call that is due or falls due meanwhile, in place of the workers. Returns how
    /// many it delivered.
    pub async fn deliver_due(&self) -> DbResult<usize> {
        let routes: Vec<_> = lock(&self.state).routes.values().cloned().collect();
        // Failures stay leased until the end, so that none is tried twice.
        let (mut delivered, mut postponed, mut is_idle) = (0, Vec::new(), false);
        while !std::mem::replace(&mut is_idle, true) {
            self.mend_orders().await?;
            for route @ Route { destination, options, .. } in routes.iter().map(Arc::as_ref) {
                let limit = options.concurrency.min(BATCH);
                let leased =
                    self.queue.lease(destination, Position::default(), limit, Some(MAX_DURATION)).await?;
                is_idle &= leased.is_empty();
                let mut done = Vec::new();
                for call in leased {
                    match attempt(route, Leased { taken_at: Instant::now(), ..call }).await {
                        Outcome::Done { id, order, sent } => {
                            delivered += usize::from(sent);
                            done.push((id, order));
                        }
                        Outcome::Postponed(call, _) => postponed.push(call),
                    }
                }
                self.queue.settle(destination, &done, &[]).await?;
            }
        }
        self.queue.settle("", &[], &postponed.iter().collect::<Vec<_>>()).await.map(|_| delivered)
    }

    async fn mend_orders(&self) -> DbResult<()> {
        let due = self.queue.mend_orders().await?;
        if !due.is_empty() {
            tracing::warn!(
                orders = due.len(),
                "ordered calls were deleted from the outbox, so those behind them go on"
            );
        }
        for destination in due {
            self.wake(&destination, Duration::ZERO);
        }
        Ok(())
    }

    pub(super) fn database_failed(&self, error: &DbError) {
        telemetry::outbox::database_failed();
        if self.error_log.allows() {
            tracing::warn!(
                error = error.to_string(),
                "the outbox's relay cannot use the database, and will try again"
            );
        }
    }
}

/// Finds the orders whose first call someone has deleted with SQL. That reads every call that waits in an order, so it is
/// given a hundredth of the time, or a turn each minute.
async fn keep_mending(relay: Weak<Relay>) {
    let mut wait = POLL_EVERY;
    loop {
        sleep(wait).await;
        let Some(relay) = relay.upgrade().filter(|relay| !lock(&relay.state).is_stopped) else { return };
        if lock(&relay.state).routes.is_empty() {
            continue;
        }
        let started = Instant::now();
        _ = relay.mend_orders().await.inspect_err(|error| relay.database_failed(error));
        wait = (started.elapsed() * 100).clamp(MEND_EVERY, MEND_EVERY * 12);
    }
}

/// Finds the calls that this process was not told of: another's, a dead one's, or those of users' own transactions.
async fn poll(relay: Weak<Relay>) {
    let (idle_polls, neglect_log) = (Throttle::new(NEGLECTED_AFTER), Throttle::new(NEGLECTED_AFTER));
    let mut lagging = HashSet::<String>::new();
    idle_polls.allows();
    loop {
        sleep(POLL_EVERY.mul_f64(0.9 + fastrand::f64() / 5.0)).await;
        let Some(relay) = relay.upgrade().filter(|relay| !lock(&relay.state).is_stopped) else { return };
        if lock(&relay.state).routes.is_empty() && !idle_polls.allows() {
            continue;
        }
        let Ok(due) = relay.queue.next_due().await.inspect_err(|error| relay.database_failed(error)) else {
            continue;
        };
        let mut caught_up = std::mem::take(&mut lagging);
        for (destination, millis) in due {
            let [wait, lag] =
                [millis, millis.saturating_neg()].map(|it| Duration::from_millis(it.max(0).unsigned_abs()));
            relay.wake(&destination, wait);
            telemetry::outbox::lag(&destination, lag);
            if lag > NEGLECTED_AFTER
                && !lock(&relay.state).routes.contains_key(&destination)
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
            telemetry::outbox::lag(&destination, Duration::ZERO);
        }
    }
}
