//! Deleting expired records, and reporting the unfinished calls among them.
//!
//! Most records go in batches. One whose call died or failed is looked at by itself, because only its
//! steps tell whether it is unfinished, and row-level security shows those to their own tenant alone.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Begin, Connection, Database, SqlError,
    begin::Purpose,
    engine::Command,
    query::{Statement, Value},
    statements::SWEEP_BATCH,
};
use crate::{fault::Fault, telemetry};

impl<C: Connection> Database<C> {
    /// Returns how many records it deleted.
    pub(super) async fn sweep_records(&self) -> Result<u64, SqlError> {
        let mut total = 0;
        let mut add = |deleted: usize| {
            telemetry::records_swept(deleted as u64);
            total += deleted as u64;
        };
        loop {
            let (deleted, took) = self.sweep_batch().await?;
            add(deleted);
            if deleted < SWEEP_BATCH {
                break;
            }
            pause_after(took).await;
        }
        while let Some((deleted, took)) = self.sweep_abandoned().await? {
            add(deleted);
            pause_after(took).await;
        }
        Ok(total)
    }

    /// Returns how many records it deleted, and how long it had the database for.
    async fn sweep_batch(&self) -> Result<(usize, Duration), SqlError> {
        let (mut session, mut commands) = self.session(Begin::own(Purpose::Sweep, "")).await?;
        commands.extend([Command::Query(self.statements.sweep.unbound()), Command::Commit]);
        let started = Instant::now();
        Ok((session.exchange(commands).await?.count, started.elapsed()))
    }

    /// Deletes one record whose call died or failed, or finds that it must be kept for longer. Returns
    /// the same as [`sweep_batch`](Self::sweep_batch), or `None` if no such record is due.
    async fn sweep_abandoned(&self) -> Result<Option<(usize, Duration)>, SqlError> {
        use Value::{Int, Text};

        let (mut session, mut commands) = self.session(Begin::own(Purpose::Sweep, "")).await?;
        commands.push(Command::Query(self.statements.lock_abandoned.unbound()));
        let started = Instant::now();
        let Some(row) = session.exchange(commands).await?.row else {
            session.roll_back().await;
            return Ok(None);
        };
        let [
            Some(id),
            Some(Text(tenant)),
            Some(Text(method)),
            Some(Text(key)),
            Some(Int(expires_at)),
            Some(Int(now)),
        ] = &*row
        else {
            return Err(SqlError::new(Fault::Other, "a record has a NULL in a column that allows none"));
        };
        let on_record = |statement: &Arc<Statement>| Command::Query(statement.bind(|_| id.clone()));

        let commands = self.tell_tenant(tenant).into_iter().chain([on_record(&self.statements.count_steps)]);
        let steps = session.exchange(commands.collect()).await?.number();
        let unfinished = steps > 0 || self.hides_steps;
        let keep = unfinished && now < expires_at;
        if unfinished && !keep {
            // Before the delete, so that a crash repeats this line rather than loses it.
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
        let statement = if keep { &self.statements.postpone } else { &self.statements.delete };
        if session.exchange(vec![on_record(statement), Command::Commit]).await?.count == 0 {
            // The same record would be found again for ever.
            return Err(SqlError::new(
                Fault::Other,
                "a trigger or a policy keeps the sweep from changing a record",
            ));
        }
        Ok(Some((usize::from(!keep), started.elapsed())))
    }
}

/// Leaves four fifths of the database's time to calls.
async fn pause_after(took: Duration) {
    sleep((took * 4).min(Duration::from_secs(1))).await;
}
