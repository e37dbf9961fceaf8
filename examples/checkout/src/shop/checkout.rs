//! The checkout service: local steps around a remote call and a wait, with a compensation for each thing that may need undoing.
//!
//! After a crash or an error, recovery runs the handler again from the top. A step that has committed gives its
//! stored result without running. So does the charge, once it is answered. Until then the provider knows it by its key.
//!
//! The wait ends the attempt. When the webhook comes or the time is up, the handler runs again in the same way.
//!
//! To turn an order down for good, the handler returns [`Error::compensate`]. That error becomes the call's
//! outcome, and the compensations that its steps have added are sent, newest first.

use std::time::{Duration, SystemTime};

use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use onceward::{Error, Event, Json, Outbox, Outgoing, Reservation, Result};
use tonic::{Code, Request, Response, Status, transport::Channel};
use uuid::Uuid;

use super::tables::{orders, stock};
use crate::{
    database::Connection,
    proto::{
        ChargeRequest, PlaceOrderRequest, PlaceOrderResponse, RefundRequest, RestockRequest,
        checkout_service_server::CheckoutService, payment_service_client::PaymentServiceRetryingClient,
        refund_service_calls, stock_service_calls,
    },
};

/// Whether a charge has been paid. Its key is the charge's id.
pub const SETTLED: Event<bool> = Event::new("payment settled");

/// How long the stock is held for a payment that is pending. A real shop would give it minutes.
const HOLD: Duration = Duration::from_secs(4);

const HOUR: Duration = Duration::from_secs(60 * 60);

pub struct Checkout {
    pub outbox: Outbox<Connection>,
    pub payments: PaymentServiceRetryingClient<Channel>,
}

#[onceward::service]
impl CheckoutService for Checkout {
    async fn place_order(
        &self,
        request: Request<PlaceOrderRequest>,
        reservation: &Reservation<Connection>,
    ) -> Result<Response<PlaceOrderResponse>> {
        let order = request.get_ref();

        // The price is the step's result, so every attempt charges the same even if the price has changed.
        let amount = reservation
            .step("hold stock", async |tx| {
                let (item, quantity) = (order.item.clone(), order.quantity);
                let restock = RestockRequest { item, quantity, ..Default::default() };
                reservation.add_compensation(tx, stock_service_calls::restock(restock)).await?;
                hold_stock(tx, order).await
            })
            .await?;

        // The refund commits before the charge is sent, so no crash leaves a charge that nothing would undo.
        reservation
            .step("prepare refund", async |tx| {
                let refund =
                    RefundRequest { charge_key: reservation.key_for("payment"), ..Default::default() };
                reservation.add_compensation(tx, refund_service_calls::refund(refund)).await
            })
            .await?;

        let charge = reservation.remote("payment", async |key| self.charge(key, order, amount).await).await?;
        let Json(Some(charge_id)) = charge else {
            return Err(Error::compensate(Status::failed_precondition("the card was declined")));
        };

        let Some(true) = reservation.wait_for(SETTLED.of(&charge_id), HOLD).await? else {
            return Err(Error::compensate(Status::failed_precondition("the payment was not confirmed")));
        };

        let order_id = reservation
            .step("write order", async |tx| {
                reservation.forbid_cancel(tx).await?;
                let reminder = Outgoing::message("reminders", order.request_id.clone());
                self.outbox.send(tx, reminder.at(delivery_time(order) - HOUR)).await?;
                write_order(tx, order, &charge_id).await
            })
            .await?;
        Ok(Response::new(PlaceOrderResponse { order_id, charge_id }))
    }
}

impl Checkout {
    /// Returns the charge's id, or none if the card was declined. Either is an answer, which `remote` stores.
    async fn charge(
        &self,
        key: String,
        order: &PlaceOrderRequest,
        amount: i64,
    ) -> Result<Json<Option<String>>> {
        match self.payments.charge(ChargeRequest { request_id: key, card: order.card.clone(), amount }).await
        {
            Ok(reply) => Ok(Json(Some(reply.into_inner().charge_id))),
            // The provider's own verdict, which it would repeat to every attempt.
            Err(error) if error.code() == Code::FailedPrecondition && error.reason().is_none() => {
                Ok(Json(None))
            }
            // The card may have been charged, so nothing is undone. Recovery tries again, or parks the call.
            Err(error) => Err(error.into()),
        }
    }
}

/// Takes the items off the shelf, and returns what they cost.
///
/// It fails with `compensate` though there is nothing to undo yet: in a resumed call, a bare client fault such as
/// `FAILED_PRECONDITION` would park the call for an operator.
async fn hold_stock(tx: &mut Connection, order: &PlaceOrderRequest) -> Result<i64> {
    let (item, quantity) = (stock::table.find(&order.item), i64::from(order.quantity));
    if quantity == 0 {
        return Err(Error::compensate(Status::invalid_argument("the quantity must be positive")));
    }
    if delivery_time(order) > SystemTime::now() + HOUR * 24 * 365 {
        return Err(Error::compensate(Status::invalid_argument("the delivery must be within a year")));
    }
    let update = diesel::update(item.filter(stock::units.ge(quantity)));
    if update.set(stock::units.eq(stock::units - quantity)).execute(tx).await? == 0 {
        return Err(Error::compensate(Status::failed_precondition("out of stock")));
    }
    Ok(item.select(stock::price * quantity).first(tx).await?)
}

/// Books the delivery slot, which another order may have taken while the card was being charged.
async fn write_order(tx: &mut Connection, order: &PlaceOrderRequest, charge_id: &str) -> Result<String> {
    let id = Uuid::new_v4().to_string();
    let row = (
        orders::id.eq(&id),
        orders::item.eq(&order.item),
        orders::quantity.eq(i64::from(order.quantity)),
        orders::delivery_slot.eq(i64::from(order.delivery_slot)),
        orders::charge_id.eq(charge_id),
    );
    let insert = diesel::insert_into(orders::table).values(row);
    if insert.on_conflict(orders::delivery_slot).do_nothing().execute(tx).await? == 0 {
        return Err(Error::compensate(Status::failed_precondition("the delivery slot is taken")));
    }
    onceward::label(tx, "order", &id).await?;
    Ok(id)
}

fn delivery_time(order: &PlaceOrderRequest) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(order.delivery_slot.into())
}
