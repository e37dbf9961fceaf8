//! A transaction that is lent to a handler or a step, and committed only if it comes back intact.
//!
//! A handler can break it and still return `Ok`: swallow a failed statement, send its own ROLLBACK,
//! or drop a nested transaction halfway. A bare COMMIT would report success after each of those.
//! So something that the break destroys is checked just before COMMIT: the claim, or a savepoint.

use std::cell::{Cell, RefCell};
use std::{pin::pin, sync::Arc};

use super::dialect::required_write::ScriptedWrite;
use super::own_role::{OwnRole, Switch};
use super::{Begin, Command, Connection, Database, Depth, Query, Session};
use crate::base::{Commit, DbError, DbErrorKind, DbResult, Error, Result, SendFnOnce, send_fn};
use crate::exec::safe_drop;

/// Marks where the handler's own work begins.
pub(super) const SAVEPOINT: Command = Command::script("SAVEPOINT onceward");
const RELEASE_SAVEPOINT: Command = Command::script("RELEASE SAVEPOINT onceward");
const BACK_TO_SAVEPOINT: Command = Command::script("ROLLBACK TO SAVEPOINT onceward");

type Hook = Box<dyn FnOnce() + Send>;

/// The id of a call's row in recovery's table.
pub(crate) type RecoveryId = [u8; 16];

tokio::task_local! {
    /// Is set while a user's code has a transaction.
    static LENT: Lent;
}

struct Lent {
    /// The address of the connection, to tell it from others that the same code may use.
    connection: usize,
    after_commit: RefCell<Vec<Hook>>,
    step_of: Option<RecoveryId>,
    is_spoiled: Cell<bool>,
}

impl Lent {
    fn new(connection: usize, step_of: Option<RecoveryId>) -> Self {
        Self { connection, after_commit: RefCell::default(), step_of, is_spoiled: Cell::new(false) }
    }
}

fn address<T>(connection: &T) -> usize {
    std::ptr::from_ref(connection).addr()
}

/// Whether `connection` is the very one that we have lent to this code.
pub(super) fn is_lent<T>(connection: &T) -> bool {
    LENT.try_with(|lent| lent.connection == address(connection)).unwrap_or(false)
}

/// Keeps the enclosing transaction from committing, if it is one that we have lent.
pub(super) fn spoil_lent() {
    _ = LENT.try_with(|lent| lent.is_spoiled.set(true));
}

/// Whether this code runs inside a transaction that we have lent.
pub(crate) fn is_in_transaction() -> bool {
    LENT.try_with(|_| ()).is_ok()
}

/// Calls `hook` if the enclosing transaction is one that we have lent, and it commits.
pub(crate) fn after_commit(hook: impl FnOnce() + Send + 'static) {
    _ = LENT.try_with(|lent| lent.after_commit.borrow_mut().push(Box::new(hook)));
}

/// The recovering call in whose step this code runs, if any.
pub(crate) fn step_of() -> Option<RecoveryId> {
    LENT.try_with(|lent| lent.step_of).ok().flatten()
}

/// Wraps `work` so that, on another thread, it is in the transaction that this code is in. It is given the connection
/// that is within `wrapper`. What it returns there must be unwrapped back here.
#[cfg(feature = "_blocking")]
pub(super) fn carry_over<W, A, T, F>(
    wrapper: &W,
    work: F,
) -> impl FnOnce(&mut A) -> CarriedBack<T> + use<W, A, T, F>
where
    F: FnOnce(&mut A) -> T,
{
    let (step_of, is_lent) = (LENT.try_with(|lent| lent.step_of), is_lent(wrapper));
    move |connection| {
        let Ok(step_of) = step_of else { return CarriedBack(work(connection), Vec::new()) };
        let lent = Lent::new(if is_lent { address(&*connection) } else { 0 }, step_of);
        LENT.sync_scope(lent, || CarriedBack(work(connection), LENT.with(|it| it.after_commit.take())))
    }
}

#[cfg(feature = "_blocking")]
pub(super) struct CarriedBack<T>(T, Vec<Hook>);

#[cfg(feature = "_blocking")]
impl<T> CarriedBack<T> {
    pub fn unwrap(self) -> T {
        self.1.into_iter().for_each(after_commit);
        self.0
    }
}

/// Dropping it rolls it back.
pub(crate) struct Transaction<C: Connection> {
    session: Session<C>,
    /// Whether a claim's completion is queued, which shows that it is intact as the savepoint otherwise does.
    has_completion: bool,
    after_commit: Vec<Hook>,
    /// Set if it is a step of a recovering call, so that what it sends is linked to that call.
    pub step_of: Option<RecoveryId>,
}

