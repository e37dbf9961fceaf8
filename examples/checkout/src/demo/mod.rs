//! Places six orders: one meets a crash, one is cancelled, one is paid too late, one is declined, one fails after it is paid, and one
//! always fails. Each ends either finished or undone, and both databases are checked along the way.

mod books;
mod services;
pub mod traffic;

use std::{path::Path, process::ExitCode, time::SystemTime};

use anyhow::{Context, Result, bail, ensure};
use onceward::{
    Reason, Refusal, ResponseExt,
    admin::{CallId, CallState},
};
use tonic::Code;
use uuid::Uuid;

use self::{
    books::Books,
    services::{Shop, start_provider, start_shop},
};
use crate::{
    proto::{
        CancelOrderRequest, ChargeRequest, PlaceOrderRequest, RefundRequest,
        checkout_service_methods::PLACE_ORDER, payment_service_client::PaymentServiceClient,
    },
    provider::{EXPIRED_CARD, UNREACHABLE_CARD, confirm_latest},
};

const GOOD_CARD: &str = "visa";

pub async fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [shop_file, provider_file] = ["shop.db", "provider.db"].map(|name| directory.path().join(name));
    let books = Books::open(&shop_file, &provider_file).await?;
    let (provider_url, charged) = start_provider(books.provider.clone()).await?;
    let (mut process, mut shop) = start_shop(&shop_file, &provider_url).await?;
    books.show("The shop opens.", [10, 0, 0, 0]).await?;

    // A crash: recovery finishes the order.
    let tomorrow = slot_in_days(1);
    let (order, id) = two_teapots(GOOD_CARD, tomorrow);
    tokio::select! {
        answer = shop.checkout.place_order(order.clone()) => bail!("the shop answered before it was killed: {answer:?}"),
        _ = charged => process.kill().await?,
    }
    books.show("Order 2 teapots. The shop is killed just after the charge.", [8, 0, 0, 0]).await?;

    let (mut process, mut shop) = start_shop(&shop_file, &provider_url).await?;
    books.wait_until(id, CallState::Waiting).await?;
    books.show("Restart it. Nobody retries, and the order waits for its payment.", [8, 0, 0, 0]).await?;

    shop.events.settle_payment(confirm_latest(&books.provider).await?).await?;
    let call = books.wait_until(id, CallState::Completed).await?;
    books.show("The provider's webhook confirms it, and the order is written.", [8, 1, 1, 0]).await?;

    let (stored, late) =
        (call.decode_reply().context("no reply is stored")??, shop.checkout.place_order(order).await?);
    ensure!(late.is_replay() && *late.get_ref() == stored, "the retry got another reply");
    books.show("A late retry gets that order's reply.", [8, 1, 1, 0]).await?;

    // The customer cancels while the payment is pending.
    let (order, id) = two_teapots(GOOD_CARD, slot_in_days(2));
    expect_refusal(&mut shop, &order, Reason::Waiting).await?;
    let cancel =
        CancelOrderRequest { request_id: Uuid::new_v4().to_string(), order_key: order.request_id.clone() };
    shop.events.cancel_order(cancel).await?;
    books.wait_until(id, CallState::Compensated).await?;
    expect_error(&mut shop, &order, Code::Cancelled).await?;
    books.show("Order, and cancel before it is paid. The stock goes back.", [8, 1, 1, 0]).await?;

    // The webhook is held up until the hold has lapsed.
    let (order, id) = two_teapots(GOOD_CARD, slot_in_days(2));
    expect_refusal(&mut shop, &order, Reason::Waiting).await?;
    let webhook = confirm_latest(&books.provider).await?;
    books.show("Order and pay, but the webhook does not come.", [6, 1, 2, 0]).await?;
    books.wait_until(id, CallState::Compensated).await?;
    shop.events.settle_payment(webhook).await?;
    books.show("The hold lapses, and it is refunded. The late webhook does nothing.", [8, 1, 1, 1]).await?;

    // A declined card: the handler compensates.
    let (order, id) = two_teapots(EXPIRED_CARD, slot_in_days(2));
    expect_error(&mut shop, &order, Code::FailedPrecondition).await?;
    books.wait_until(id, CallState::Compensated).await?;
    books.show("Order with an expired card. The stock goes back.", [8, 1, 1, 1]).await?;

    // A failure after the payment: the handler compensates, and that includes a refund.
    let (order, id) = two_teapots(GOOD_CARD, tomorrow);
    expect_refusal(&mut shop, &order, Reason::Waiting).await?;
    shop.events.settle_payment(confirm_latest(&books.provider).await?).await?;
    books.wait_until(id, CallState::Compensated).await?;
    books.show("Order for a delivery slot that is taken. The charge is refunded.", [8, 1, 1, 2]).await?;

    expect_error(&mut shop, &order, Code::FailedPrecondition).await?;
    books.show("A late retry gets that error, and is not charged.", [8, 1, 1, 2]).await?;

    park_and_compensate(&books, &mut shop, &shop_file, provider_url).await?;

    onceward(&shop_file, "outbox list").await?;
    books.check_balance().await?;
    println!("\nThe books balance: one order, its stock, its charge, and the reminder of its delivery.");
    Ok(process.kill().await?)
}

