//! Telling a worker when its destination next has a call that is due.

use std::sync::Mutex;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::base::lock;

/// It keeps only the earliest time that it is set for. The relay's next poll finds the later ones again.
#[derive(Default)]
pub(crate) struct Alarm {
    at: Mutex<Option<Instant>>,
    changed: Notify,
}

impl Alarm {
    pub fn set(&self, at: Instant) {
        let mut earliest = lock(&self.at);
        if earliest.is_none_or(|earliest| at < earliest) {
            *earliest = Some(at);
            self.changed.notify_one();
        }
    }

    /// Waits until it has gone off and `not_before` has passed, and resets it.
    pub async fn wait(&self, not_before: Instant) {
        loop {
            let at = {
                let mut at = lock(&self.at);
                if at.take_if(|at| not_before.max(*at) <= Instant::now()).is_some() {
                    return;
                }
                *at
            };
            match at {
                Some(at) => _ = timeout_at(not_before.max(at), self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }
}
