//! Synchronous diesel on its r2d2 pool. Whatever touches the database runs on one of tokio's blocking threads.
//!
//! Dropping a future cannot stop such a thread. So the thread shares the connection, behind a lock, and the
//! connection goes back to its pool only when both have let go.

mod pool;
#[cfg(feature = "blocking-postgres")]
mod postgres;
#[cfg(feature = "blocking-sqlite-system")]
mod sqlite;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use diesel::connection::{AnsiTransactionManager, TransactionManager, TransactionManagerStatus};
use diesel::r2d2::{ConnectionManager, PooledConnection, R2D2Connection};
use tokio::sync::Mutex;

use super::diesel::{LOCKED_PAUSE, depth_of, status};
use crate::base::DbResult;
use crate::db::lent::carry_over;
use crate::db::{BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Driver, Engine};
use crate::exec::on_blocking_thread;

/// A synchronous diesel connection, as a handler, a step or `once` gets it. [`run`](Self::run) lends it to your code.
///
/// ```
/// # #[cfg(feature = "blocking-postgres")] {
/// use diesel::{PgConnection, QueryResult, RunQueryDsl};
///
/// fn open_account(connection: &mut PgConnection) -> QueryResult<usize> {
///     diesel::sql_query("INSERT INTO accounts DEFAULT VALUES").execute(connection)
/// }
///
/// async fn handler(tx: &mut onceward::Blocking<PgConnection>) -> onceward::Result<usize> {
///     Ok(tx.run(open_account).await?)
/// }
/// # }
/// ```
pub struct Blocking<C: BlockingConnection> {
    /// Is `None` only while it is being dropped.
    shared: Option<Arc<Mutex<Held<C>>>>,
    is_unfit: Arc<AtomicBool>,
    /// How many closures have begun in this transaction, and have not been seen to return.
    unfinished: usize,
}

/// A synchronous diesel connection that [`Blocking`] can hold: `PgConnection` with the feature `blocking-postgres`, or
/// `SqliteConnection` with `blocking-sqlite`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a synchronous connection that onceward supports",
    note = "use diesel's `PgConnection` or `SqliteConnection`, and turn on `blocking-postgres` or `blocking-sqlite`"
)]
pub trait BlockingConnection: BlockingDriver {}

/// The part of [`BlockingConnection`] that users cannot name. Its items mean what [`Driver`]'s do.
pub trait BlockingDriver:
    R2D2Connection<TransactionManager = AnsiTransactionManager> + Send + 'static
{
    const ENGINE: Engine;

    fn probe(connection: &mut dyn Driver) -> impl Future<Output = DbResult<Capabilities>> + Send;

    /// `None` if nothing was done, because another process has the database locked.
    fn run_batch(
        &mut self,
        commands: &[Command],
        capabilities: &Capabilities,
        token: &CancelToken,
    ) -> Option<DbResult<BatchOutput>>;

    /// `finished` is ready once no thread has the connection.
    fn interrupt(
        finished: impl Future<Output = ()> + Send,
        wait_limit: Duration,
        cancel: Option<Cancel<'_>>,
    ) -> impl Future<Output = bool> + Send;
}

struct Held<C: BlockingConnection> {
    source: Source<C>,
    is_unfit: Arc<AtomicBool>,
    /// Is last, so that it is dropped once the pool has the connection back.
    place: Option<pool::Place<C>>,
}

enum Source<C: BlockingConnection> {
    Owned(C),
    Pooled(PooledConnection<ConnectionManager<C>>),
    Spare(pool::LentSpare<C>),
}

impl<C: BlockingConnection> Blocking<C> {
    /// Wraps a connection of your own, such as to call a handler in a test. One from a pool converts with `into()`.
    pub fn new(connection: C) -> Self {
        Self::holding(Source::Owned(connection), None)
    }

    fn holding(source: Source<C>, place: Option<pool::Place<C>>) -> Self {
        let is_unfit = Arc::<AtomicBool>::default();
        Self {
            shared: Some(Arc::new(Held { source, is_unfit: is_unfit.clone(), place }.into())),
            is_unfit,
            unfinished: 0,
        }
    }

    /// Runs `work` on a blocking thread, and gives what it returns. A panic in it is passed on.
    ///
    /// The connection is in the call's transaction, so a `transaction(..)` within `work` is a savepoint. If the call is
    /// stopped, as at its timeout, `work` runs on, its statements may fail, and none of its writes commits. If
    /// you drop this future yourself, the transaction cannot commit either.
    pub async fn run<T, F>(&mut self, work: F) -> T
    where
        T: Send + 'static,
        F: FnOnce(&mut C) -> T + Send + 'static,
    {
        #[cfg(feature = "outbox")]
        let work = {
            let origin = crate::exec::origin::Origin::current();
            |connection: &mut C| origin.sync_scope(|| work(connection))
        };
        let (span, work) = (tracing::Span::current(), carry_over(&*self, work));
        self.unfinished += 1;
        let output = self.on_thread(move |connection| span.in_scope(|| work(connection))).await;
        self.unfinished -= 1;
        output.unwrap()
    }

