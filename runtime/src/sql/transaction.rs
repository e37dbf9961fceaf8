//! A transaction that is lent to a handler or a step, and committed only if it comes back intact.
//!
//! A handler can break it and still return `Ok`: swallow a failed statement, send its own ROLLBACK,
//! or drop a nested transaction halfway. A bare COMMIT would report success after each of those.
//! So something that the break destroys is checked just before COMMIT: the claim, or a savepoint.

use std::{cell::RefCell, sync::Arc};

use super::{Begin, Command, Connection, Database, Depth, Query, Session};
use crate::base::{Commit, DbErrorKind, DbResult, Error, Result, SendFnOnce, send_fn};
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
    after_commit: RefCell<Vec<Hook>>,
    step_of: Option<RecoveryId>,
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

/// Wraps `work` so that, on another thread, it is in the transaction that this code is in. What it returns there must
/// be unwrapped back here.
#[cfg(feature = "_blocking")]
pub(super) fn carry_over<A, T>(work: impl FnOnce(&mut A) -> T) -> impl FnOnce(&mut A) -> CarriedBack<T> {
    let lent = LENT.try_with(|lent| Lent { after_commit: RefCell::default(), step_of: lent.step_of });
    move |argument| match lent {
        Ok(lent) => {
            LENT.sync_scope(lent, || CarriedBack(work(argument), LENT.with(|it| it.after_commit.take())))
        }
        Err(_) => CarriedBack(work(argument), Vec::new()),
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
    /// Whether the check that it is intact has been sent or queued.
    is_checked: bool,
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

    pub(super) fn new(session: Session<C>) -> Self {
        Self { session, is_checked: false, after_commit: Vec::new(), step_of: None }
    }

    /// Runs a user's `work` on the connection. It fails too if it ends at another depth than it began.
    pub async fn lend<T>(&mut self, work: impl for<'a> SendFnOnce<&'a mut C, Result<T>>) -> Result<T> {
        let (connection, token) = self.session.lend();
        let working = async {
            let work = send_fn::call(work, connection);
            let result = if C::DIALECT.is_remote { work.await } else { safe_drop::scoped(work).await };
            (result, LENT.with(|lent| lent.after_commit.take()))
        };
        let lent = Lent { after_commit: RefCell::default(), step_of: self.step_of };
        let mut result;
        (result, self.after_commit) = token.cancel_on_drop(LENT.scope(lent, working)).await;
        if result.is_ok() && self.session.connection().depth() != Depth::Open {
            let why = "the handler ended its transaction, or left a nested one open";
            result = Err(Error::database(DbErrorKind::Broken, why));
        }
        result.inspect_err(|error| self.session.borrower_failed(error))
    }

    /// Undoes the handler's writes, and keeps what came before the savepoint.
    pub async fn undo_work(&mut self) -> DbResult<()> {
        self.session.queue(BACK_TO_SAVEPOINT).flush().await.map(drop)
    }

    /// Has COMMIT depend on `write` finding a row that this transaction wrote before it was lent.
    pub(super) fn queue_required_write(&mut self, write: Query) {
        self.session.queue(Command::MustMatch(write));
        self.is_checked = true;
    }

    /// Checks the savepoint, and then runs `write` and counts its rows. The check is a round trip of its
    /// own: if the transaction had ended, `write` would commit without the handler's writes.
    pub(super) async fn write_if_intact(&mut self, write: Query) -> DbResult<usize> {
        self.session.queue(RELEASE_SAVEPOINT).flush().await?;
        self.is_checked = true;
        Ok(self.session.queue(write).flush().await?.count)
    }

    pub async fn commit(mut self) -> DbResult<()> {
        if !self.is_checked {
            self.session.queue(RELEASE_SAVEPOINT);
        }
        self.session.commit().await.map_err(|mut error| {
            // A dialect may have its check fail as a data error, such as a division by zero.
            if (error.kind, error.commit) == (DbErrorKind::Data, Commit::NotReached) {
                error.kind = DbErrorKind::Broken;
            }
            error
        })?;
        self.after_commit.into_iter().for_each(|hook| hook());
        Ok(())
    }

    pub async fn roll_back(self) {
        self.session.roll_back_or_close().await;
    }
}
