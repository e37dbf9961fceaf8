//! Reservations in the application's database.
//!
//! An attempt knows its call without reading it, for as long as it is the owner. So a call's usual life is two round trips: one
//! reserves the key, and one stores the ending if the owner has not changed. Every other change is made to a [`Locked`] call.

#[cfg(feature = "admin")]
mod history;
mod locked;
pub(super) mod statements;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

pub(crate) use self::locked::Locked;
use super::LeaseStore;
use super::machine::{Call, Claimant, End, Ending, Event, Rules, Verdict, Written};
use crate::base::DbResult;
use crate::db::{Begin, Purpose, retry_conflicts};
#[cfg(feature = "admin")]
use crate::dedup::sql::annotations::labels;
use crate::dedup::sql::statements::{self as records, NewRecord};
use crate::dedup::{Attempt, Records};
use crate::exec::Stage;
use crate::format::{RecordState, Time};
use crate::store::{Claim, Claimed, Owner, StoreError};

pub(crate) struct SqlLeases {
    pub records: Arc<Records>,
    /// Present for an attempt at a method with `recovery`.
    #[cfg(feature = "recovery")]
    pub recovery: Option<super::recovery::sql::Recovering>,
}

/// A frozen process must not keep its locks for much longer than its lease.
fn within_lease(begin: Begin, claim: &Claim) -> Begin {
    begin.idle_at_most(claim.lease().max(Duration::from_secs(1)))
}

fn lease_update(claim: &Claim) -> Begin {
    within_lease(Begin::own(Purpose::LeaseUpdate, claim.key().tenant()), claim)
}

impl SqlLeases {
    pub fn new(records: Arc<Records>) -> Self {
        Self {
            records,
            #[cfg(feature = "recovery")]
            recovery: None,
        }
    }

    /// Asks for a call that has a record. `None` if the claimant does not get it.
    pub async fn take_over(
        &self,
        attempt: &Attempt,
        claim: &Claim,
        rules: &Rules,
        by: Claimant,
    ) -> DbResult<Option<Call>> {
        // A reservation waits for a connection for at most a quarter of the time, since each step queues for one too.
        let (database, begin) = (&self.records.database, &within_lease(attempt.begin_own(4), claim));
        retry_conflicts(|| async move {
            let Some(mut locked) = Locked::with_all_steps(database, begin.clone(), claim.key().id()).await?
            else {
                return Ok(None);
            };
            // Only a record of format 1 has no TTL. Nothing says whether its attempts have sent a key, so they may have.
            if locked.call.ttl.is_zero() && !locked.call.has_sent_key {
                locked.call.has_sent_key = true;
                locked.call.retry_until = Some(locked.call.created_at + rules.retry_for);
            }
            let verdict = locked.apply(Event::Claim { owner: claim.owner(), by, rules: *rules });
            // A claim that has parked the call goes on to try an insert, and must not take the record for its own there.
            if verdict != Verdict::Done && locked.call.owner == claim.owner() {
                locked.call.owner = Owner::random();
            }
            #[cfg(feature = "recovery")]
            self.recovery.iter().for_each(|recovery| recovery.after_claim(&mut locked, claim));
            attempt.progress.enter(Stage::Running);
            Ok(Some(locked.commit().await?).filter(|_| verdict == Verdict::Done))
        })
        .await
    }

    async fn insert(&self, attempt: &Attempt, claim: &Claim, rules: &Rules) -> DbResult<Claimed<Call>> {
        let (database, begin) = (&self.records.database, &within_lease(attempt.begin_own(4), claim));
        let try_claim = || async move {
            attempt.progress.enter(Stage::Cancellable);
            let mut session = database.session(begin.clone()).await?;
            attempt.progress.enter(Stage::Running);
            #[cfg_attr(not(feature = "recovery"), expect(unused_mut))]
            let mut call = Call::first(claim.owner(), rules, Time(0));
            #[cfg(feature = "recovery")]
            let request = self.recovery.as_ref().map(|it| it.adopt_first(database, claim, rules, &mut call));
            let record = NewRecord {
                keep_for: rules.retention,
                recovery_id: call.recovery_id(),
                version: call.version,
                retry_for: Some(rules.retry_for),
                ..NewRecord::new(RecordState::Reserved, claim)
            };
            session.queue(records::insert(database, claim, &record));
            #[cfg(feature = "recovery")]
            session.queue_all(request.into_iter().flatten().map(Into::into));
            #[cfg(feature = "admin")]
            session.queue_all(
                attempt.labels.iter().map(|label| labels::insert_if_won(database, claim, label).into()),
            );
            if session.commit().await?.count > 0 {
                return Ok(Claimed::Won(call));
            }
            attempt.progress.enter(Stage::Cancellable);
            self.records.read_winner(session.begin(begin.clone()), claim).await.map(Claimed::Lost)
        };
        self.records.claim_until_decided(claim, begin, try_claim).await
    }

