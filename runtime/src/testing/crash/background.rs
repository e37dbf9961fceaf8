//! What time, relays, recovery and an operator would do in production, done now and in a fixed order.

use std::{fmt::Display, time::Duration};

use super::process::State;
use crate::admin::{Admin, CallId};
use crate::base::lock;
use crate::dedup::{Deduplicator, Mode};
use crate::outbox::Relay;
use crate::recovery::{Recovery, Worker};
use crate::store::RecordKey;

/// A round makes one attempt at each call that is pending or in the outbox. Compensations take a round each.
const MAX_ROUNDS: usize = 100;

impl State {
    pub fn has_runtime(&self) -> bool {
        !self.parts::<Deduplicator>().is_empty()
    }

    /// Waits for the calls that have outlived their callers, and for outcomes that are being written again.
    pub async fn wait_until_idle(&self) {
        // The runtime signals this only when it shuts down, which keeps a lock off the path of every call.
        while self.parts::<Deduplicator>().iter().any(|dedup| dedup.in_flight.count() > 0) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Ends the leases that a crashed process held.
    pub async fn expire_leases(&self) -> Result<(), String> {
        let claims = lock(&self.recorder).claims.clone();
        for store in self.parts::<Deduplicator>().iter().flat_map(|dedup| dedup.stores.of(Mode::Reserve)) {
            for claim in &claims {
                store.renew(&claim.lapsing()).await.map_err(failed)?;
            }
        }
        Ok(())
    }

    /// The calls that wait for recovery to resume them.
    pub async fn pending_calls(&self) -> Result<Vec<RecordKey>, String> {
        let mut pending = Vec::new();
        for recovery in self.parts::<Recovery>() {
            for key in self.reserved_keys() {
                if recovery.is_pending(&key).await.map_err(failed)? {
                    pending.push(key);
                }
            }
        }
        Ok(pending)
    }

    pub async fn compensate_pending_calls(&self) -> Result<(), String> {
        for key in self.pending_calls().await? {
            let id = CallId::new(key.tenant(), key.method(), key.key());
            for store in self.parts::<Deduplicator>().iter().filter_map(|dedup| dedup.stores.database.clone())
            {
                let admin = Admin::new(store.recovery());
                if admin.call(id).await.is_ok() {
                    admin.compensate(id, None).await.map_err(failed)?;
                }
            }
        }
        Ok(())
    }

    /// Resumes calls and delivers the outbox, with no backoff, until neither has anything left to try.
    pub async fn finish_background_work(&self) -> Result<(), String> {
        let lines = || lock(&self.recorder).history.len();
        for _ in 0..MAX_ROUNDS {
            self.wait_until_idle().await;
            let before = lines();
            // Delivering comes before and after, since it can be what a compensation waits for without leaving a line.
            self.deliver().await?;
            self.resume().await?;
            self.deliver().await?;
            if lines() == before {
                return Ok(());
            }
        }
        Err(format!("the outbox or recovery still had work to do after {MAX_ROUNDS} rounds"))
    }

    async fn deliver(&self) -> Result<(), String> {
        for relay in self.parts::<Relay>() {
            // A call with a delay has had no attempt, and keeps its delay.
            relay.queue.make_due(1).await.map_err(failed)?;
            relay.deliver_due().await.map_err(failed)?;
        }
        self.wait_until_idle().await;
        Ok(())
    }

    async fn resume(&self) -> Result<(), String> {
        for key in self.reserved_keys() {
            for recovery in self.parts::<Recovery>() {
                recovery.hasten(&key).await.map_err(failed)?;
            }
            for worker in self.parts::<Worker>() {
                worker.take_due().await.map_err(failed)?;
                self.wait_until_idle().await;
            }
        }
        Ok(())
    }

    fn reserved_keys(&self) -> Vec<RecordKey> {
        let mut keys = Vec::new();
        for claim in &lock(&self.recorder).claims {
            if !keys.contains(claim.key()) {
                keys.push(claim.key().clone());
            }
        }
        keys
    }
}

fn failed(error: impl Display) -> String {
    format!("the crash test could not use the service's database: {error}")
}
