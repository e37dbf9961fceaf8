//! A server on loopback, and a database for it.

use diesel::{ExpressionMethods, QueryDsl, SqliteConnection};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{RunQueryDsl, SimpleAsyncConnection};
use onceward::Runtime;
use tempfile::TempDir;
use tonic::service::Routes;
use tonic::transport::{Channel, Server, server::TcpIncoming};

pub type Sqlite = SyncConnectionWrapper<SqliteConnection>;

/// Serves until the test's runtime ends.
pub fn serve(routes: Routes) -> Channel {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming));
    Channel::from_shared(url).unwrap().connect_lazy()
}

diesel::table! { tally (total) { total -> BigInt } }

/// A database that holds one number.
pub struct Tally {
    pub pool: Pool<Sqlite>,
    pub runtime: Runtime<Sqlite>,
    _folder: TempDir,
}

impl Tally {
    pub async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let manager = AsyncDieselConnectionManager::<Sqlite>::new(folder.path().join("db").to_str().unwrap());
        let pool = Pool::builder(manager).build().unwrap();
        pool.get().await.unwrap().batch_execute("CREATE TABLE tally AS SELECT 0 AS total").await.unwrap();
        let runtime = Runtime::builder()
            .database(pool.clone())
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .build()
            .await
            .unwrap();
        Self { pool, runtime, _folder: folder }
    }

    pub async fn total(&self) -> i64 {
        tally::table.select(tally::total).first(&mut self.pool.get().await.unwrap()).await.unwrap()
    }
}

/// Adds to the number, and returns it.
pub async fn add(tx: &mut Sqlite, amount: i64) -> diesel::QueryResult<i64> {
    diesel::update(tally::table).set(tally::total.eq(tally::total + amount)).execute(tx).await?;
    tally::table.select(tally::total).first(tx).await
}