/// A call that always fails: recovery parks it, and an operator compensates.
async fn park_and_compensate(
    books: &Books,
    shop: &mut Shop,
    shop_file: &Path,
    provider_url: String,
) -> Result<()> {
    let (order, id) = two_teapots(UNREACHABLE_CARD, slot_in_days(2));
    expect_error(shop, &order, Code::Unavailable).await?;
    let call = books.wait_until(id, CallState::Parked).await?;
    expect_refusal(shop, &order, Reason::Parked).await?;
    books.show("Order with a card whose bank is down. After 3 attempts it is parked.", [6, 1, 1, 2]).await?;

    onceward(shop_file, "calls list --state parked").await?;
    onceward(shop_file, &format!("calls show {id}")).await?;
    onceward(shop_file, &format!("calls compensate {id} --yes")).await?;
    books.wait_until(id, CallState::Compensated).await?;
    expect_error(shop, &order, Code::Aborted).await?;
    println!();
    books.show("The operator has cancelled the order. The stock goes back.", [8, 1, 1, 2]).await?;

    // That refund found no charge. Play the charge that was held up on its way, and would now succeed.
    let refund: RefundRequest = call.outbox.first().context("no refund was prepared")?.decode()?;
    let charge = ChargeRequest { request_id: refund.charge_key, card: GOOD_CARD.into(), amount: 5000 };
    let answer = PaymentServiceClient::connect(provider_url).await?.charge(charge).await;
    ensure!(
        answer.is_err_and(|error| error.code() == Code::FailedPrecondition),
        "the charge was not refused"
    );
    books.show("Its charge arrives after its refund, and the provider refuses it.", [8, 1, 1, 2]).await
}

pub fn slot_in_days(days: u64) -> u32 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u32::try_from(now.as_secs() + days * 24 * 60 * 60).expect("it is before 2106")
}

/// A new order, and the id by which an operator knows its call.
fn two_teapots(card: &str, delivery_slot: u32) -> (PlaceOrderRequest, CallId) {
    let order = PlaceOrderRequest {
        request_id: Uuid::new_v4().to_string(),
        item: "teapot".into(),
        quantity: 2,
        card: card.into(),
        delivery_slot,
        customer: "C-1".into(),
    };
    let id = CallId::new("", PLACE_ORDER, &order.request_id);
    (order, id)
}

/// Sends an order that must fail with `code`.
async fn expect_error(shop: &mut Shop, order: &PlaceOrderRequest, code: Code) -> Result<()> {
    match shop.checkout.place_order(order.clone()).await {
        Err(error) if error.code() == code => Ok(()),
        answer => bail!("expected {code:?}, but got {answer:?}"),
    }
}

/// Sends an order that onceward must refuse for `reason`.
async fn expect_refusal(shop: &mut Shop, order: &PlaceOrderRequest, reason: Reason) -> Result<()> {
    match shop.checkout.place_order(order.clone()).await {
        Err(error) if Refusal::from_status(&error).is_some_and(|refusal| refusal.reason() == reason) => {
            Ok(())
        }
        answer => bail!("expected {reason}, but got {answer:?}"),
    }
}

/// Runs the operator's program on the shop's database, as if from a shell.
async fn onceward(shop_file: &Path, command: &str) -> Result<()> {
    println!("\n$ onceward --database-url shop.db {command}");
    let program = ["onceward", "--database-url", shop_file.to_str().context("the path is not UTF-8")?];
    let exit = onceward_cli::run(program.into_iter().chain(command.split(' '))).await;
    ensure!(exit == ExitCode::SUCCESS, "`onceward {command}` failed");
    Ok(())
}
