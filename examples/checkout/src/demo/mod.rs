//! Places four orders: one meets a crash, one is declined, one fails after its charge, and one always fails.
//! Each ends either finished or undone, and both databases are checked along the way.

mod books;
mod services;

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use onceward::{
    Reason, Refusal, ResponseExt,
    admin::{CallId, CallState},
};
use tonic::{Code, Status, transport::Channel};
use uuid::Uuid;

use self::{
    books::Books,
    services::{start_provider, start_shop},
};
use crate::{
    proto::{
        ChargeRequest, PlaceOrderRequest, RefundRequest, checkout_service_client::CheckoutServiceClient,
        checkout_service_methods::PLACE_ORDER, payment_service_client::PaymentServiceClient,
    },
    provider::{EXPIRED_CARD, UNREACHABLE_CARD},
};

type Shop = CheckoutServiceClient<Channel>;

const GOOD_CARD: &str = "visa";

pub async fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [shop_file, provider_file] = ["shop.db", "provider.db"].map(|name| directory.path().join(name));
    let books = Books::open(&shop_file, &provider_file).await?;
    let (provider_url, charged) = start_provider(books.provider.clone()).await?;
    let (mut process, mut shop) = start_shop(&shop_file, &provider_url).await?;
    books.show("The shop opens.", [10, 0, 0, 0]).await?;

    // A crash: recovery finishes the order.
    let (order, id) = two_teapots(GOOD_CARD, "Monday");
    tokio::select! {
        answer = shop.place_order(order.clone()) => bail!("the shop answered before it was killed: {answer:?}"),
        _ = charged => process.kill().await?,
    }
    books.show("Order 2 teapots. The shop is killed just after the charge.", [8, 0, 1, 0]).await?;

    let (mut process, mut shop) = start_shop(&shop_file, &provider_url).await?;
    let call = books.wait_until(id, CallState::Completed).await?;
    books.show("Restart it. Nobody retries, and it finishes the order.", [8, 1, 1, 0]).await?;

    let (stored, late) =
        (call.decode_reply().context("no reply is stored")??, shop.place_order(order).await?);
    ensure!(late.is_replay() && *late.get_ref() == stored, "the retry got another reply");
    books.show("A late retry gets that order's reply.", [8, 1, 1, 0]).await?;

    // A declined card: the handler compensates.
    let (order, id) = two_teapots(EXPIRED_CARD, "Tuesday");
    expect_error(&mut shop, &order, Code::FailedPrecondition).await?;
    books.wait_until(id, CallState::Compensated).await?;
    books.show("Order with an expired card. The stock goes back.", [8, 1, 1, 0]).await?;

    // A failure after the charge: the handler compensates, and that includes a refund.
    let (order, id) = two_teapots(GOOD_CARD, "Monday");
    expect_error(&mut shop, &order, Code::FailedPrecondition).await?;
    books.wait_until(id, CallState::Compensated).await?;
    books.show("Order for a delivery slot that is taken. The charge is refunded.", [8, 1, 1, 1]).await?;

    expect_error(&mut shop, &order, Code::FailedPrecondition).await?;
    books.show("A late retry gets the same error, and is not charged.", [8, 1, 1, 1]).await?;

    // A call that always fails: recovery parks it, and an operator compensates.
    let (order, id) = two_teapots(UNREACHABLE_CARD, "Wednesday");
    expect_error(&mut shop, &order, Code::Unavailable).await?;
    let call = books.wait_until(id, CallState::Parked).await?;
    let error = expect_error(&mut shop, &order, Code::Unavailable).await?;
    ensure!(Refusal::from_status(&error).is_some_and(|refusal| refusal.reason() == Reason::Parked), error);
    books.show("Order with a card whose bank is down. After 3 attempts it is parked.", [6, 1, 1, 1]).await?;

    onceward(&shop_file, "calls list --state parked").await?;
    onceward(&shop_file, &format!("calls show {id}")).await?;
    onceward(&shop_file, &format!("calls compensate {id} --yes")).await?;
    books.wait_until(id, CallState::Compensated).await?;
    expect_error(&mut shop, &order, Code::Aborted).await?;
    println!();
    books.show("The operator has cancelled the order. The stock goes back.", [8, 1, 1, 1]).await?;

    // That refund found no charge. Play the charge that was held up on its way, and would now succeed.
    let refund: RefundRequest = call.outbox.first().context("no refund was prepared")?.decode()?;
    let charge = ChargeRequest { request_id: refund.charge_key, card: GOOD_CARD.into(), amount: 5000 };
    let answer = PaymentServiceClient::connect(provider_url).await?.charge(charge).await;
    ensure!(
        answer.is_err_and(|error| error.code() == Code::FailedPrecondition),
        "the charge was not refused"
    );
    books.show("Its charge arrives after its refund, and the provider refuses it.", [8, 1, 1, 1]).await?;

    books.check_balance().await?;
    println!("\nThe books balance: one order, its stock, and its charge.");
    Ok(process.kill().await?)
}

/// A new order, and the id by which an operator knows its call.
fn two_teapots(card: &str, delivery_slot: &str) -> (PlaceOrderRequest, CallId) {
    let order = PlaceOrderRequest {
        request_id: Uuid::new_v4().to_string(),
        item: "teapot".into(),
        quantity: 2,
        card: card.into(),
        delivery_slot: delivery_slot.into(),
    };
    let id = CallId::new("", PLACE_ORDER, &order.request_id);
    (order, id)
}

/// Sends an order that must fail with `code`.
async fn expect_error(shop: &mut Shop, order: &PlaceOrderRequest, code: Code) -> Result<Status> {
    match shop.place_order(order.clone()).await {
        Err(error) if error.code() == code => Ok(error),
        answer => bail!("expected {code:?}, but got {answer:?}"),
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
