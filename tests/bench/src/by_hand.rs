//! The textbook protocol, as a careful user would write it: claim, effect, store the reply.

use std::time::{Duration, SystemTime};

use diesel::prelude::*;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, pooled_connection::deadpool::Pool};
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::{Request, Response, Status};

use crate::{
    bank::{internal, postgres::transfer},
    prepared::Prepared,
    proto::{TransferRequest, TransferResponse, bank_plain_server::Bank},
};

/// The index is for the job that deletes expired keys.
pub const TABLE: &str = "
    CREATE TABLE idempotency_keys (
        key TEXT PRIMARY KEY,
        request_hash BYTEA NOT NULL,
        response BYTEA,
        expires_at TIMESTAMP NOT NULL
    );
    CREATE INDEX ON idempotency_keys (expires_at)";

diesel::table! {
    idempotency_keys (key) {
        key -> Text,
        request_hash -> Binary,
        response -> Nullable<Binary>,
        expires_at -> Timestamp,
    }
}

pub struct ByHand(pub Pool<AsyncPgConnection>);

#[tonic::async_trait]
impl Bank for ByHand {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
    ) -> Result<Response<TransferResponse>, Status> {
        let mut connection = self.0.get().await.map_err(internal)?;
        let answer = connection.transaction(async |tx| once(tx, request.get_ref()).await).await;
        answer.map_err(internal)?.map(Response::new)
    }
}

async fn once(
    tx: &mut AsyncPgConnection,
    request: &TransferRequest,
) -> QueryResult<Result<TransferResponse, Status>> {
    use idempotency_keys::{expires_at, key, request_hash, response, table};

    let hash = Sha256::digest(request.encode_to_vec()).to_vec();
    let expiry = SystemTime::now() + Duration::from_secs(24 * 60 * 60);
    let claim = (key.eq(&request.request_id), request_hash.eq(&hash), expires_at.eq(expiry));
    let record = table.find(&request.request_id);
    if diesel::insert_into(table).values(claim).on_conflict_do_nothing().execute(tx).await? == 0 {
        let (first_hash, stored): (Vec<u8>, Option<Vec<u8>>) =
            record.select((request_hash, response)).get_result(tx).await?;
        if first_hash != hash {
            return Ok(Err(Status::invalid_argument("the key was used with another request")));
        }
        return Ok(TransferResponse::decode(&*stored.unwrap_or_default()).map_err(internal));
    }
    let reply = transfer(tx, request).await?;
    Prepared(diesel::update(record).set(response.eq(reply.encode_to_vec()))).execute(tx).await?;
    Ok(Ok(reply))
}
