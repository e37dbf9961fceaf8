//! A wallet whose deposits are safe to retry, on sqlx and PostgreSQL.
//!
//! sqlx checks the queries as it builds, so first make the table in an empty database:
//!
//! ```sh
//! export DATABASE_URL=postgres://localhost/wallet
//! psql "$DATABASE_URL" -f schema.sql
//! ```

use onceward::{ResponseExt, Runtime};
use sqlx::{Connection, PgConnection, PgPool, query};
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response};
use wallet_service_client::WalletServiceClient;
use wallet_service_server::{WalletService, WalletServiceServer};

tonic::include_proto!("wallet");

struct Wallet;

#[onceward::service]
impl WalletService for Wallet {
    async fn deposit(
        &self,
        request: Request<DepositRequest>,
        tx: &mut PgConnection,
    ) -> onceward::Result<Response<DepositResponse>> {
        let amount = i64::from(request.get_ref().amount);
        query!("UPDATE wallets SET balance = balance + $1", amount).execute(&mut *tx).await?;

        // A bonus, in a savepoint that is kept only if the balance is then above 200.
        let mut bonus = tx.begin().await?;
        let raised = query!("UPDATE wallets SET balance = balance + 10 RETURNING balance")
            .fetch_one(&mut *bonus)
            .await?;
        if raised.balance > 200 {
            bonus.commit().await?
        } else {
            drop(bonus)
        }

        let balance = query!("SELECT balance FROM wallets").fetch_one(&mut *tx).await?.balance;
        Ok(Response::new(DepositResponse { balance }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = PgPool::connect(&std::env::var("DATABASE_URL")?).await?;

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
