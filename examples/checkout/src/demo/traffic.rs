//! Keeps the shop busy, leaves some of its work stuck, and serves the console on its database.
//!
//! One bank is down for the first few seconds, which parks its orders. It is back by the time that anyone looks, so resuming those
//! works. One customer's inbox is gone, which makes dead letters of their receipts, and nothing relays to the warehouse.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use diesel_async::pooled_connection::deadpool::Pool;
use onceward::{DeliveryError, Outbox, Outgoing, Runtime, Schedule};
use onceward_console::{Access, Console};
use tokio::time::{interval, sleep};
use tonic::service::Routes;
use uuid::Uuid;

use super::{GOOD_CARD, services::start_provider, slot_in_days};
use crate::{
    database::{self, Connection},
    proto::{
        CancelOrderRequest, PlaceOrderRequest, checkout_service_client::CheckoutServiceClient,
        order_event_service_client::OrderEventServiceClient,
    },
    provider::{self, EXPIRED_CARD, UNREACHABLE_CARD},
    shop,
};

/// The first orders come at once, and the rest one a second, for an hour.
const RUSH: u32 = 60;
const ORDERS: u32 = RUSH + 3600;

const OUTAGE: Duration = Duration::from_secs(10);
const CUSTOMER_WITH_NO_INBOX: &str = "C-1005";

/// The bank never confirms a charge for this many teapots, so the order's hold lapses.
const TOO_MANY: u32 = 9;
const PRICE: i64 = 2500;

pub async fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let shop_file = directory.path().join("shop.db");
    let books =
        database::open(&shop_file, &format!("{} UPDATE stock SET units = 1000000", shop::tables::SQL))
            .await?;
    let charges = database::open(&directory.path().join("provider.db"), provider::TABLES).await?;
    let (provider_url, _) = start_provider(charges.clone()).await?;
    let shop = shop::start(&shop_file, &provider_url).await?;

    // A second runtime on the shop's database, as its back office would have.
    let office = Runtime::builder().database(books).single_tenant().callers_share_keys().build().await?;
    let outbox = start_office(&office).await?;

    let console = Console::new(office.admin())
        .descriptor_set(include_bytes!(concat!(env!("OUT_DIR"), "/shop.binpb")))?;
    let console = console
        .listen_locally(0, Access::read_only("on-call").may_change(true).may_see_payloads(true))
        .await?;
    println!(
        "The shop is taking orders, and some of them get stuck. Press Ctrl-C to stop. Its console is at:\n{}",
        console.url()
    );

    let work = async {
        tokio::try_join!(place_orders(&shop, &office, &outbox), confirm_charges(&shop, &charges), async {
            Ok(console.serve().await?)
        })
    };
    tokio::select! {
        failed = work => failed.map(drop),
        stopped = tokio::signal::ctrl_c() => Ok(stopped?),
    }
}

async fn start_office(office: &Runtime<Connection>) -> Result<Outbox<Connection>> {
    let outbox = office.outbox().await?;
    outbox.relay_topic("receipts", async |receipt| {
        if receipt.payload() == CUSTOMER_WITH_NO_INBOX.as_bytes() {
            return Err(DeliveryError::give_up("NOT_FOUND: the customer's inbox does not exist").into());
        }
        Ok(())
    });
    outbox.relay_topic("reports", async |_| Ok(()));
    for (name, expression) in [("stock count", "* * * * *"), ("nightly report", "30 2 * * *")] {
        outbox
            .schedule(Schedule::cron(name, expression, "UTC")?, move |_| Outgoing::message("reports", name))
            .await?;
    }
    Ok(outbox)
}

async fn place_orders(
    shop: &Routes,
    office: &Runtime<Connection>,
    outbox: &Outbox<Connection>,
) -> Result<()> {
    let first_slot = slot_in_days(2);
    for number in 0..ORDERS {
        let card_that_is_down = provider::card_that_is_down_until(SystemTime::now() + OUTAGE);
        let card = match number {
            7 => UNREACHABLE_CARD,
            _ if number % 4 == 1 && number < RUSH => &card_that_is_down,
            _ if number % 19 == 2 => EXPIRED_CARD,
            _ => GOOD_CARD,
        };
        let order = PlaceOrderRequest {
            request_id: Uuid::new_v4().to_string(),
            item: "teapot".into(),
            quantity: if number % 11 == 3 { TOO_MANY } else { 1 + number % 3 },
            card: card.into(),
            delivery_slot: first_slot + number,
            customer: format!("C-{}", 1000 + if number < RUSH { number % 20 } else { 20 + number % 400 }),
        };
        send_receipt(office, outbox, &order, number == 0).await?;
        tokio::spawn(place_order(shop.clone(), order, number % 22 == 3));
        sleep(Duration::from_millis(if number < RUSH { 40 } else { 1000 })).await;
    }
    Ok(())
}

/// Whatever the answer is, the shop finishes the order or undoes it without this caller.
async fn place_order(shop: Routes, order: PlaceOrderRequest, is_regretted: bool) {
    let cancel =
        CancelOrderRequest { request_id: Uuid::new_v4().to_string(), order_key: order.request_id.clone() };
    _ = CheckoutServiceClient::new(shop.clone()).place_order(order).await;
    if is_regretted {
        _ = OrderEventServiceClient::new(shop).cancel_order(cancel).await;
    }
}

async fn send_receipt(
    office: &Runtime<Connection>,
    outbox: &Outbox<Connection>,
    order: &PlaceOrderRequest,
    is_first: bool,
) -> Result<()> {
    let send = office.once("receipts", &order.request_id).run(async |tx| {
        onceward::label(tx, "customer", &order.customer).await?;
        outbox.send(tx, Outgoing::message("receipts", order.customer.clone())).await?;
        if is_first {
            outbox.send(tx, Outgoing::message("warehouse", "the shop has opened")).await?;
        }
        Ok(())
    });
    Ok(send.await.map(drop)?)
}

/// Plays the banks, and the provider's webhook.
async fn confirm_charges(shop: &Routes, charges: &Pool<Connection>) -> Result<()> {
    let mut ticks = interval(Duration::from_millis(1500));
    loop {
        ticks.tick().await;
        for (charge_id, _) in provider::pending(charges)
            .await?
            .into_iter()
            .filter(|(_, amount)| *amount != PRICE * i64::from(TOO_MANY))
        {
            _ = OrderEventServiceClient::new(shop.clone())
                .settle_payment(provider::confirm(charges, charge_id).await?)
                .await;
        }
    }
}
