//! Compensations: adding one in a step, and releasing them one at a time once their call has been given up.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{POLL_EVERY, Recovery, sql};
use crate::base::{DbResult, Error, Result};
use crate::db::lent::{after_commit, is_in_transaction, step_of};
use crate::db::{Begin, Connection, IDLE_LIMIT, OWN_LIMIT, Purpose};
use crate::exec::within;
use crate::format::RecoveryId;
use crate::outbox::Outgoing;
use crate::outbox::sql::{Content, OutboxTables, ScanBudget, send::Delay};
use crate::reserve::machine::Call;
use crate::reserve::{Reservation, sql::Locked};

/// How many calls are taken from the queue at once, and how long other replicas then leave them alone.
const BATCH: usize = 32;
const HOLD: Duration = Duration::from_secs(5);

/// The least time between two looks at the queue, however many calls are being delivered.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// Where the compensations that an attempt's steps add are to go.
pub(crate) enum Compensations {
    /// Nowhere: the method has no `recovery`.
    Refused,
    /// To the outbox, dormant. Each takes the next number, by which they are later sent in reverse.
    Stored { call: RecoveryId, base_order: i64, added: AtomicI64 },
    /// To this function, as their steps commit, since the call has no record.
    Reported(Arc<dyn Fn(Content) + Send + Sync>),
}

impl Compensations {
    /// Those of a later attempt are newer than all of an earlier one's.
    pub fn of(call: &Call) -> Self {
        let base_order = i64::from(call.attempts) << 31;
        call.recovery.map_or(Self::Refused, |recovery| Self::Stored {
            call: recovery.id,
            base_order,
            added: 0.into(),
        })
    }

    /// For a call with no record, which under recovery is a dry run.
    pub fn unstored(has_recovery: bool) -> Self {
        if has_recovery { Self::Reported(Arc::new(drop)) } else { Self::Refused }
    }

    pub fn has_added(&self) -> bool {
        matches!(self, Self::Stored { added, .. } if added.load(SeqCst) > 0)
    }

    pub fn call(&self) -> Option<RecoveryId> {
        if let Self::Stored { call, .. } = self { Some(*call) } else { None }
    }
}

impl<C: Connection> Reservation<C> {
    /// Writes the call that undoes this step, on the step's `tx`. It lies dormant, and is sent through the outbox
    /// only if the handler returns [`Error::compensate`], or an operator compensates the call.
    ///
    /// To undo a remote call that the handler makes itself, add the compensation in a step before making it. It may
    /// then arrive before that call or without it, so its receiver must succeed, and refuse the call later.
    ///
    /// ```
    /// # use onceward::{Connection, Outgoing, Reservation, Result};
    /// # async fn hold<C: Connection>(reservation: &Reservation<C>) -> Result<()> {
    /// # async fn take_from_stock<C>(_: &mut C) -> Result<u64> { Ok(7) }
    /// reservation.step("hold stock", async |tx| {
    ///     let hold = take_from_stock(tx).await?;
    ///     reservation.add_compensation(tx, Outgoing::message("release", hold.to_string())).await
    /// }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Outside a step of a method with `recovery`; if `call` has a delay or an order key; and for whatever
    /// [`Outbox::send`](crate::Outbox::send) would refuse.
    pub async fn add_compensation(&self, tx: &mut C, call: Outgoing) -> Result<()> {
        let tables = OutboxTables(self.steps.database()?.clone());
        let mut content = call.into_compensation(&tables)?;
        match &self.steps.compensations {
            Compensations::Stored { call, base_order, added } if step_of() == Some(*call) => {
                content.undo_order = base_order + added.fetch_add(1, SeqCst) + 1;
                tables.insert(tx, &content, Delay::default()).await.map_err(Error::of_database)
            }
            Compensations::Reported(report) if is_in_transaction() => {
                let report = report.clone();
                after_commit(move || report(Content { undo_order: 1, ..content }));
                Ok(())
            }
            Compensations::Refused => {
                Err(Error::internal("`add_compensation` needs a method with the option `recovery`"))
            }
            _ => Err(Error::internal("`add_compensation` must be called in a step, with that step's `tx`")),
        }
    }
}

/// The task that moves on each call whose compensations are not all delivered, once the outbox has delivered what it waits for.
///
/// It looks when this process has delivered such a call, and otherwise once a second while any call is being compensated.
pub(super) async fn keep_advancing(recovery: Arc<Recovery>) {
    let mut budget = ScanBudget::new(Instant::now());
    loop {
        let (started, only_recent) = (Instant::now(), !budget.allows(Instant::now()));
        let ready = sql::find_ready(&recovery.records.database, only_recent, BATCH).await;
        let (took, is_full) = (started.elapsed(), ready.as_ref().is_ok_and(|ready| ready.len() == BATCH));
        if !only_recent && !is_full {
            budget.spend(took, Instant::now());
        }
        match async { advance_all(&recovery, ready?).await }.await {
            Ok(()) if is_full => continue,
            Ok(()) => sleep(SHORTEST_PAUSE.max(took * 2).min(POLL_EVERY)).await,
            Err(error) => {
                recovery.database_failed(&error);
                sleep(POLL_EVERY).await;
            }
        }
        tokio::select! {
            () = recovery.relay.step_call_delivered.notified() => {}
            () = async { sleep(POLL_EVERY.saturating_sub(started.elapsed())).await; recovery.wakeups.compensations.wait().await } => {}
        }
    }
}

async fn advance_all(recovery: &Recovery, ready: Vec<sql::Ready>) -> DbResult<()> {
    if ready.is_empty() {
        return Ok(());
    }
    let taken = sql::take_ready(&recovery.records.database, ready, HOLD).await?;
    if taken.is_empty() {
        // Someone else has them locked.
        sleep(SHORTEST_PAUSE).await;
    }
    let results = join_all(taken.iter().map(|due| advance(recovery, &due.record_id, &due.tenant))).await;
    results.into_iter().filter_map(Result::err).for_each(|error| recovery.database_failed(&error));
    Ok(())
}

pub(crate) async fn advance(recovery: &Recovery, record_id: &[u8; 32], tenant: &str) -> DbResult<()> {
    // One call whose record someone has locked must not hold up the others of its batch for long.
    let begin = Begin {
        tenant: tenant.into(),
        lock_limit: Some(POLL_EVERY),
        ..Begin::background(Purpose::Write, "compensation")
    }
    .idle_at_most(IDLE_LIMIT);
    within(OWN_LIMIT, async {
        let Some(locked) = Locked::new(&recovery.records.database, begin, record_id).await? else {
            return Ok(());
        };
        locked.advance_and_commit(Some(&recovery.relay)).await.map(drop)
    })
    .await
}