impl<C: Connection> Transaction<C> {
    /// Begins a transaction that claims no key.
    pub async fn begin(database: &Arc<Database<C>>, begin: Begin) -> DbResult<Self> {
        let mut session = database.session(begin).await?;
        session.queue(SAVEPOINT).flush().await?;
        Ok(Self::new(session))
    }

    /// The same, for a transaction that may end in [`commit_with`](Self::commit_with).
    pub async fn begin_step(database: &Arc<Database<C>>, begin: Begin) -> DbResult<Self> {
        let mut session = database.session(begin).await?;
        session.queue(SAVEPOINT);
        // A pipeline keeps its order only behind a query that the connection has prepared.
        if let Some(sql) = C::DIALECT.required_write.as_ref().filter(|_| database.capabilities.pipelines) {
            session.queue(sql.set_payload(&[]));
        }
        session.flush().await?;
        Ok(Self::new(session))
    }

    pub(super) fn new(session: Session<C>) -> Self {
        Self { session, has_completion: false, after_commit: Vec::new(), step_of: None }
    }

    /// Runs a user's `work` on the connection. It fails too if it ends at another depth than it began.
    pub async fn lend<T>(&mut self, work: impl for<'a> SendFnOnce<&'a mut C, Result<T>>) -> Result<T> {
        let (connection, token) = self.session.lend();
        let lent = Lent::new(address(&*connection), self.step_of);
        let working = async {
            let work = send_fn::call(work, connection);
            let result = if C::DIALECT.is_remote { work.await } else { safe_drop::scoped(work).await };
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

    /// Undoes the handler's writes, and keeps what came before the savepoint.
    pub async fn undo_work(&mut self) -> DbResult<()> {
        self.session.queue(BACK_TO_SAVEPOINT).flush().await.map(drop)
    }

    /// Has COMMIT depend on `completion` finding the claim that this transaction wrote for `tenant` before it was lent.
    pub(super) fn queue_completion(&mut self, completion: Query, tenant: &str) {
        let database = self.session.database();
        let switch =
            database.own_role.as_ref().filter(|role| role.is_at_risk()).map(|role| role.switch(Some(tenant)));
        // A prepared statement is planned only once, so a script is for where that would take more round trips.
        let fails_by_itself = C::DIALECT.complete_claim.is_some();
        let needs_script = !fails_by_itself || switch.is_some() && !database.capabilities.pipelines;
        let write = match needs_script.then(|| self.as_script(&completion, fails_by_itself)).flatten() {
            Some(ScriptedWrite { payload, script }) => {
                self.session.queue(payload);
                script
            }
            None => Command::MustMatch(completion),
        };
        self.queue_write(write, switch);
        self.has_completion = true;
    }

    pub async fn commit(mut self) -> DbResult<()> {
        if !self.has_completion {
            self.session.queue(RELEASE_SAVEPOINT);
        }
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

    /// Checks the savepoint, runs `write` for `tenant` and commits. It fails with `NoRow` if `write` matches none.
    pub(super) async fn commit_with(mut self, write: Query, tenant: &str) -> DbResult<()> {
        let switch = self.session.database().own_role.as_ref().map(|role| role.switch(Some(tenant)));
        if let Some(ScriptedWrite { payload, script }) = self.as_script(&write, false) {
            self.session.queue(payload).queue(RELEASE_SAVEPOINT);
            self.queue_write(script, switch);
            return self.send_commit().await;
        }
        // Each waits for the one before. If the transaction had ended, `write` would commit without the handler's writes.
        let (enter, leave) = switch.map(|Switch { enter, leave }| (enter, leave)).unzip();
        self.session.queue(RELEASE_SAVEPOINT).queue_all(enter).flush().await?;
        self.session.queue(Command::MustMatch(write)).flush().await?;
        self.session.queue_all(leave);
        self.send_commit().await
    }

    /// `write` as a script that fails unless it matches a row, if the engine has such scripts and it is small enough.
    fn as_script(&self, write: &Query, fails_by_itself: bool) -> Option<ScriptedWrite> {
        C::DIALECT.required_write.as_ref()?.script(
            write,
            fails_by_itself,
            &self.session.database().capabilities,
        )
    }

    fn queue_write(&mut self, write: Command, switch: Option<Switch>) {
        match switch {
            Some(Switch { enter, leave }) => self.session.queue_all([enter, write, leave]),
            None => self.session.queue(write),
        };
    }

    async fn send_commit(mut self) -> DbResult<()> {
        self.session.commit().await?;
        self.after_commit.into_iter().for_each(|hook| hook());
        Ok(())
    }

    pub async fn roll_back(self) {
        self.session.roll_back_or_close().await;
    }
}
