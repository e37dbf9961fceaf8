//! Each driver's connection pool, with the library's defaults but for its size.

use deadpool::managed;
use diesel::r2d2::{self, ConnectionManager};
use onceward::BlockingConnection;
use onceward_tests::probe::AnyPool;
use sqlx::{PgPool, postgres::PgPoolOptions};

/// How many calls can have a connection at once.
pub const POOL_SIZE: u32 = 4;

/// What the controls need to know of a pool, beyond [`AnyPool`].
pub trait ServerPool: AnyPool {
    /// How many tasks are queued for a connection. Only deadpool tells.
    fn waiting(&self) -> usize {
        0
    }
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
