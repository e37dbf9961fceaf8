//! The checkout service: two local steps with a remote call between them.
//!
//! After a crash, a retry runs the handler again from the top. A step that has committed gives its
//! stored result without running, and the provider knows the charge by its key.

use std::path::Path;

use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use onceward::{Reservation, Result, Runtime};
use tonic::{
    Code, Request, Response, Status,
    transport::{Channel, Server, server::TcpIncoming},
};
use uuid::Uuid;

use crate::{
    database::{self, Connection},
    proto::{
        ChargeRequest, PlaceOrderRequest, PlaceOrderResponse,
        checkout_service_server::{CheckoutService, CheckoutServiceServer},
        payment_service_client::{PaymentServiceClient, PaymentServiceRetryingClient},
    },
};

struct Shop {
    payments: PaymentServiceRetryingClient<Channel>,
}

#[onceward::service]
impl CheckoutService for Shop {
    async fn place_order(
        &self,
        request: Request<PlaceOrderRequest>,
        reservation: &Reservation<Connection>,
    ) -> Result<Response<PlaceOrderResponse>> {
        let order = request.get_ref();

        // The price is the step's result, so a retry charges the same even if the price has changed.
        let amount = reservation.step("hold stock", async |tx| hold_stock(tx, order).await).await?;

        let charge =
            ChargeRequest { request_id: reservation.key_for("payment"), card: order.card.clone(), amount };
        let charge_id = match self.payments.charge(charge).await {
            Ok(reply) => reply.into_inner().charge_id,
            // The provider's own verdict, which it will repeat to every retry.
            Err(error) if error.code() == Code::FailedPrecondition && error.reason().is_none() => {
                reservation.step("return stock", async |tx| return_stock(tx, order).await).await?;
                return Err(Status::failed_precondition("the card was declined").into());
            }
            // The card may have been charged, so the stock stays held for the retry.
            Err(_) => return Err(Status::unavailable("the payment is unconfirmed: please retry").into()),
        };

        let order_id =
            reservation.step("write order", async |tx| write_order(tx, order, &charge_id).await).await?;
        Ok(Response::new(PlaceOrderResponse { order_id, charge_id }))
    }
}

/// Takes the items off the shelf, and returns what they cost.
async fn hold_stock(tx: &mut Connection, order: &PlaceOrderRequest) -> Result<i64> {
    let (item, quantity) = (stock::table.find(&order.item), i64::from(order.quantity));
    if quantity == 0 {
        return Err(Status::invalid_argument("the quantity must be positive").into());
    }
    let update = diesel::update(item.filter(stock::units.ge(quantity)));
    if update.set(stock::units.eq(stock::units - quantity)).execute(tx).await? == 0 {
        return Err(Status::failed_precondition("out of stock").into());
    }
    Ok(item.select(stock::price * quantity).first(tx).await?)
}

async fn return_stock(tx: &mut Connection, order: &PlaceOrderRequest) -> Result<()> {
    let restocked = stock::units.eq(stock::units + i64::from(order.quantity));
    diesel::update(stock::table.find(&order.item)).set(restocked).execute(tx).await?;
    Ok(())
}

async fn write_order(tx: &mut Connection, order: &PlaceOrderRequest, charge_id: &str) -> Result<String> {
    let id = Uuid::new_v4().to_string();
    let row = (
        orders::id.eq(&id),
        orders::item.eq(&order.item),
        orders::quantity.eq(i64::from(order.quantity)),
        orders::charge_id.eq(charge_id),
    );
    diesel::insert_into(orders::table).values(row).execute(tx).await?;
    Ok(id)
}

/// Serves on a free port, and prints its URL.
pub async fn serve(file: &Path, provider_url: &str) -> anyhow::Result<()> {
    let pool = database::open(file, TABLES).await?;
    let runtime = Runtime::builder().database(pool).migrate().single_tenant().build().await?;

    let channel = Channel::from_shared(provider_url.to_owned())?.connect_lazy();
    let shop = Shop { payments: PaymentServiceRetryingClient::new(PaymentServiceClient::new(channel)) };

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    println!("http://{}", incoming.local_addr()?);
    let service = CheckoutServiceServer::new(runtime.wrap(shop));
    Ok(Server::builder().add_service(service).serve_with_incoming(incoming).await?)
}

pub const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units BIGINT NOT NULL, price BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS orders (
        id TEXT PRIMARY KEY, item TEXT NOT NULL, quantity BIGINT NOT NULL, charge_id TEXT NOT NULL
    );
    INSERT OR IGNORE INTO stock VALUES ('teapot', 10, 2500);
";

diesel::table! {
    stock (item) {
        item -> Text,
        units -> BigInt,
        price -> BigInt,
    }
}

diesel::table! {
    orders {
        id -> Text,
        item -> Text,
        quantity -> BigInt,
        charge_id -> Text,
    }
}
