//! The bank on sqlx: plain, by hand and under onceward. sqlx keeps every statement prepared.

use prost::Message;
use sqlx::{PgConnection, PgPool, postgres::PgPoolOptions, query, query_as, query_scalar};
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    bank::{self, CLIENTS, Served, internal},
    by_hand,
    proto::{TransferRequest, TransferResponse, bank_plain_server, bank_server},
};

pub async fn contenders(url: &str) -> [(&'static str, Served); 3] {
    let guarded = bank_server::BankServer::new(bank::runtime(pool(url)).await.wrap(Guarded));
    [
        ("plain", bank::serve(Plain(pool(url))).await),
        ("by hand", bank::serve(ByHand(pool(url))).await),
        ("onceward", Served::new(Routes::new(guarded)).await),
    ]
}

/// With no ping at checkout. sqlx always pings a connection that comes back, in the background, and
/// that counts as a round trip of every variant.
pub fn pool(url: &str) -> PgPool {
    let size = CLIENTS.try_into().expect("the pool is small");
    PgPoolOptions::new()
        .max_connections(size)
        .test_before_acquire(false)
        .connect_lazy(url)
        .expect("a valid URL")
}

/// The work: two updates and an insert.
async fn transfer(tx: &mut PgConnection, request: &TransferRequest) -> sqlx::Result<TransferResponse> {
    const ADD: &str = "UPDATE accounts SET balance = balance + $1 WHERE id = $2 RETURNING balance";
    const LOG: &str = "INSERT INTO transfers (payer, payee, amount) VALUES ($1, $2, $3)";

    let &TransferRequest { payer, payee, amount, .. } = request;
    let payer_balance = query_scalar(ADD).bind(-amount).bind(payer).fetch_one(&mut *tx).await?;
    let payee_balance = query_scalar(ADD).bind(amount).bind(payee).fetch_one(&mut *tx).await?;
    query(LOG).bind(payer).bind(payee).bind(amount).execute(tx).await?;
    Ok(TransferResponse { payer_balance, payee_balance })
}

/// The protocol of [`by_hand`].
async fn once(
    tx: &mut PgConnection,
    request: &TransferRequest,
) -> sqlx::Result<Result<TransferResponse, Status>> {
    const CLAIM: &str = "INSERT INTO idempotency_keys (key, request_hash, expires_at) \
                         VALUES ($1, $2, localtimestamp + interval '1 day') ON CONFLICT DO NOTHING";
    const READ: &str = "SELECT request_hash, response FROM idempotency_keys WHERE key = $1";
    const STORE: &str = "UPDATE idempotency_keys SET response = $2 WHERE key = $1";

    let (key, hash) = (&request.request_id, by_hand::hash(request));
    if query(CLAIM).bind(key).bind(&hash).execute(&mut *tx).await?.rows_affected() == 0 {
        return Ok(by_hand::replay(query_as(READ).bind(key).fetch_one(tx).await?, &hash));
    }
    let reply = transfer(tx, request).await?;
    query(STORE).bind(key).bind(reply.encode_to_vec()).execute(tx).await?;
    Ok(Ok(reply))
}

struct Plain(PgPool);

#[tonic::async_trait]
impl bank_plain_server::Bank for Plain {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
    ) -> Result<Response<TransferResponse>, Status> {
        let mut tx = self.0.begin().await.map_err(internal)?;
        let reply = transfer(&mut tx, request.get_ref()).await.map_err(internal)?;
        tx.commit().await.map_err(internal)?;
        Ok(Response::new(reply))
    }
}

struct ByHand(PgPool);

#[tonic::async_trait]
impl bank_plain_server::Bank for ByHand {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
    ) -> Result<Response<TransferResponse>, Status> {
        let mut tx = self.0.begin().await.map_err(internal)?;
        let answer = once(&mut tx, request.get_ref()).await.map_err(internal)?;
        tx.commit().await.map_err(internal)?;
        answer.map(Response::new)
    }
}

struct Guarded;

#[onceward::service]
impl bank_server::Bank for Guarded {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
        tx: &mut PgConnection,
    ) -> onceward::Result<Response<TransferResponse>> {
        Ok(Response::new(transfer(tx, request.get_ref()).await?))
    }
}
