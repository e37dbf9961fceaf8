//! The payment provider. It is guarded by onceward too, but any service that honours an idempotency
//! key would do.
//!
//! The shop's refund can arrive before the charge that it undoes, or without it. So both methods insert a row
//! under the charge's key, and the primary key settles which of them came first.

use std::time::SystemTime;

use diesel::prelude::*;
use diesel_async::{RunQueryDsl, pooled_connection::deadpool::Pool};
use onceward::Result;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::{
    database::Connection,
    proto::{
        ChargeRequest, ChargeResponse, RefundRequest, RefundResponse, SettlePaymentRequest,
        payment_service_server::PaymentService, refund_service_server::RefundService,
    },
};

/// A test card that is always declined.
pub const EXPIRED_CARD: &str = "expired";

/// A test card whose bank never answers.
pub const UNREACHABLE_CARD: &str = "unreachable";

/// A test card whose bank is down until this time.
pub fn card_that_is_down_until(time: SystemTime) -> String {
    format!("down until {}", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
}

fn is_down(card: &str) -> bool {
    let until = card.strip_prefix("down until ").and_then(|seconds| seconds.parse().ok());
    card == UNREACHABLE_CARD || until > SystemTime::UNIX_EPOCH.elapsed().ok().map(|now| now.as_secs())
}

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
            card if is_down(card) => {
                return Err(Status::unavailable("the card's bank does not answer").into());
            }
            _ => {}
        }
        let charge_id = Uuid::new_v4().to_string();
        let row = (
            charges::key.eq(request_id),
            charges::state.eq("pending"),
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

        for (from, to) in [("pending", "cancelled"), ("paid", "refunded")] {
            let charge = charges::table.find(&key).filter(charges::state.eq(from));
            diesel::update(charge).set(charges::state.eq(to)).execute(tx).await?;
        }
        Ok(Response::new(RefundResponse {}))
    }
}

/// The id and the amount of each charge that its bank has yet to confirm, oldest first.
pub async fn pending(pool: &Pool<Connection>) -> anyhow::Result<Vec<(String, i64)>> {
    let pending = charges::table.filter(charges::state.eq("pending")).order(charges::rowid);
    Ok(pending
        .select((charges::id.assume_not_null(), charges::amount.assume_not_null()))
        .load(&mut pool.get().await?)
        .await?)
}

/// [Confirms](confirm) the latest charge.
pub async fn confirm_latest(pool: &Pool<Connection>) -> anyhow::Result<SettlePaymentRequest> {
    let made = charges::table.filter(charges::id.is_not_null()).select(charges::id.assume_not_null());
    let charge_id = made.order(charges::rowid.desc()).first(&mut pool.get().await?).await?;
    confirm(pool, charge_id).await
}

/// The bank confirms a charge, unless that has been cancelled. Returns the webhook that reports it.
pub async fn confirm(pool: &Pool<Connection>, charge_id: String) -> anyhow::Result<SettlePaymentRequest> {
    let connection = &mut pool.get().await?;
    let pending = charges::table.filter(charges::id.eq(&charge_id)).filter(charges::state.eq("pending"));
    diesel::update(pending).set(charges::state.eq("paid")).execute(connection).await?;
    let state: String =
        charges::table.filter(charges::id.eq(&charge_id)).select(charges::state).first(connection).await?;
    Ok(SettlePaymentRequest {
        request_id: Uuid::new_v4().to_string(),
        charge_id,
        is_paid: state != "cancelled",
    })
}

/// A charge that was cancelled before it arrived has no id and no amount.
pub const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS charges (
        key TEXT PRIMARY KEY,
        state TEXT NOT NULL CHECK (state IN ('pending', 'paid', 'refunded', 'cancelled')),
        id TEXT UNIQUE,
        amount BIGINT
    )
";

diesel::table! {
    charges (key) {
        rowid -> BigInt,
        key -> Text,
        state -> Text,
        id -> Nullable<Text>,
        amount -> Nullable<BigInt>,
    }
}
