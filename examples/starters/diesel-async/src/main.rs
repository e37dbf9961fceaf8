//! A wallet whose deposits are safe to retry, on diesel-async and SQLite.
//!
//! For PostgreSQL, change the feature `sqlite` to `postgres`, `Connection` to `diesel_async::AsyncPgConnection`, and `wallet.db` to a
//! `postgres://` URL, and give the balance the type `BIGINT`.

use diesel::{ExpressionMethods, QueryDsl, SqliteConnection};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::{RunQueryDsl, SimpleAsyncConnection, sync_connection_wrapper::SyncConnectionWrapper};
use onceward::{ResponseExt, Runtime};
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response};
use wallet_service_client::WalletServiceClient;
use wallet_service_server::{WalletService, WalletServiceServer};

tonic::include_proto!("wallet");
diesel::table! { wallets { id -> Integer, balance -> BigInt } }

type Connection = SyncConnectionWrapper<SqliteConnection>;

struct Wallet;

#[onceward::service]
impl WalletService for Wallet {
    async fn deposit(
        &self,
        request: Request<DepositRequest>,
        tx: &mut Connection,
    ) -> onceward::Result<Response<DepositResponse>> {
        let raised = wallets::balance + i64::from(request.get_ref().amount);
        diesel::update(wallets::table).set(wallets::balance.eq(raised)).execute(tx).await?;
        let balance = wallets::table.select(wallets::balance).first(tx).await?;
        Ok(Response::new(DepositResponse { balance }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::builder(AsyncDieselConnectionManager::<Connection>::new("wallet.db")).build()?;
    let tables = "CREATE TABLE IF NOT EXISTS wallets AS SELECT 1 AS id, 0 AS balance";
    pool.get().await?.batch_execute(tables).await?;

    let builder = Runtime::builder().database(pool).migrate().single_tenant();
    // If callers have different rights, use `.caller(hook)`, so that a reply goes only to its own caller.
    let runtime = builder.callers_share_keys().build().await?;
    let server = Server::builder().add_service(WalletServiceServer::new(runtime.wrap(Wallet)));
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    tokio::spawn(server.serve_with_incoming(incoming));

    let mut client = WalletServiceClient::connect(url).await?;
    for key in ["first", "first", "second"] {
        let reply = client.deposit(DepositRequest { request_id: key.into(), amount: 100 }).await?;
        println!("{key}: balance {}, replayed: {}", reply.get_ref().balance, reply.is_replay());
    }
    Ok(())
}
