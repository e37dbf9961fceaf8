//! A server on a database of its own, whose handlers run the SQL that they are sent.

use std::{env, time::Duration};

use diesel::{QueryableByName, sql_types::BigInt};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use onceward::{Reservation, Result, Runtime};
use tonic::transport::{Channel, Endpoint, server::TcpIncoming};
use tonic::{Request, Response};

use self::proto::books_client::BooksClient;
use self::proto::books_server::{Books, BooksServer};
pub use self::proto::{Receipt, Work};

#[allow(clippy::pedantic)]
mod proto {
    tonic::include_proto!("lean");
}

/// A statement with which a handler panics.
pub const PANIC: &str = "panic";

struct Handlers;

async fn run(tx: &mut AsyncPgConnection, statement: &str) -> Result<()> {
    assert_ne!(statement, PANIC, "on purpose");
    Ok(tx.batch_execute(statement).await?)
}

#[onceward::service]
impl Books for Handlers {
    async fn transact(
        &self,
        request: Request<Work>,
        tx: &mut AsyncPgConnection,
    ) -> Result<Response<Receipt>> {
        for statement in &request.get_ref().statements {
            run(tx, statement).await?;
        }
        Ok(Response::new(Receipt { run: fastrand::u64(..) }))
    }

    async fn steps(
        &self,
        request: Request<Work>,
        reservation: &Reservation<AsyncPgConnection>,
    ) -> Result<Response<Receipt>> {
        for (index, statement) in request.get_ref().statements.iter().enumerate() {
            reservation.step(&index.to_string(), async |tx| run(tx, statement).await).await?;
        }
        Ok(Response::new(Receipt { run: fastrand::u64(..) }))
    }
}

pub struct Server {
    pub runtime: Runtime<AsyncPgConnection>,
    channel: Channel,
    url: String,
}

impl Server {
    /// Its database has the table `effects`, and is made on the server that `DATABASE_URL` names. Its pool has one
    /// connection, so that a call which leaves that one unfit fails the next.
    pub async fn start(timeout: Duration) -> Self {
        let admin_url = env::var("DATABASE_URL").expect("DATABASE_URL names a throwaway PostgreSQL");
        let name = format!("lean{}", fastrand::u64(..));
        let mut admin = AsyncPgConnection::establish(&admin_url).await.unwrap();
        admin.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        let url = format!("{}/{name}", admin_url.rsplit_once('/').unwrap().0);

        let pool = Pool::builder(AsyncDieselConnectionManager::new(&url)).max_size(1).build().unwrap();
        let builder = Runtime::builder()
            .database(pool)
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .default_timeout(timeout);
        let runtime = builder.build().await.unwrap();
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let channel =
            Endpoint::new(format!("http://{}", incoming.local_addr().unwrap())).unwrap().connect_lazy();
        tokio::spawn(
            tonic::transport::Server::builder()
                .serve_with_incoming(BooksServer::new(runtime.wrap(Handlers)), incoming),
        );
        let server = Self { runtime, channel, url };
        server.connect().await.batch_execute("CREATE TABLE effects ()").await.unwrap();
        server
    }

    pub fn client(&self) -> BooksClient<Channel> {
        BooksClient::new(self.channel.clone())
    }

    pub async fn connect(&self) -> AsyncPgConnection {
        AsyncPgConnection::establish(&self.url).await.unwrap()
    }

    /// How many rows there are in `rows`, such as `"effects"`.
    pub async fn count(&self, rows: &str) -> i64 {
        #[derive(QueryableByName)]
        struct Row {
            #[diesel(sql_type = BigInt)]
            count: i64,
        }

        let query = diesel::sql_query(format!("SELECT count(*) FROM {rows}"));
        query.get_result::<Row>(&mut self.connect().await).await.unwrap().count
    }

    /// Waits until `count` of its sessions are in a statement that waits for a lock.
    pub async fn until_blocked(&self, count: i64) {
        let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        let poll = async {
            while self.count(blocked).await != count {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), poll).await.expect("the sessions should get there");
    }
}
