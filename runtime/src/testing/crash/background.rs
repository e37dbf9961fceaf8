//! What time, relays, recovery and an operator would do in production, done now and in a fixed order.

use std::{fmt::Display, sync::Arc, time::Duration};

use super::{fault::short_name, process::State};
use crate::admin::{Admin, AdminError, CallAction, CallId, CallState, CallWait};
use crate::base::{DbResult, lock};
use crate::db::{Begin, Purpose, query};
use crate::dedup::{Mode, Records, Versions};
use crate::outbox::{QueuedCall, Relay};
use crate::pipeline::Pipeline;
use crate::reserve::machine::Rules;
use crate::reserve::recovery::{Recovery, Worker, compensation};
use crate::store::RecordKey;
use crate::testing::outbox::{deliver_due, make_due};

/// A round makes one attempt at each call that is pending or in the outbox. Compensations take a round each.
const MAX_ROUNDS: usize = 100;

impl State {
    pub fn has_runtime(&self) -> bool {
        !self.parts::<Pipeline>().is_empty()
    }

    /// Waits for the calls that have outlived their callers, and for outcomes that are being written again.
    pub async fn wait_until_idle(&self) {
        // The runtime signals this only when it shuts down, which keeps a lock off the path of every call.
        while self.parts::<Pipeline>().iter().any(|pipeline| pipeline.in_flight.count() > 0) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Ends the leases that a crashed process held.
    pub async fn expire_leases(&self) -> Result<(), String> {
        let claims = lock(&self.recorder).claims.clone();
        for pipeline in self.parts::<Pipeline>() {
            for (store, claim) in pipeline
                .stores
                .of(Mode::Reserve)
                .iter()
                .flat_map(|store| claims.iter().map(move |claim| (store, claim)))
            {
                let mut claim = claim.clone();
                // A renewal for no time at all has the lease lapse at once.
                claim.lease = Duration::ZERO;
                let retention = pipeline.plans.settings.retention().max(claim.ttl());
                let rules = Rules {
                    lease: claim.lease,
                    ttl: claim.ttl(),
                    retention,
                    retry_for: claim.ttl(),
                    versions: Versions::FIRST,
                    recovery: None,
                };
                store.clone().leases().renew(&claim, &rules).await.map_err(failed)?;
            }
        }
        Ok(())
    }

    /// The calls that wait for recovery to resume them, each with the recovery that has it.
    pub async fn pending_calls(&self) -> Result<Vec<(RecordKey, Arc<Recovery>)>, String> {
        let mut pending = Vec::new();
        for recovery in self.parts::<Recovery>() {
            for key in self.reserved_keys() {
                let record = recovery.records.get(&key).await.map_err(failed)?;
                if record.is_some_and(|record| {
                    record.is_recovering && !record.is_parked && record.code().is_none()
                }) {
                    pending.push((key, recovery.clone()));
                }
            }
        }
        Ok(pending)
    }

    /// Gives `false`, and compensates none, if one has passed its point of no return, where an operator would be refused too.
    pub async fn compensate_pending_calls(&self) -> Result<bool, String> {
        let (pending, compensate) =
            (self.pending_calls().await?, CallAction::Compensate { status: None, force: false });
        for (key, recovery) in &pending {
            match admin(&recovery.records).check(id_of(key), &compensate).await {
                Err(AdminError::NeedsForce(_)) => return Ok(false),
                result => _ = result.map_err(failed)?,
            }
        }
        for (key, recovery) in &pending {
            admin(&recovery.records).act(id_of(key), &compensate).await.map_err(failed)?;
        }
        Ok(true)
    }

    /// The call that is suspended at a wait, the wait, and whether the call can be cancelled there. Of several it is the newest,
    /// since a call may be waiting for one that it has sent.
    pub async fn first_wait(&self) -> Result<Option<(CallId, CallWait, bool)>, String> {
        for (key, recovery) in self.pending_calls().await?.into_iter().rev() {
            let id = id_of(&key);
            let call = admin(&recovery.records).call(id).await.map_err(failed)?;
            if let Some(wait) = call.wait.filter(|_| call.summary.state == CallState::Waiting) {
                return Ok(Some((id, wait, call.is_cancellable)));
            }
        }
        Ok(None)
    }

    pub async fn cancel(&self, id: CallId) -> Result<(), String> {
        let (_, recovery) = self.pending_call(id).await?;
        admin(&recovery.records).cancel(id).await.map(drop).map_err(failed)
    }

    /// Lets time pass until a call's wait is over or its `cancel_after` ends it. The outbox's delays pass too.
    pub async fn skip_to_end_of_wait(&self, id: CallId) -> Result<(), String> {
        let (key, recovery) = self.pending_call(id).await?;
        let call = admin(&recovery.records).call(id).await.map_err(failed)?;
        let time =
            call.wait.map(|wait| wait.ends_in).into_iter().chain(call.cancels_in).min().unwrap_or_default();
        lock(&self.recorder).log("time passes until the wait is over");
        let database = &recovery.records.database;
        let bring_forward = query! { database.sql,
            "UPDATE {schema}onceward_recovery SET wait_until = wait_until - {time}, cancel_at = cancel_at - {time}, due_at = 1 \
             WHERE record_id = {id} AND tenant = {tenant}",
            id = *key.id(), tenant = key.tenant(), time = time,
        };
        database.execute(Begin::own(Purpose::Write, key.tenant()), bring_forward).await.map_err(failed)?;
        for relay in self.parts::<Relay>() {
            let shorten_delays = query! { database.sql, {
                Postgres | Mysql => "UPDATE {schema}onceward_outbox SET due_at = GREATEST(due_at - {time}, {now}) WHERE due_at > {now} AND attempts = 0",
                Sqlite => "UPDATE onceward_outbox SET due_at = max(due_at - {time}, {now}) WHERE due_at > {now} AND attempts = 0",
            }, time = time };
            relay.tables.write(shorten_delays).await.map_err(failed)?;
        }
        Ok(())
    }

    async fn pending_call(&self, id: CallId) -> Result<(RecordKey, Arc<Recovery>), String> {
        let is_it = |(key, _): &(RecordKey, _)| id_of(key) == id;
        self.pending_calls()
            .await?
            .into_iter()
            .find(is_it)
            .ok_or_else(|| "the call that was waiting has gone".to_owned())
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
            if lines() == before && !self.end_delays().await? {
                return Ok(());
            }
        }
        Err(format!("the outbox or recovery still had work to do after {MAX_ROUNDS} rounds"))
    }

