//! The adapter for bb8, which left to itself stays unusable after a fault has passed, in two ways.
//!
//! It takes back a connection whose ping was never answered, to lend it again. [`Get`] closes it.
//!
//! It connects in the background, with no time limit and with pauses of up to 15 s between tries. Each
//! of those holds a place in the pool, and cannot be stopped. So while the pool is short of connections
//! and does not deliver, we open our own in those places, and hand them over once it has room.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bb8::{AddError, ManageConnection};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError, bb8 as b8};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::base::{BoxError, DbErrorKind, Error, Throttle, lock};
use crate::exec::{deadline::poll_once, in_background};
use crate::sql::driver::async_pool::{PING_LIMIT, SlowConnect, Try, Wakeup, close_after_silence};
use crate::sql::{Borrowed, Connection, Depth, Driver, IntoAdapter, Pool, PoolAdapter, Pooled};

/// How long a call waits for the pool to connect, before we do.
const OWN_CONNECT_AFTER: Duration = Duration::from_secs(1);

/// diesel-async's manager of one of our connection types.
trait Manager: ManageConnection<Connection: Connection, Error = PoolError> {}

impl<M: ManageConnection<Connection: Connection, Error = PoolError>> Manager for M {}

struct Adapter<M: Manager> {
    pool: bb8::Pool<M>,
    own: Mutex<OwnConnections<M::Connection>>,
    /// Signalled when one of our own becomes idle.
    own_returned: Notify,
    slow_connect: SlowConnect,
    connect_log: Throttle,
}

struct OwnConnections<C> {
    idle: Vec<C>,
    /// Those that are idle, lent or still connecting.
    count: usize,
    /// Whether none is to be left idle.
    is_closed: bool,
}

impl<C> OwnConnections<C> {
    fn close_idle(&mut self) {
        self.count -= self.idle.drain(..).count();
    }
}

impl<C: Connection> Pool for b8::Pool<C>
where
    AsyncDieselConnectionManager<C>: ManageConnection<Connection = C, Error = PoolError>,
{
    type Connection = C;
}

impl<C: Connection> IntoAdapter<C> for b8::Pool<C>
where
    AsyncDieselConnectionManager<C>: ManageConnection<Connection = C, Error = PoolError>,
{
    fn into_adapter(self) -> Arc<dyn PoolAdapter<C>> {
        if !cfg!(panic = "unwind") && C::DIALECT.is_remote && self.config().test_on_check_out {
            tracing::warn!(
                "with `panic = \"abort\"`, a connection that goes silent in bb8's ping cannot be closed: build the \
                 pool with `test_on_check_out(false)`, or use deadpool"
            );
        }
        Arc::new(Adapter {
            pool: self,
            own: Mutex::new(OwnConnections { idle: Vec::new(), count: 0, is_closed: false }),
            own_returned: Notify::new(),
            slow_connect: SlowConnect::new(),
            connect_log: Throttle::new(Duration::from_secs(5)),
        })
    }
}

impl From<b8::RunError> for Error {
    fn from(error: b8::RunError) -> Self {
        Self::database(DbErrorKind::Unavailable, error)
    }
}

impl<M: Manager> Adapter<M> {
    fn get(&self) -> BoxFuture<'static, Result<Borrowed<M::Connection>, BoxError>> {
        let pool = self.pool.clone();
        Box::pin(async move { Ok(Box::new(pool.get_owned().await?) as Borrowed<M::Connection>) })
    }

    async fn try_borrow(self: Arc<Self>) -> Try<M::Connection> {
        if let Some(own) = self.lend_own() {
            return Some(Ok(own));
        }
        let (mut get, wakeup) = (Get(Some(self.get())), Arc::<Wakeup>::default());
        let had_idle = self.has_idle();
        let mut polled = wakeup.poll(&mut get);
        if polled.is_pending() && !had_idle {
            loop {
                tokio::select! {
                    biased;
                    () = wakeup.wait() => break,
                    () = self.own_returned.notified() => {}
                    () = sleep(OWN_CONNECT_AFTER) => self.connect_own(),
                }
                if let Some(own) = self.lend_own() {
                    return Some(Ok(own));
                }
            }
            polled = poll_once(&mut get).await;
        }
        match polled {
            Poll::Ready(result) => Some(result),
            Poll::Pending => {
                tokio::spawn(self.finish(get)).await.unwrap_or_else(|error| Some(Err(error.into())))
            }
        }
    }

    /// Waits for `get`, which is pinging, unless another took the connection that was there for it.
    async fn finish(self: Arc<Self>, mut get: Get<M::Connection>) -> Try<M::Connection> {
        // Before bb8's own time limit, at which it would take the connection back.
        let limit = PING_LIMIT.min(self.pool.config().connection_timeout / 10 * 9);
        if let Ok(result) = timeout(limit, &mut get).await {
            return Some(result);
        }
        let closed = || self.pool.state().statistics.connections_closed_broken;
        let before = closed();
        drop(get);
        if closed() > before {
            close_after_silence(&*self);
        }
        None
    }

    /// How many more connections the pool could have.
    fn missing(&self) -> usize {
        self.max_size().saturating_sub(self.pool.state().connections as usize)
    }

    fn lend_own(self: &Arc<Self>) -> Option<Borrowed<M::Connection>> {
        let connection = Some(lock(&self.own).idle.pop()?);
        Some(Box::new(OwnConnection { connection, adapter: self.clone() }))
    }

    fn connect_own(self: &Arc<Self>) {
        let mut own = lock(&self.own);
        if own.count >= self.missing() {
            return;
        }
        own.count += 1;
        drop(own);
        let mut place = OwnConnection { connection: None, adapter: self.clone() };
        tokio::spawn(async move {
            let adapter = place.adapter.clone();
            let mut connect = pin!(adapter.connect());
            let connected = match timeout(PING_LIMIT, &mut connect).await {
                Ok(connected) => Some(connected),
                Err(_) => adapter.slow_connect.finish(connect).await,
            };
            match connected {
                Some(Ok(connection)) => place.connection = Some(connection),
                // bb8 itself says only that it has timed out.
                Some(Err(error)) if adapter.connect_log.allows() => {
                    tracing::warn!(error = error.to_string(), "cannot connect to the database");
                }
                _ => {}
            }
            drop(place);
        });
    }
}

