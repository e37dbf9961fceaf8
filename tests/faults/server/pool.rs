//! Each driver's connection pool, with the library's defaults but for its size.

use std::time::Duration;

use deadpool::managed;
use diesel::r2d2::{self, ConnectionManager};
use futures_util::future::join_all;
use onceward::BlockingConnection;
use onceward_tests::probe::AnyPool;
use sqlx::{PgPool, postgres::PgPoolOptions};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, info_span};

/// How many calls can have a connection at once.
pub const POOL_SIZE: u32 = 4;

/// What the controls need to know of a pool, beyond [`AnyPool`].
pub trait ServerPool: AnyPool {
    /// How many tasks are queued for a connection. Only deadpool tells.
    fn waiting(&self) -> usize {
        0
    }
}

/// Takes every connection for a while, as an application's other code might.
pub async fn hold(pool: &dyn ServerPool, length: Duration) {
    // Some fail if the database is down, and a ping on a silent connection never ends.
    let taken = join_all((0..POOL_SIZE).map(|_| timeout(Duration::from_secs(3), pool.checkout()))).await;
    sleep(length).instrument(info_span!("holding the pool")).await;
    drop(taken);
    // sqlx pings each one as it comes back, with no time limit. The next fault must not silence those pings.
    sleep(Duration::from_millis(100)).await;
}

pub fn deadpool<M: managed::Manager>(manager: M) -> anyhow::Result<managed::Pool<M>> {
    Ok(managed::Pool::builder(manager).max_size(POOL_SIZE as usize).build()?)
}

/// It has one more connection, which the runtime keeps as its spare. It connects in the background,
/// since the database may be down.
pub fn r2d2<C: BlockingConnection>(url: &str) -> r2d2::Pool<ConnectionManager<C>> {
    r2d2::Pool::builder().max_size(POOL_SIZE + 1).build_unchecked(ConnectionManager::new(url))
}

pub fn sqlx(url: &str) -> anyhow::Result<PgPool> {
    Ok(PgPoolOptions::new().max_connections(POOL_SIZE).connect_lazy(url)?)
}

impl<M: managed::Manager> ServerPool for managed::Pool<M>
where
    Self: AnyPool,
{
    fn waiting(&self) -> usize {
        self.status().waiting
    }
}

impl<C: BlockingConnection> ServerPool for r2d2::Pool<ConnectionManager<C>> where Self: AnyPool {}

impl ServerPool for PgPool {}
