//! A transaction that is lent to a handler or a step, and committed only if it comes back intact.
//!
//! A handler can break it and still return `Ok`: swallow a failed statement, send its own ROLLBACK,
//! or drop a nested transaction halfway. A bare COMMIT would report success after each of those.
//! So something that the break destroys is checked just before COMMIT: the claim, a savepoint or a cursor.
//!
//! What it writes after a rollback must not commit alone. Each dialect sees to that: PostgreSQL with a fence, SQLite with a commit
//! hook, and MySQL with `autocommit` off.

use std::{any::Any, pin::pin, sync::Arc};

use super::dialect::required_write::{self, ScriptedWrite};
use super::lent::{Hook, LENT, Lent, address};
use super::own_role::OwnRole;
use super::{Begin, Command, Connection, Database, Depth, Engine, Query, Session};
use crate::base::{Commit, DbError, DbErrorKind, DbResult, Error, Result, SendFnOnce, send_fn};
use crate::format::RecoveryId;

/// Marks where the handler's own work begins.
pub(crate) const SAVEPOINT: Command = Command::script("SAVEPOINT onceward");
const RELEASE_SAVEPOINT: Command = Command::script("RELEASE SAVEPOINT onceward");
const BACK_TO_SAVEPOINT: Command = Command::script("ROLLBACK TO SAVEPOINT onceward");

/// A step has no claim in its transaction, so after a COMMIT of its own a retry would repeat its writes. PostgreSQL runs this
/// cursor's query at COMMIT, which then fails, unless we have closed the cursor. A rollback destroys it, as it would a savepoint.
#[cfg(feature = "steps")]
const FORBID_COMMIT: (Command, Command) = (
    Command::script(
        "DECLARE onceward CURSOR WITH HOLD FOR SELECT concat('a step must not commit by itself')::int",
    ),
    Command::script("CLOSE onceward"),
);

/// These go around a step's write. PostgreSQL keeps the plan by which it checks the foreign key, and one that was made while the
/// table was tiny would scan it once it is large. The handler's deferred triggers are planned as usual.
#[cfg(feature = "steps")]
const NO_SCANS: (Command, Command) =
    (Command::script("SET LOCAL enable_seqscan=off"), Command::script("SET LOCAL enable_seqscan TO DEFAULT"));

/// Dropping it rolls it back.
pub(crate) struct Transaction {
    session: Session,
    /// Goes before COMMIT, and fails unless the transaction is intact. A claim's completion does that in its place.
    check: Option<Command>,
    after_commit: Vec<Hook>,
    /// Set if it is a step of a recovering call, so that what it sends is linked to that call.
    pub step_of: Option<RecoveryId>,
}

impl Transaction {
    /// Begins a transaction that claims no key.
    pub async fn begin(database: &Arc<Database>, begin: Begin) -> DbResult<Self> {
        let mut session = database.session(begin).await?;
        session.queue(SAVEPOINT).flush().await?;
        Ok(Self::new(session))
    }

    /// The same, for a transaction that may end in [`commit_with`](Self::commit_with), of a write that may have a payload.
    #[cfg(feature = "steps")]
    pub async fn begin_step(database: &Arc<Database>, begin: Begin, has_payload: bool) -> DbResult<Self> {
        let is_postgres = database.sql.engine == Engine::Postgres;
        let (mark, check) = if is_postgres { FORBID_COMMIT } else { (SAVEPOINT, RELEASE_SAVEPOINT) };
        // A pipeline keeps its order only behind a query that the connection has prepared.
        let prepare = (has_payload && database.capabilities.pipelines)
            .then(|| required_write::set_payload(&database.sql, &[]).into());
        let mut session = database.session(begin).await?;
        session.queue(mark).queue_all(prepare).flush().await?;
        Ok(Self { check: Some(check), ..Self::new(session) })
    }

    pub fn new(session: Session) -> Self {
        Self { session, check: Some(RELEASE_SAVEPOINT), after_commit: Vec::new(), step_of: None }
    }

    /// Runs a user's `work` on the connection. It fails too if it ends at another depth than it began.
    pub async fn lend<C: Connection, T>(
        &mut self,
        work: impl for<'a> SendFnOnce<&'a mut C, Result<T>>,
    ) -> Result<T> {
        #[cfg(feature = "admin")]
        let database = self.session.database().clone();
        let (connection, token) = self.session.lend();
        let connection: &mut C =
            (connection as &mut dyn Any).downcast_mut().expect("handlers name the pool's type");
        let lent = Lent { connection: address(&*connection), step_of: self.step_of, ..Lent::default() };
        #[cfg(feature = "admin")]
        let lent = Lent { database: Some(database), ..lent };
        let working = async {
            let work = send_fn::call(work, connection);
            #[cfg(feature = "sqlite-system")]
            let work = async {
                if C::ENGINE.is_remote() { work.await } else { crate::exec::safe_drop::scoped(work).await }
            };
            let result = work.await;
            LENT.with(|lent| (result, lent.after_commit.take(), lent.is_spoiled.get()))
        };
        let (mut result, is_spoiled);
        (result, self.after_commit, is_spoiled) = token.cancel_on_drop(pin!(LENT.scope(lent, working))).await;
        if result.is_ok() && (is_spoiled || self.session.connection().depth() != Depth::Open) {
            let why = "the handler ended its transaction, left a nested one open, or dropped a send halfway";
            result = Err(Error::database(DbErrorKind::Broken, why));
        }
        if let Err(error) = &result {
            self.session.borrower_failed(error).await;
        }
        result
    }

