//! One transfer handler, served with no dedup and under onceward, and its clients.

use std::net::SocketAddr;

use diesel::prelude::*;
use diesel_async::{
    AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod, deadpool::Pool},
};
use onceward::{ResponseExt, Runtime, RuntimeBuilder};
use onceward_tests::{Database, Engine, Fsync, SqliteConnection, probe::listen};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status, service::Routes, transport::Channel};

use crate::{
    by_hand,
    measure::{Caller, Variant, closed_loop},
    prepared::Prepared,
    proto::{TransferRequest, TransferResponse, bank_client::BankClient, bank_plain_server, bank_server},
};

const ACCOUNTS: i64 = 10_000;
pub const CLIENTS: usize = 16;
pub const SQLITE_SETUP: &str =
    "PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";

diesel::table! {
    accounts (id) {
        id -> BigInt,
        balance -> BigInt,
    }
}

diesel::table! {
    transfers (id) {
        id -> BigInt,
        payer -> BigInt,
        payee -> BigInt,
        amount -> BigInt,
    }
}

/// A server on a pool of its own, until it is dropped.
pub struct Served {
    pub channel: Channel,
    _task: JoinSet<()>,
}

impl Served {
    pub async fn new(routes: Routes) -> Self {
        let (address, task): (SocketAddr, _) = listen(0, routes);
        let endpoint = Channel::from_shared(format!("http://{address}")).expect("a valid address");
        Self { channel: endpoint.connect().await.expect("the server listens"), _task: task }
    }

    pub fn first_calls(&self, name: &'static str, clients: usize) -> Variant<'_> {
        Variant::new(name, move |length| closed_loop(length, clients, 1, || self.payer()))
    }

    pub fn payer(&self) -> Payer {
        Payer(BankClient::new(self.channel.clone()))
    }
}

pub struct Payer(pub BankClient<Channel>);

impl Caller for Payer {
    async fn call(&mut self) {
        assert!(!self.0.transfer(new_transfer()).await.expect("the transfer succeeds").is_replay());
    }
}

/// Accounts are locked in order, so that no variant pays for a deadlock.
pub fn new_transfer() -> TransferRequest {
    let payer = fastrand::i64(1..ACCOUNTS);
    let (payee, request_id) = (fastrand::i64(payer + 1..=ACCOUNTS), uuid::Uuid::new_v4().to_string());
    TransferRequest { request_id, payer, payee, amount: 1, ..TransferRequest::default() }
}

/// The same code for each engine, whose diesel bounds have no common name.
macro_rules! bank {
    ($module:ident, $connection:ty, $setup:expr) => {
        pub mod $module {
            #[allow(clippy::wildcard_imports)]
            use super::*;

            /// The work: two updates and an insert.
            pub async fn transfer(
                tx: &mut $connection,
                request: &TransferRequest,
            ) -> QueryResult<TransferResponse> {
                let &TransferRequest { payer, payee, amount, .. } = request;
                let add = |account: i64, amount: i64| {
                    let change = accounts::balance.eq(accounts::balance + amount);
                    Prepared(
                        diesel::update(accounts::table.find(account))
                            .set(change)
                            .returning(accounts::balance),
                    )
                };
                let payer_balance = add(payer, -amount).get_result(tx).await?;
                let payee_balance = add(payee, amount).get_result(tx).await?;
                let row =
                    (transfers::payer.eq(payer), transfers::payee.eq(payee), transfers::amount.eq(amount));
                diesel::insert_into(transfers::table).values(row).execute(tx).await?;
                Ok(TransferResponse { payer_balance, payee_balance })
            }

            /// With no ping at checkout, which would add the same round trip to every variant.
            pub fn pool(url: &str) -> Pool<$connection> {
                let mut config = ManagerConfig::default();
                config.recycling_method = RecyclingMethod::Fast;
                config.custom_setup = Box::new(|url| {
                    Box::pin(async move {
                        let mut connection = <$connection>::establish(url).await?;
                        connection
                            .batch_execute($setup)
                            .await
                            .map_err(ConnectionError::CouldntSetupConfiguration)?;
                        Ok(connection)
                    })
                });
                let manager = AsyncDieselConnectionManager::new_with_config(url, config);
                Pool::builder(manager).max_size(CLIENTS).build().expect("the pool has no timeouts")
            }

            pub async fn onceward(runtime: &Runtime<$connection>) -> Served {
                Served::new(Routes::new(bank_server::BankServer::new(runtime.wrap(Guarded)))).await
            }

            struct Guarded;

            #[::onceward::service]
            impl bank_server::Bank for Guarded {
                async fn transfer(
                    &self,
                    request: Request<TransferRequest>,
                    tx: &mut $connection,
                ) -> ::onceward::Result<Response<TransferResponse>> {
                    Ok(Response::new(transfer(tx, request.get_ref()).await?))
                }
            }
        }
    };
}

bank!(postgres, AsyncPgConnection, "");
bank!(sqlite, SqliteConnection, SQLITE_SETUP);

pub async fn runtime<P: onceward::Pool>(pool: P) -> Runtime<P::Connection> {
    runtime_from(Runtime::builder(), pool).await
}

pub async fn runtime_from<P: onceward::Pool>(builder: RuntimeBuilder, pool: P) -> Runtime<P::Connection> {
    let builder = builder.database(pool).migrate().single_tenant().callers_share_keys().no_sweep();
    builder.build().await.expect("the database is up")
}

pub fn internal(error: impl std::fmt::Display) -> Status {
    Status::internal(error.to_string())
}

/// tonic and a transaction.
pub struct Plain(pub Pool<AsyncPgConnection>);

#[tonic::async_trait]
impl bank_plain_server::Bank for Plain {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
    ) -> Result<Response<TransferResponse>, Status> {
        let mut connection = self.0.get().await.map_err(internal)?;
        let done = connection.transaction(async |tx| postgres::transfer(tx, request.get_ref()).await).await;
        done.map(Response::new).map_err(internal)
    }
}

