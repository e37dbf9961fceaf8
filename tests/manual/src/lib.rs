//! Every Rust snippet under `docs/` is a doctest of this crate, which stands for the reader's own: its generated code, and the
//! functions that a page leaves to them.
//!
//! A block that is no doctest has a comment above it. `from` quotes a file that is compiled elsewhere. `.ci/tutorial` runs
//! those marked `tutorial`.

#![allow(missing_docs, clippy::pedantic)]

use diesel::ExpressionMethods;
use diesel_async::{RunQueryDsl, sync_connection_wrapper::SyncConnectionWrapper};
use onceward::Result;
use tonic::{Request, Response};

use self::payments::{ChargeRequest, ChargeResponse, payment_service_server::PaymentService};

macro_rules! protos {
    ($($module:ident = $package:literal),*) => {
        $(pub mod $module {
            tonic::include_proto!($package);
        })*
    };
}

protos!(
    batch = "batch",
    exports = "exports",
    ledger = "ledger.v1",
    notifier = "notifier.v1",
    payments = "payments.v1",
    payouts = "payouts",
    reports = "reports",
    shop = "shop.v1"
);

/// SQLite, so that the recipes run with no server.
pub type Connection = SyncConnectionWrapper<diesel::SqliteConnection>;

diesel::table! { credits (cents) { cents -> BigInt } }

pub struct Payments;

#[onceward::service]
impl PaymentService for Payments {
    async fn charge(
        &self,
        request: Request<ChargeRequest>,
        tx: &mut Connection,
    ) -> Result<Response<ChargeResponse>> {
        diesel::insert_into(credits::table)
            .values(credits::cents.eq(request.get_ref().amount))
            .execute(tx)
            .await?;
        Ok(Response::new(ChargeResponse::default()))
    }
}

/// Takes the caller's word for who they are.
pub fn authenticate(headers: &http::HeaderMap) -> Option<String> {
    Some(headers.get("authorization")?.to_str().ok()?.to_owned())
}

pub async fn upload_export(month: &str, file: &str) -> Result<String> {
    Ok(format!("https://files.example.com/{month}/{file}"))
}

/// The bank answers only while no test holds this.
pub static BANK: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

pub async fn send_money(key: &str, cents: u32) -> Result<String> {
    drop(BANK.read().await);
    Ok(format!("{cents} under {key}"))
}

/// Functions that pages only name.
macro_rules! stand_ins {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        $(pub async fn $name($(_: $parameter),*) -> Result<$result> {
            Ok(<$result>::default())
        })*
    };
}

stand_ins! {
    post_signed(&str, &[u8]) -> ();
    credit(&mut Connection, &[u8]) -> i64;
    hold_stock(&mut Connection, &shop::PlaceOrderRequest) -> i64;
    write_order(&mut Connection, &str) -> String;
    hold_seat(&mut Connection) -> ();
    free_seat(&mut Connection) -> ();
    pay(String) -> bool;
}

#[cfg(test)]
mod layers;
#[cfg(test)]
mod monitoring;
#[cfg(test)]
mod page_checks;
#[cfg(test)]
mod recipes;
#[cfg(test)]
mod size;
#[cfg(test)]
extern crate self as my_service;

#[cfg(doctest)]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