    async fn write_end(&self, claim: &Claim, mut call: Call, end: End) -> DbResult<Written> {
        let (database, key) = (&self.records.database, claim.key());
        // What a reply does depends on nothing that is stored. Nor does any ending of a first attempt without recovery.
        let needs_lock =
            !matches!(end.ending, Ending::Reply(_)) && (call.attempts > 1 || end.rules.has_recovery());
        #[cfg(feature = "recovery")]
        if let (Ending::Waiting { due_in }, Some(recovery)) = (&end.ending, &self.recovery) {
            recovery.wakeups.wake(key.method(), *due_in);
            return Ok(Written::Stored(RecordState::Waiting));
        }
        // The statement that completes a call keeps it for one TTL, and an operation or a call that has waited is kept for longer.
        #[cfg(feature = "recovery")]
        let needs_lock = needs_lock || call.recovery.is_some_and(|recovery| recovery.outlives_its_caller());
        if needs_lock {
            let Some(mut locked) = Locked::new(database, lease_update(claim), key.id()).await? else {
                return Ok(Written::NotOwner);
            };
            #[cfg(feature = "recovery")]
            if let Some(recovery) = &self.recovery {
                return recovery.end(locked, end).await;
            }
            let verdict = locked.apply(Event::End(end));
            return Ok(Written::of(verdict, &locked.commit().await?));
        }
        #[cfg(feature = "recovery")]
        let recovery_id = call.recovery_id();
        #[cfg(feature = "recovery")]
        let may_have_compensations = call.last_step.is_some() || end.effects.has_added_compensation;
        #[cfg(feature = "admin")]
        let before = call.clone();
        let verdict = call.apply(Event::End(end), Time(0));
        let write = match &call.outcome {
            _ if verdict == Verdict::Delete => records::delete_own(&database.sql, claim),
            Some(outcome) if call.state == RecordState::Completed => {
                records::complete(database, claim, RecordState::Reserved, outcome)
            }
            _ => statements::save(database, key.id(), key.tenant(), None, &call),
        };
        let begin = lease_update(claim);
        // A compensation that the tenant's own policy hid would be left behind.
        #[cfg(feature = "recovery")]
        let begin = Begin { sees_outbox: recovery_id.is_some(), ..begin };
        let mut session = database.session(begin).await?;
        #[cfg(feature = "admin")]
        session.queue_all(history::of_ending(database, claim, &before, &call, verdict));
        #[cfg(feature = "recovery")]
        if let Some(id) = recovery_id {
            return super::recovery::sql::complete(session, claim, id, write, may_have_compensations).await;
        }
        let is_ours = session.queue(write).commit().await?.count == 1;
        Ok(if is_ours { Written::of(verdict, &call) } else { Written::NotOwner })
    }
}

#[async_trait]
impl LeaseStore for SqlLeases {
    async fn reserve(
        &self,
        attempt: &Attempt,
        claim: &Claim,
        rules: &Rules,
        replacing: Option<Owner>,
    ) -> DbResult<Claimed<Call>> {
        if let Some(replacing) = replacing
            && let Some(call) = self.take_over(attempt, claim, rules, Claimant::Caller { replacing }).await?
        {
            return Ok(Claimed::Won(call));
        }
        // After a takeover that has missed, this finds the record as it now is.
        self.insert(attempt, claim, rules).await
    }

    async fn renew(&self, claim: &Claim, rules: &Rules) -> Result<bool, StoreError> {
        let renew = statements::renew(&self.records.database.sql, claim, rules);
        Ok(self.records.database.execute(lease_update(claim), renew).await? == 1)
    }

    async fn end(&self, claim: &Claim, call: Call, mut end: End) -> Result<Written, StoreError> {
        let has_outcome = end.ending.outcome().is_some();
        self.write_end(claim, call, end).await.map_err(if has_outcome {
            StoreError::of_outcome
        } else {
            StoreError::from
        })
    }

    fn max_outcome_bytes(&self) -> usize {
        self.records.database.max_payload_bytes()
    }
}
