//! The task that delivers one destination's calls. Each has its own, so none waits for another's receiver.
//!
//! It leases calls, attempts them and writes their results, all three at the same time. It leases only as many as it can
//! attempt at once, and stops while as many results again are unwritten, so its memory does not depend on the backlog.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::FailureScope;
use super::attempt::{Outcome, attempt};
use super::cursor::Cursor;
use super::relay::{Relay, Route};
use super::settlement::{self, pause};
use super::sql::{Leased, Position};
use super::window::Window;
use crate::base::{DbResult, Throttle};

/// The most calls that one transaction leases or settles.
pub(crate) const BATCH: usize = 4096;

/// With this many results that could not be written, it takes no more calls.
const MAX_RETRYING: usize = 256;

pub(super) struct Worker {
    relay: Arc<Relay>,
    route: Arc<Route>,
    window: Window,
    cursor: Cursor,
    leases: JoinSet<Lease>,
    /// How many calls those leases have asked for.
    asked: usize,
    attempts: JoinSet<Outcome>,
    /// The results that wait for the settlement under way to end.
    ended: Vec<Outcome>,
    /// At most one. It gives how many results it took, and those that it could not write.
    settlement: JoinSet<(usize, Vec<Outcome>)>,
    /// The further tries at those, apart from later results. Each gives how many it took.
    retries: JoinSet<usize>,
    /// How many results those hold.
    retrying: usize,
    outage_log: Throttle,
}

/// What was asked of the database, and its answer.
struct Lease {
    from: Position,
    limit: usize,
    calls: DbResult<Vec<Leased>>,
}

impl Worker {
    pub fn new(relay: Arc<Relay>, route: Arc<Route>) -> Self {
        let now = Instant::now();
        Self {
            window: Window::new(route.options.concurrency, now),
            relay,
            route,
            cursor: Cursor::new(now),
            leases: JoinSet::new(),
            asked: 0,
            attempts: JoinSet::new(),
            ended: Vec::new(),
            settlement: JoinSet::new(),
            retries: JoinSet::new(),
            retrying: 0,
            outage_log: Throttle::new(Duration::from_secs(30)),
        }
    }

    /// Once `stop` is cancelled, it takes no more calls, and returns when the results of the others are written.
    pub async fn run(mut self, stop: CancellationToken) {
        loop {
            if self.settlement.is_empty() && !self.ended.is_empty() {
                self.settle();
            }
            let (is_stopping, (room, not_before)) = (stop.is_cancelled(), self.room());
            tokio::select! {
                Some(Ok(lease)) = self.leases.join_next() => self.begin_attempts(lease),
                Some(first) = self.attempts.join_next() => {
                    self.end_attempt(first);
                    while let Some(next) = self.attempts.try_join_next() {
                        self.end_attempt(next);
                    }
                }
                Some(Ok((taken, unwritten))) = self.settlement.join_next() => {
                    self.relay.in_flight.fetch_sub(taken - unwritten.len(), Relaxed);
                    self.retry(unwritten);
                }
                Some(Ok(taken)) = self.retries.join_next() => {
                    self.relay.in_flight.fetch_sub(taken, Relaxed);
                    self.retrying -= taken;
                }
                () = self.route.alarm.wait(not_before), if room > 0 && !is_stopping => self.lease(room),
                () = stop.cancelled(), if !is_stopping => {}
                else => return,
            }
        }
    }

    /// How many calls the next lease may ask for, and from when.
    fn room(&self) -> (usize, Instant) {
        let (room, not_before) = self.window.room(self.asked + self.attempts.len());
        // A lease that is not full waits for the one under way, so that it gathers the room that is freed meanwhile.
        let gathers = room < BATCH && !self.leases.is_empty();
        let is_behind = self.ended.len() >= self.route.options.concurrency || self.retrying >= MAX_RETRYING;
        (if gathers || is_behind { 0 } else { room.min(BATCH) }, not_before)
    }

    fn lease(&mut self, limit: usize) {
        let (relay, route, from) = (self.relay.clone(), self.route.clone(), self.cursor.next(Instant::now()));
        self.asked += limit;
        if limit == BATCH && self.cursor.has_backlog() {
            route.alarm.set(Instant::now());
        }
        self.leases.spawn(async move {
            let calls = relay.tables.lease(&route.destination, from, limit, route.options.timeout).await;
            Lease { from, limit, calls }
        });
    }

    fn begin_attempts(&mut self, Lease { from, limit, calls }: Lease) {
        self.asked -= limit;
        let calls = match calls {
            Ok(calls) => calls,
            Err(error) => {
                self.cursor.leased(from, None);
                self.relay.database_failed(&error);
                return self.route.alarm.set(Instant::now() + pause());
            }
        };
        self.window.began(Instant::now());
        let end = calls.iter().map(|call| call.position).max().filter(|_| calls.len() == limit);
        if self.cursor.leased(from, end) {
            self.route.alarm.set(Instant::now());
        }
        self.relay.in_flight.fetch_add(calls.len(), Relaxed);
        for call in calls {
            let route = self.route.clone();
            self.attempts.spawn(async move { attempt(&route, call).await });
        }
    }

    fn end_attempt(&mut self, outcome: Result<Outcome, JoinError>) {
        let Ok(outcome) = outcome else {
            self.relay.in_flight.fetch_sub(1, Relaxed);
            return;
        };
        match &outcome {
            Outcome::Delivered(..) => self.window.succeeded(),
            Outcome::Postponed(call, scope) => {
                self.window.failed(*scope, call.attempts == 1, Instant::now());
                if *scope != FailureScope::Call && self.outage_log.allows() {
                    let (destination, error) = (&self.route.destination, &call.error);
                    tracing::warn!(
                        destination,
                        error,
                        "calls from the outbox are failing, and will be retried"
                    );
                }
            }
        }
        self.ended.push(outcome);
    }

    fn settle(&mut self) {
        let (relay, route) = (self.relay.clone(), self.route.clone());
        let outcomes: Vec<_> = self.ended.drain(..self.ended.len().min(BATCH)).collect();
        self.settlement.spawn(async move {
            (outcomes.len(), settlement::settle(&relay, &route.destination, outcomes).await)
        });
    }

    fn retry(&mut self, unwritten: Vec<Outcome>) {
        let taken = unwritten.len();
        if taken == 0 {
            return;
        }
        self.retrying += taken;
        let (relay, route) = (self.relay.clone(), self.route.clone());
        self.retries.spawn(async move {
            settlement::retry(&relay, &route.destination, unwritten).await;
            taken
        });
    }
}
