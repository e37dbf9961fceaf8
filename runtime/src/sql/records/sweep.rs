//! Deleting expired records, and reporting the unfinished calls among them.
//!
//! Most records go in batches. One whose call died or failed is looked at by itself, because only its
//! steps tell whether it is unfinished, and row-level security shows those to their own tenant alone.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::statements::SWEEP_BATCH;
use crate::base::{DbError, DbErrorKind, DbResult, telemetry};
use crate::sql::{Begin, Connection, Purpose, SqlStore, Statement, Value};
use crate::store::Claim;

impl<C: Connection> SqlStore<C> {
    /// Returns how many records it deleted.
    pub(super) async fn sweep_records(&self) -> DbResult<u64> {
        let mut total = 0;
        let mut add = |deleted: usize| {
            telemetry::records_swept(deleted as u64);
            total += deleted as u64;
        };
        let mut from = i64::MIN;
        loop {
            let pass = self.database.limited(self.sweep_batch(from)).await?;
            add(pass.deleted);
            if pass.deleted < SWEEP_BATCH {
                break;
            }
            from = pass.pause().await;
        }
        from = i64::MIN;
        while let Some(pass) = self.database.limited(self.sweep_abandoned(from)).await? {
            add(pass.deleted);
            from = pass.pause().await;
        }
        Ok(total)
    }

    /// Reports the expired record of `claim`'s key if it has steps. A retry is about to delete it in the sweep's place.
    pub(super) async fn report_if_unfinished(&self, claim: &Claim) -> DbResult<()> {
        let (key, count) = (claim.key(), self.statements.count_steps.of(claim, &[]));
        let steps = self.database.run(Begin::own(Purpose::Read, key.tenant()), count).await?.number();
        if steps > 0 {
            report_unfinished(key.method(), key.tenant(), &key.key().escape_ascii().to_string(), steps);
        }
        Ok(())
    }

    async fn sweep_batch(&self, from: i64) -> DbResult<Pass> {
        let mut session = self.database.session(Begin::own(Purpose::Sweep, "")).await?;
        let [sweep, next_due] =
            [&self.statements.sweep, &self.statements.next_due].map(|it| it.bind(|_| Value::Int(from)));
        let started = Instant::now();
        let output = session.queue(sweep).queue(next_due).commit().await?;
        let next = if output.rows.is_empty() { i64::MAX } else { output.number() };
        Ok(Pass { deleted: output.count, took: started.elapsed(), next })
    }

    /// Deletes one record whose call died or failed, or finds that it must be kept for longer. Returns
    /// `None` if no such record is due.
    async fn sweep_abandoned(&self, from: i64) -> DbResult<Option<Pass>> {
        use Value::{Int, Text};

        let mut session = self.database.session(Begin::own(Purpose::Sweep, "")).await?;
        let started = Instant::now();
        let Some(row) =
            session.queue(self.statements.lock_abandoned.bind(|_| Int(from))).flush().await?.into_row()
        else {
            session.roll_back_or_close().await;
            return Ok(None);
        };
        let row: Vec<Value> = row.into_iter().flatten().collect();
        let [id, Text(tenant), Text(method), Text(key), Int(sweep_at), Int(expires_at), Int(now)] = &*row
        else {
            return Err(DbError::new(DbErrorKind::Other, "a record has a NULL in a column that allows none"));
        };
        let on_record = |statement: &Arc<Statement>| statement.bind(|_| id.clone());

        let steps =
            session.set_tenant(tenant).queue(on_record(&self.statements.count_steps)).flush().await?.number();
        let unfinished = steps > 0 || self.hides_steps;
        let keep = unfinished && now < expires_at;
        if unfinished && !keep {
            // Before the delete, so that a crash repeats this line rather than loses it.
            report_unfinished(method, tenant, key, steps);
        }
        let statement = if keep { &self.statements.postpone } else { &self.statements.delete };
        if session.queue(on_record(statement)).commit().await?.count == 0 {
            // The same record would be found again for ever.
            let why = "a trigger or a policy keeps the sweep from changing a record";
            return Err(DbError::new(DbErrorKind::Other, why));
        }
        Ok(Some(Pass { deleted: usize::from(!keep), took: started.elapsed(), next: *sweep_at }))
    }
}

fn report_unfinished(method: &str, tenant: &str, key: &str, steps: i64) {
    tracing::warn!(
        method,
        tenant,
        key,
        steps,
        "deleting the record of an unfinished call: nothing has completed or undone its steps, and a retry \
         would now run them again"
    );
    telemetry::unfinished_swept(method);
}

/// One transaction of the sweep.
struct Pass {
    deleted: usize,
    /// How long it had the database for.
    took: Duration,
    /// The `sweep_at` at which the next one starts.
    next: i64,
}

impl Pass {
    /// Leaves four fifths of the database's time to calls, and then says where to go on.
    async fn pause(self) -> i64 {
        sleep((self.took * 4).min(Duration::from_secs(1))).await;
        self.next
    }
}
