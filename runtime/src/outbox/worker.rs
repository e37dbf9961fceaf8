//! The task that delivers one destination's calls. Each has its own, so none waits for another's receiver.
//!
//! It leases only as many calls as it can attempt at once, so its memory does not depend on the backlog.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Blame;
use super::attempt::{Outcome, attempt};
use super::relay::{Relay, Route};
use super::window::Window;
use crate::base::{DbError, Throttle};

/// How often results are offered to a failing database before their leases are left to lapse.
const SETTLE_TRIES: u32 = 5;

pub(super) struct Worker {
    relay: Arc<Relay>,
    route: Arc<Route>,
    window: Window,
    attempts: JoinSet<Outcome>,
    outage_log: Throttle,
}

impl Worker {
    pub fn new(relay: Arc<Relay>, route: Arc<Route>) -> Self {
        let window = Window::new(route.options.concurrency, Instant::now());
        Self {
            relay,
            route,
            window,
            attempts: JoinSet::new(),
            outage_log: Throttle::new(Duration::from_secs(30)),
        }
    }

    /// Once `stop` is set, it takes no more calls, and returns when the results of the others are written.
    pub async fn run(mut self, mut stop: watch::Receiver<bool>) {
        loop {
            let (is_stopping, (room, not_before)) = (*stop.borrow(), self.window.room(self.attempts.len()));
            tokio::select! {
                Some(first) = self.attempts.join_next() => {
                    let ended = std::iter::once(first).chain(std::iter::from_fn(|| self.attempts.try_join_next()));
                    let ended: Vec<_> = ended.collect();
                    let count = ended.len();
                    self.settle(ended.into_iter().flatten().collect()).await;
                    self.relay.in_flight.fetch_sub(count, Relaxed);
                }
                () = self.route.alarm.wait(not_before), if room > 0 && !is_stopping => self.lease(room).await,
                Ok(()) = stop.changed(), if !is_stopping => {}
                else => return,
            }
        }
    }

    async fn lease(&mut self, room: usize) {
        let Route { destination, options, alarm, .. } = &*self.route;
        let leased = match self.relay.queue.lease(destination, room, options.timeout).await {
            Ok(leased) => leased,
            Err(error) => return alarm.set(Instant::now() + self.pause_after(&error)),
        };
        self.window.began(Instant::now());
        if leased.len() == room {
            alarm.set(Instant::now());
        }
        self.relay.in_flight.fetch_add(leased.len(), Relaxed);
        for call in leased {
            let route = self.route.clone();
            self.attempts.spawn(async move { attempt(&route, call).await });
        }
    }

    async fn settle(&mut self, outcomes: Vec<Outcome>) {
        let (mut done, mut postponed) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Outcome::Done { id, order, sent } => {
                    if sent {
                        self.window.succeeded();
                    }
                    done.push((id, order));
                }
                Outcome::Postponed(call, blame) => {
                    self.window.failed(blame, call.attempts == 1, Instant::now());
                    if blame != Blame::Call && self.outage_log.allows() {
                        let (destination, error) = (&self.route.destination, &call.error);
                        tracing::warn!(
                            destination,
                            error,
                            "calls from the outbox are failing, and will be retried"
                        );
                    }
                    postponed.push(call);
                }
            }
        }
        for _ in 0..SETTLE_TRIES {
            match self.relay.queue.settle(&self.route.destination, &done, &postponed).await {
                Ok(due) => {
                    return due.iter().for_each(|(destination, wait)| self.relay.wake(destination, *wait));
                }
                Err(error) => sleep(self.pause_after(&error)).await,
            }
        }
    }

    fn pause_after(&self, error: &DbError) -> Duration {
        self.relay.database_failed(error);
        Duration::from_millis(fastrand::u64(100..=1000))
    }
}
