//! The task that delivers one destination's calls. Each has its own, so none waits for another's receiver.
//!
//! It does what its [`Scheduler`] decides. It leases calls, attempts them, renews their leases and writes their results, all at the
//! same time. It stops leasing while many results are unwritten, so its memory does not depend on the backlog.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attempt::{attempt, release};
use super::held::{Held, LeaseId};
use super::poll::POLL_EVERY;
use super::relay::{Relay, Route};
use super::scheduler::{Answer, Scheduler, Slot, Verdict};
use super::settlement;
use super::sql::{BATCH, Batch, Fate, LeaseError, Outcome, Selection};
use crate::base::Throttle;
use crate::format::Time;

/// With this many results that could not be written, it takes no more calls.
const MAX_RETRYING: usize = 256;

const CHECK_LEASES_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Worker {
    relay: Arc<Relay>,
    route: Arc<Route>,
    scheduler: Scheduler,
    held: Held,
    attempts: JoinSet<(Outcome, Verdict)>,
    running: HashMap<task::Id, Running>,
    /// Its transactions that are under way.
    transactions: JoinSet<Done>,
    /// The results that wait for the settlement under way to end.
    ended: Vec<Outcome>,
    is_settling: bool,
    /// How many results could not be written, and are being tried again apart from later ones.
    retrying: usize,
    /// When it next looks at the leases that it holds.
    check_leases_at: Instant,
    is_renewing: bool,
    /// Whether it has told the database that it is stopping.
    has_said_goodbye: bool,
    /// Its part of the relay's count of attempts in flight.
    in_flight: usize,
    outage_log: Throttle,
}

struct Running {
    lease: LeaseId,
    slot: Slot,
    /// Present if the attempt must not outlast its lease.
    stop: Option<AbortHandle>,
}

/// What one of the worker's transactions has come to.
enum Done {
    Lease {
        selection: Selection,
        read_at: Time,
        result: Result<Batch, LeaseError>,
    },
    /// The leases that have been extended, by a transaction that began after that moment.
    Renewal(Vec<LeaseId>, Instant),
    Settlement {
        written: Vec<LeaseId>,
        unwritten: Vec<Outcome>,
    },
    Retry {
        leases: Vec<LeaseId>,
        are_all_written: bool,
    },
}

impl Worker {
    pub fn new(relay: Arc<Relay>, route: Arc<Route>) -> Self {
        let now = Instant::now();
        Self {
            scheduler: Scheduler::new(route.options.concurrency, relay.tables.0.options.has_tenants, now),
            relay,
            route,
            held: Held::default(),
            attempts: JoinSet::new(),
            running: HashMap::new(),
            transactions: JoinSet::new(),
            ended: Vec::new(),
            is_settling: false,
            retrying: 0,
            check_leases_at: now,
            is_renewing: false,
            has_said_goodbye: false,
            in_flight: 0,
            outage_log: Throttle::new(Duration::from_secs(30)),
        }
    }

    /// Once `stop` is cancelled, it starts no more attempts, and returns when the results of the others are written.
    pub async fn run(mut self, stop: CancellationToken) {
        loop {
            let (now, is_stopping) = (Instant::now(), stop.is_cancelled());
            for call in self.scheduler.take_unstarted(is_stopping, now) {
                self.route.alarm.set(now + POLL_EVERY, call.due_at);
                self.ended.push(release(&call));
            }
            if !is_stopping {
                self.scheduler.rearrange(now);
                self.start_attempts(now);
                self.start_leases(now);
            }
            self.check_leases(is_stopping, now);
            self.start_settlement();
            self.count_in_flight();
            let check_at = (self.held.len() > 0).then_some(self.check_leases_at);
            let tick =
                self.scheduler.next_tick(now).filter(|_| !is_stopping).into_iter().chain(check_at).min();
            tokio::select! {
                Some(first) = self.attempts.join_next_with_id() => {
                    self.end_attempt(first);
                    while let Some(next) = self.attempts.try_join_next_with_id() {
                        self.end_attempt(next);
                    }
                }
                Some(done) = self.transactions.join_next() => match done {
                    Ok(done) => self.end_transaction(done),
                    // A transaction catches its panics, so tokio is shutting down.
                    Err(_) => return,
                },
                from = self.route.alarm.wait(), if !is_stopping => self.scheduler.wake(from, Instant::now()),
                () = sleep_until(tick.unwrap_or(now)), if tick.is_some() => {}
                () = stop.cancelled(), if !is_stopping => {}
                else => return,
            }
        }
    }

    fn start_attempts(&mut self, now: Instant) {
        while let Some((call, slot)) = self.scheduler.next_call(now) {
            let (relay, route, lease) =
                (self.relay.clone(), self.route.clone(), (call.call.content.id, call.owner));
            self.held.insert(lease, call.lease_ends, call.call.content.tenant.clone());
            // Once another relay has taken an ordered call over, it goes on to the next, which this attempt could then overtake. SQLite
            // cannot be lost, and while nobody can renew a lease there nobody can take one either.
            let must_stop = !call.call.content.order_key.is_empty() && relay.tables.0.sql.engine.is_remote();
            let task = self.attempts.spawn(async move { attempt(&relay, &route, call).await });
            self.running.insert(task.id(), Running { lease, slot, stop: must_stop.then_some(task) });
        }
    }

