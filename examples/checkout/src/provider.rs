//! The payment provider. It is guarded by onceward too, but any service that honours an idempotency
//! key would do.
//!
//! The shop's refund can arrive before the charge that it undoes, or without it. So both methods insert a row
//! under the charge's key, and the primary key settles which of them came first.

use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use onceward::Result;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::{
    database::Connection,
    proto::{
        ChargeRequest, ChargeResponse, RefundRequest, RefundResponse, payment_service_server::PaymentService,
        refund_service_server::RefundService,
    },
};

/// A test card that is always declined.
pub const EXPIRED_CARD: &str = "expired";

/// A test card whose bank never answers.
pub const UNREACHABLE_CARD: &str = "unreachable";

pub struct Provider;

#[onceward::service]
impl PaymentService for Provider {
    async fn charge(
        &self,
        request: Request<ChargeRequest>,
        tx: &mut Connection,
    ) -> Result<Response<ChargeResponse>> {
        let ChargeRequest { request_id, card, amount } = request.into_inner();
        match card.as_str() {
            EXPIRED_CARD => return Err(Status::failed_precondition("the card has expired").into()),
            UNREACHABLE_CARD => return Err(Status::unavailable("the card's bank does not answer").into()),
            _ => {}
        }
        let charge_id = Uuid::new_v4().to_string();
        let row = (
            charges::key.eq(request_id),
            charges::state.eq("paid"),
            charges::id.eq(&charge_id),
            charges::amount.eq(amount),
        );
        // A repeated charge is replayed and does not get this far, so a row that is in the way is a refund's.
        if diesel::insert_into(charges::table).values(row).on_conflict_do_nothing().execute(tx).await? == 0 {
            return Err(Status::failed_precondition("the charge was cancelled").into());
        }
        Ok(Response::new(ChargeResponse { charge_id }))
    }
}

#[onceward::service]
impl RefundService for Provider {
    async fn refund(
        &self,
        request: Request<RefundRequest>,
        tx: &mut Connection,
    ) -> Result<Response<RefundResponse>> {
        let key = request.into_inner().charge_key;

        // If the charge has not been made, this row keeps it from being made later.
        let row = (charges::key.eq(&key), charges::state.eq("cancelled"));
        diesel::insert_into(charges::table).values(row).on_conflict_do_nothing().execute(tx).await?;

        let paid = charges::table.find(&key).filter(charges::state.eq("paid"));
        diesel::update(paid).set(charges::state.eq("refunded")).execute(tx).await?;
        Ok(Response::new(RefundResponse {}))
    }
}

/// A cancelled charge was never made, so it has no id and no amount.
pub const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS charges (
        key TEXT PRIMARY KEY,
        state TEXT NOT NULL CHECK (state IN ('paid', 'refunded', 'cancelled')),
        id TEXT UNIQUE,
        amount BIGINT
    )
";

diesel::table! {
    charges (key) {
        key -> Text,
        state -> Text,
        id -> Nullable<Text>,
        amount -> Nullable<BigInt>,
    }
}