impl<M: Manager> PoolAdapter<M::Connection> for Adapter<M> {
    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed<M::Connection>, BoxError>> {
        if !M::Connection::DIALECT.is_remote {
            return self.get();
        }
        Box::pin(async move {
            let started = Instant::now();
            loop {
                match self.clone().try_borrow().await {
                    Some(result) => return result,
                    None if started.elapsed() < self.pool.config().connection_timeout => {}
                    None => return Err(b8::RunError::TimedOut.into()),
                }
            }
        })
    }

    fn max_size(&self) -> usize {
        self.pool.config().max_size as usize
    }

    fn has_idle(&self) -> bool {
        self.pool.state().idle_connections > 0
    }

    fn close_idle(&self) {
        lock(&self.own).close_idle();
        for _ in 0..self.pool.state().idle_connections {
            let mut get = self.get();
            match (&mut get).now_or_never() {
                Some(borrowed) => borrowed.into_iter().for_each(Pooled::discard),
                None if cfg!(panic = "unwind") && M::Connection::DIALECT.is_remote => drop(Get(Some(get))),
                None => in_background(async { get.await.into_iter().for_each(Pooled::discard) }),
            }
        }
    }

    fn connect(&self) -> BoxFuture<'_, Result<M::Connection, BoxError>> {
        Box::pin(async { Ok(self.pool.dedicated_connection().await?) })
    }

    fn close_spares(&self) {
        let mut own = lock(&self.own);
        own.is_closed = true;
        own.close_idle();
    }
}

/// A request to the pool. Dropped in the middle of a ping, it closes that connection.
struct Get<C: 'static>(Option<BoxFuture<'static, Result<Borrowed<C>, BoxError>>>);

impl<C> Future for Get<C> {
    type Output = Result<Borrowed<C>, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.0.as_mut().expect("polled after completion").poll_unpin(cx));
        self.0 = None;
        Poll::Ready(result)
    }
}

impl<C> Drop for Get<C> {
    /// The connection is out of our reach, inside bb8's future. But diesel-async has bb8 close any
    /// connection that comes back while its thread unwinds, so the future is dropped by unwinding.
    /// `resume_unwind` calls no panic hook and prints nothing.
    fn drop(&mut self) {
        if cfg!(panic = "unwind")
            && !std::thread::panicking()
            && let Some(unfinished) = self.0.take()
        {
            _ = catch_unwind(AssertUnwindSafe(move || {
                let _dropped_by_unwinding = unfinished;
                resume_unwind(Box::new(()));
            }));
        }
    }
}

impl<M: Manager> Pooled<M::Connection> for bb8::PooledConnection<'static, M> {
    fn connection(&mut self) -> &mut M::Connection {
        self
    }

    /// bb8 closes a connection that comes back broken.
    fn discard(mut self: Box<Self>) {
        self.connection().set_depth(Depth::Unfit);
    }
}

/// One of the places that [`OwnConnections`] counts, and the connection in it.
struct OwnConnection<M: Manager> {
    connection: Option<M::Connection>,
    adapter: Arc<Adapter<M>>,
}

impl<M: Manager> Pooled<M::Connection> for OwnConnection<M> {
    fn connection(&mut self) -> &mut M::Connection {
        self.connection.as_mut().expect("it is lent only once it is connected")
    }

    fn discard(mut self: Box<Self>) {
        self.connection = None;
    }
}

impl<M: Manager> Drop for OwnConnection<M> {
    fn drop(&mut self) {
        let adapter = &self.adapter;
        let offered = self.connection.take().map(|connection| adapter.pool.add(connection));
        let mut own = lock(&adapter.own);
        match offered {
            Some(Err(AddError::NoCapacity(connection)))
                if !own.is_closed && own.count <= adapter.missing() =>
            {
                own.idle.push(connection);
                adapter.own_returned.notify_one();
            }
            _ => own.count -= 1,
        }
    }
}