    fn end_attempt(&mut self, ended: Result<(task::Id, (Outcome, Verdict)), JoinError>) {
        let task = ended.as_ref().map_or_else(JoinError::id, |(task, _)| *task);
        let Running { lease, slot, .. } =
            self.running.remove(&task).expect("every attempt is noted when it starts");
        let Ok((_, (outcome, verdict))) = ended else {
            self.held.remove(&[lease]);
            self.held.disown();
            return self.scheduler.ended(&slot, Verdict::Unsent, Instant::now());
        };
        self.scheduler.ended(&slot, verdict, Instant::now());
        if let Fate::Postponed(call) = &outcome.fate
            && matches!(verdict, Verdict::CallFailed | Verdict::ReceiverFailed)
            && call.wait.is_some()
            && self.outage_log.allows()
        {
            let (destination, error) = (&self.route.destination, crate::base::logged_error(&call.error));
            tracing::warn!(destination, error, "calls from the outbox are failing, and will be retried");
        }
        self.ended.push(outcome);
    }

    fn start_leases(&mut self, now: Instant) {
        if self.ended.len() >= BATCH.max(self.route.options.concurrency) || self.retrying >= MAX_RETRYING {
            return;
        }
        let read_at = self.relay.clock.at(now);
        while let Some(selection) = self.scheduler.next_lease(read_at, now) {
            let (relay, route, lessee) = (self.relay.clone(), self.route.clone(), self.held.lessee());
            self.transactions.spawn(async move {
                let result = relay.tables.lease(&route.destination, &selection, &lessee).await;
                if let Ok(Batch { now: Some(time), .. }) = result {
                    relay.clock.observe(time);
                }
                Done::Lease { selection, read_at, result }
            });
        }
    }

    /// Renews the leases that are due for it, and stops the ordered attempts whose leases are about to end all the same.
    fn check_leases(&mut self, is_stopping: bool, now: Instant) {
        let is_goodbye = is_stopping && !self.has_said_goodbye && !self.is_renewing;
        if now < self.check_leases_at && !is_goodbye {
            return;
        }
        self.check_leases_at = now + CHECK_LEASES_EVERY;
        let ending =
            self.running.values().filter(|running| self.held.ends_by(&running.lease, self.check_leases_at));
        ending.filter_map(|running| running.stop.as_ref()).for_each(AbortHandle::abort);

        self.has_said_goodbye |= is_goodbye;
        let (relay, leases) = (self.relay.clone(), self.held.to_renew(is_goodbye, now));
        if !self.is_renewing && !leases.is_empty() {
            self.is_renewing = true;
            self.transactions.spawn(async move {
                let renewed = relay
                    .tables
                    .renew(leases, is_stopping)
                    .await
                    .inspect_err(|error| relay.database_failed(error));
                Done::Renewal(renewed.unwrap_or_default(), now)
            });
        }
    }

    fn start_settlement(&mut self) {
        if self.is_settling || self.ended.is_empty() {
            return;
        }
        self.is_settling = true;
        let (relay, route) = (self.relay.clone(), self.route.clone());
        let outcomes: Vec<_> = self.ended.drain(..self.ended.len().min(BATCH)).collect();
        self.transactions.spawn(async move {
            let settlement::Settlement { written, unwritten, .. } =
                settlement::settle(&relay, &route.destination, outcomes).await;
            Done::Settlement { written, unwritten }
        });
    }

    fn start_retry(&mut self, unwritten: Vec<Outcome>) {
        let leases: Vec<_> = unwritten.iter().map(|outcome| (outcome.id, outcome.owner)).collect();
        let (relay, route) = (self.relay.clone(), self.route.clone());
        self.retrying += leases.len();
        self.transactions.spawn(async move {
            Done::Retry {
                leases,
                are_all_written: settlement::retry(&relay, &route.destination, unwritten).await,
            }
        });
    }

    fn end_transaction(&mut self, done: Done) {
        let now = Instant::now();
        match done {
            Done::Lease { selection, read_at, result } => {
                if let Err(LeaseError { error, .. }) = &result {
                    self.relay.database_failed(error);
                }
                if result.as_ref().map_or_else(|failure| failure.was_sent, |batch| batch.is_partial) {
                    self.held.disown();
                }
                self.scheduler.leased(Answer { selection, batch: result.ok(), read_at }, now);
            }
            Done::Renewal(leases, began) => {
                self.held.renewed(&leases, began);
                self.is_renewing = false;
            }
            Done::Settlement { written, unwritten } => {
                self.is_settling = false;
                self.held.remove(&written);
                if !unwritten.is_empty() {
                    self.start_retry(unwritten);
                }
            }
            Done::Retry { leases, are_all_written } => {
                self.retrying -= leases.len();
                self.held.remove(&leases);
                if !are_all_written {
                    self.held.disown();
                }
            }
        }
    }

    fn count_in_flight(&mut self) {
        let before = std::mem::replace(&mut self.in_flight, self.held.len());
        // The sum wraps, which makes it a subtraction when there are fewer than before.
        self.relay.in_flight.fetch_add(self.in_flight.wrapping_sub(before), Relaxed);
    }
}