    /// Runs writes of ours while the handler has done nothing, or all that it did is undone.
    #[cfg(feature = "admin")]
    pub async fn write(&mut self, writes: Vec<Query>) -> DbResult<()> {
        if !writes.is_empty() {
            self.session.queue_all(writes.into_iter().map(Command::from)).flush().await?;
        }
        Ok(())
    }

    /// Undoes the handler's writes, and keeps what came before the savepoint.
    pub async fn undo_work(&mut self) -> DbResult<()> {
        self.session.queue(BACK_TO_SAVEPOINT).flush().await.map(drop)
    }

    /// Has COMMIT depend on `completion` finding the claim that this transaction wrote for `tenant` before it was lent.
    ///
    /// On PostgreSQL the completion must fail by itself if it misses, since COMMIT is on its way by then.
    pub fn queue_completion(&mut self, completion: Query, tenant: &str) {
        let database = self.session.database().clone();
        let switch =
            database.own_role.as_ref().filter(|role| role.is_at_risk()).map(|role| role.switch(Some(tenant)));
        // A prepared statement is planned only once, so a script is for where that would take more round trips.
        let needs_script =
            database.sql.engine == Engine::Mysql || switch.is_some() && !database.capabilities.pipelines;
        let (payload, write) =
            match needs_script.then(|| required_write::script(&database, &completion)).flatten() {
                Some(ScriptedWrite { payload, script }) => (payload, script),
                None => (None, Command::MustMatch(completion.statement)),
            };
        let (enter, leave) = switch.unzip();
        self.session.queue_all(payload).queue_all(enter).queue(write).queue_all(leave);
        self.check = None;
    }

    pub async fn commit(mut self) -> DbResult<()> {
        self.session.queue_all(self.check.take());
        let database = self.session.database().clone();
        self.send_commit().await.map_err(|error| match (error.kind, error.commit) {
            (DbErrorKind::NoRow | DbErrorKind::Data, Commit::NotReached) => {
                DbError::new(DbErrorKind::Broken, format!("the claim went with its transaction: {error}"))
            }
            (DbErrorKind::Denied, _) => {
                database.own_role.iter().for_each(OwnRole::note_risk);
                error
            }
            _ => error,
        })
    }

    /// Checks the transaction, runs `write` for `tenant` and commits. It fails with `NoRow` if `write` matches no row. On
    /// PostgreSQL it is `guard`, which goes first and has no payload, that must raise that error.
    #[cfg(feature = "steps")]
    pub async fn commit_with(mut self, guard: Option<Query>, write: Query, tenant: &str) -> DbResult<()> {
        let database = self.session.database().clone();
        let (engine, is_distributed) = (database.sql.engine, database.sql.is_distributed());
        let (enter, leave) = database.own_role.as_ref().map(|role| role.switch(Some(tenant))).unzip();
        let guard = guard.map(|guard| {
            if is_distributed {
                guard.into()
            } else {
                Command::Script(required_write::inline(engine, &guard).0.into())
            }
        });
        let (no_scans, allow_scans) =
            (engine == Engine::Postgres && !is_distributed).then_some(NO_SCANS).unzip();
        let before = [self.check.take(), enter, guard, no_scans].into_iter().flatten();
        if let Some(ScriptedWrite { payload, script }) = required_write::script(&database, &write) {
            self.session.queue_all(payload).queue_all(before).queue(script);
        } else {
            // Each waits for the one before. If the transaction had ended, `write` would commit without the handler's writes.
            self.session.queue_all(before).flush().await?;
            self.session.queue(write.must_match()).flush().await?;
        }
        self.session.queue_all(allow_scans).queue_all(leave);
        self.send_commit().await
    }

    async fn send_commit(mut self) -> DbResult<()> {
        let guard = self.session.database().layout_guard();
        self.session.queue_all(guard).commit().await?;
        self.after_commit.into_iter().for_each(|hook| hook());
        Ok(())
    }

    pub async fn roll_back(self) {
        self.session.roll_back_or_close().await;
    }
}