/// The same at its best on SQLite: writers queue in the process, and begin with BEGIN IMMEDIATE.
pub struct PlainSqlite(pub Pool<SqliteConnection>, pub tokio::sync::Mutex<()>);

#[tonic::async_trait]
impl bank_plain_server::Bank for PlainSqlite {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
    ) -> Result<Response<TransferResponse>, Status> {
        let _turn = self.1.lock().await;
        let mut connection = self.0.get().await.map_err(internal)?;
        let done =
            connection.immediate_transaction(async |tx| sqlite::transfer(tx, request.get_ref()).await).await;
        done.map(Response::new).map_err(internal)
    }
}

pub async fn serve(bank: impl bank_plain_server::Bank) -> Served {
    Served::new(Routes::new(bank_plain_server::BankServer::new(bank))).await
}

/// A durable database with the bank's tables, on a server of its own.
pub async fn database(engine: Engine) -> Database {
    let database = Database::private(engine, Fsync::On).await;
    let id = if engine == Engine::Sqlite { "INTEGER" } else { "BIGSERIAL" };
    database
        .execute(&format!(
            "CREATE TABLE accounts (id {id} PRIMARY KEY, balance BIGINT NOT NULL);
             CREATE TABLE transfers (id {id} PRIMARY KEY, payer BIGINT NOT NULL, payee BIGINT NOT NULL, amount BIGINT NOT NULL);
             WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < {ACCOUNTS})
             INSERT INTO accounts SELECT id, 0 FROM ids"
        ))
        .await;
    database.execute(&by_hand::table(engine)).await;
    if engine == Engine::Postgres {
        database.execute("ANALYZE accounts").await;
        let mut admin = database.server().connect().await;
        for setting in ["shared_buffers = '1GB'", "max_wal_size = '4GB'"] {
            admin.execute(&format!("ALTER SYSTEM SET {setting}")).await.expect("a valid setting");
        }
        database.server().crash();
        database.server().restart().await;
        let settings = "SELECT current_setting('fsync') || current_setting('synchronous_commit') \
                        || current_setting('full_page_writes') || current_setting('shared_buffers') AS v";
        assert_eq!(database.texts(settings).await, ["ononon1GB"]);
    }
    database
}
