//! A wallet whose deposits are safe to retry, on synchronous diesel and SQLite.
//!
//! For PostgreSQL, change the feature to `blocking-postgres`, `SqliteConnection` to `PgConnection`, and `wallet.db` to a `postgres://` URL.

use diesel::r2d2::{ConnectionManager, Pool};
use diesel::{connection::SimpleConnection, prelude::*};
use onceward::{Blocking, ResponseExt, Runtime};
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response};
use wallet_service_client::WalletServiceClient;
use wallet_service_server::{WalletService, WalletServiceServer};

tonic::include_proto!("wallet");
diesel::table! { wallets { id -> Integer, balance -> BigInt } }

fn add_to_balance(connection: &mut SqliteConnection, amount: i64) -> QueryResult<i64> {
    connection.transaction(|connection| {
        diesel::update(wallets::table)
            .set(wallets::balance.eq(wallets::balance + amount))
            .execute(connection)?;
        wallets::table.select(wallets::balance).first(connection)
    })
}

struct Wallet;

#[onceward::service]
impl WalletService for Wallet {
    async fn deposit(
        &self,
        request: Request<DepositRequest>,
        tx: &mut Blocking<SqliteConnection>,
    ) -> onceward::Result<Response<DepositResponse>> {
        let amount = request.get_ref().amount.into();
        let balance = tx.run(move |connection| add_to_balance(connection, amount)).await?;
        Ok(Response::new(DepositResponse { balance }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::new(ConnectionManager::<SqliteConnection>::new("wallet.db"))?;
    let tables = "CREATE TABLE IF NOT EXISTS wallets AS SELECT 1 AS id, CAST(0 AS BIGINT) AS balance";
    pool.get()?.batch_execute(tables)?;

    let runtime =
        Runtime::builder().database(pool).migrate().single_tenant().callers_share_keys().build().await?;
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
