//! The payment provider. It is guarded by onceward too, but any service that honours an idempotency
//! key would do.

use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use onceward::Result;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::{
    database::Connection,
    proto::{ChargeRequest, ChargeResponse, payment_service_server::PaymentService},
};

pub struct Provider;

#[onceward::service]
impl PaymentService for Provider {
    async fn charge(
        &self,
        request: Request<ChargeRequest>,
        tx: &mut Connection,
    ) -> Result<Response<ChargeResponse>> {
        let ChargeRequest { card, amount, .. } = request.into_inner();
        if card == "expired" {
            return Err(Status::failed_precondition("the card has expired").into());
        }
        let charge_id = Uuid::new_v4().to_string();
        let row = (charges::id.eq(&charge_id), charges::card.eq(card), charges::amount.eq(amount));
        diesel::insert_into(charges::table).values(row).execute(tx).await?;
        Ok(Response::new(ChargeResponse { charge_id }))
    }
}

pub const TABLES: &str =
    "CREATE TABLE IF NOT EXISTS charges (id TEXT PRIMARY KEY, card TEXT NOT NULL, amount BIGINT NOT NULL)";

diesel::table! {
    charges {
        id -> Text,
        card -> Text,
        amount -> BigInt,
    }
}