    /// First waits for any thread that still has the connection.
    async fn on_thread<T: Send + 'static>(&self, work: impl FnOnce(&mut C) -> T + Send + 'static) -> T {
        let mut held = self.shared().clone().lock_owned().await;
        on_blocking_thread(move || work(held.connection())).await
    }

    fn shared(&self) -> &Arc<Mutex<Held<C>>> {
        self.shared.as_ref().expect("taken only by the destructor")
    }
}

impl<C: BlockingConnection> From<PooledConnection<ConnectionManager<C>>> for Blocking<C> {
    fn from(connection: PooledConnection<ConnectionManager<C>>) -> Self {
        Self::holding(Source::Pooled(connection), None)
    }
}

impl<C: BlockingConnection> Connection for Blocking<C> {
    const ENGINE: Engine = C::ENGINE;
}

#[async_trait]
impl<C: BlockingConnection> Driver for Blocking<C> {
    async fn probe_server(&mut self) -> DbResult<Capabilities> {
        C::probe(self).await
    }

    async fn run_batch(
        &mut self,
        commands: Vec<Command>,
        capabilities: &Capabilities,
        token: &CancelToken,
    ) -> DbResult<BatchOutput> {
        let batch = Arc::new((commands, capabilities.clone(), token.clone()));
        loop {
            let batch = batch.clone();
            match self.on_thread(move |connection| connection.run_batch(&batch.0, &batch.1, &batch.2)).await {
                Some(result) => return result,
                None => tokio::time::sleep(LOCKED_PAUSE.mul_f64(0.2 + fastrand::f64())).await,
            }
        }
    }

    async fn interrupt(&mut self, wait_limit: Duration, cancel: Option<Cancel<'_>>) -> bool {
        C::interrupt(async { drop(self.shared().lock().await) }, wait_limit, cancel).await
    }

    /// It is unfit after a closure that nobody waited for, which may have done any part of its work.
    fn depth(&mut self) -> Depth {
        if self.unfinished > 0 {
            return Depth::Unfit;
        }
        self.shared().try_lock().map_or(Depth::Unfit, |mut held| depth_of(status_of(held.connection())))
    }

    fn set_depth(&mut self, depth: Depth) {
        self.unfinished = 0;
        self.is_unfit.fetch_or(depth == Depth::Unfit, SeqCst);
        if let Ok(mut held) = self.shared().try_lock() {
            *status_of(held.connection()) = status(depth);
        }
    }
}

fn status_of<C: BlockingDriver>(connection: &mut C) -> &mut TransactionManagerStatus {
    <AnsiTransactionManager as TransactionManager<C>>::transaction_manager_status_mut(connection)
}

impl<C: BlockingConnection> Held<C> {
    fn connection(&mut self) -> &mut C {
        match &mut self.source {
            Source::Owned(connection) => connection,
            Source::Pooled(connection) => connection,
            Source::Spare(spare) => spare.as_mut().expect("the spare is lent only once it is there"),
        }
    }
}

/// r2d2 closes a connection that comes back with a broken transaction manager.
impl<C: BlockingConnection> Drop for Held<C> {
    fn drop(&mut self) {
        if self.is_unfit.load(SeqCst) {
            *status_of(self.connection()) = status(Depth::Unfit);
        }
        if !self.connection().is_broken() {
            return;
        }
        if let Source::Spare(spare) = &mut self.source {
            **spare = None;
        }
        if let Some(place) = &mut self.place {
            place.needs_connection = true;
        }
    }
}

/// Closing a connection is database work too.
impl<C: BlockingConnection> Drop for Blocking<C> {
    fn drop(&mut self) {
        if self.is_unfit.load(SeqCst)
            && let (Some(shared), Ok(runtime)) = (self.shared.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(move || drop(shared));
        }
    }
}

impl<C: BlockingConnection> fmt::Debug for Blocking<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocking").finish_non_exhaustive()
    }
}

/// The connection that [`Blocking::run`] has lent, for the outbox to write on.
#[cfg(feature = "outbox")]
pub(crate) struct BlockingTransaction<'a, C>(pub &'a mut C);

#[cfg(feature = "outbox")]
impl<C: BlockingConnection> BlockingTransaction<'_, C> {
    pub fn depth(&mut self) -> Depth {
        depth_of(status_of(self.0))
    }

    pub fn set_depth(&mut self, depth: Depth) {
        *status_of(self.0) = status(depth);
    }
}