    /// Makes the calls with a delay due, if the test is to deliver them and has not yet. Returns whether there were any.
    async fn end_delays(&self) -> Result<bool, String> {
        let will_end_delays = lock(&self.recorder).will_end_delays;
        if !will_end_delays || self.delayed_calls().await?.is_empty() || self.first_wait().await?.is_some() {
            return Ok(false);
        }
        for relay in self.parts::<Relay>() {
            make_due(&relay, 0).await.map_err(failed)?;
        }
        let mut recorder = lock(&self.recorder);
        recorder.will_end_delays = false;
        recorder.log("the delays in the outbox end");
        Ok(true)
    }

    /// The method or topic of each call in the outbox whose delay has not ended.
    pub async fn delayed_calls(&self) -> Result<Vec<String>, String> {
        let mut delayed = Vec::new();
        for relay in self.parts::<Relay>() {
            for call in relay.tables.list_all(false).await.map_err(failed)?.into_iter().map(QueuedCall) {
                if call.attempts() == 0 && call.due_in() > Some(Duration::ZERO) {
                    delayed.push(call.method().or(call.topic().map(str::to_owned)).unwrap_or_default());
                }
            }
        }
        Ok(delayed)
    }

    /// Fails if a call has been left to an operator, as a parked one is, or one of a version that the service does not run.
    pub async fn check_that_no_call_is_stuck(&self) -> Result<(), String> {
        for records in self.parts::<Pipeline>().iter().filter_map(|pipeline| pipeline.stores.database.clone())
        {
            for key in self.reserved_keys() {
                let Some(record) = records.get(&key).await.map_err(failed)? else { continue };
                let method = short_name(key.method());
                if record.is_parked {
                    let id = id_of(&key);
                    let why = admin(&records).call(id).await.map_err(failed)?.summary.last_error;
                    return Err(format!(
                        "the call of {method} is parked for an operator: {}",
                        why.unwrap_or_default()
                    ));
                } else if record.is_recovering && record.code().is_none() {
                    let version = record.version;
                    return Err(format!(
                        "the call of {method} has version {version} of its handler, which the service does not resume"
                    ));
                }
            }
        }
        Ok(())
    }

    async fn deliver(&self) -> Result<(), String> {
        for relay in self.parts::<Relay>() {
            // A call with a delay has had no attempt, and keeps its delay.
            make_due(&relay, 1).await.map_err(failed)?;
            deliver_due(&relay).await.map_err(failed)?;
        }
        self.wait_until_idle().await;
        Ok(())
    }

    async fn resume(&self) -> Result<(), String> {
        for key in self.reserved_keys() {
            for recovery in self.parts::<Recovery>() {
                hasten(&recovery, &key).await.map_err(failed)?;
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

/// Makes a pending call due, as if its last attempt had ended long ago, or moves its compensation along. No attempt may be running.
/// A call that is due only at the end of its wait stays as it is.
async fn hasten(recovery: &Recovery, key: &RecordKey) -> DbResult<()> {
    let database = &recovery.records.database;
    let end_lease = query! { database.sql,
        "UPDATE {schema}onceward_records SET lease_until = 1 WHERE id = {id} AND tenant = {tenant} AND recovery_id IS NOT NULL",
        id = *key.id(), tenant = key.tenant(),
    };
    let make_due = query! { database.sql,
        "UPDATE {schema}onceward_recovery SET due_at = 1 WHERE record_id = {id} AND tenant = {tenant} AND due_at IS NOT NULL \
         AND (wait_id IS NULL OR due_at NOT IN (wait_until, COALESCE(cancel_at, 0)))",
        id = *key.id(), tenant = key.tenant(),
    };
    for write in [end_lease, make_due] {
        database.execute(Begin::own(Purpose::Write, key.tenant()), write).await?;
    }
    compensation::advance(recovery, key.id(), key.tenant()).await
}

fn id_of(key: &RecordKey) -> CallId {
    CallId::new(key.tenant(), key.method(), key.key())
}

fn admin(records: &Arc<Records>) -> Admin {
    Admin::new(records.clone())
}

fn failed(error: impl Display) -> String {
    format!("the crash test could not use the service's database: {error}")
}
