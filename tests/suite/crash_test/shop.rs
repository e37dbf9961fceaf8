//! The gallery's handlers. Each [`Mistake`] stands beside the code that mends it.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use onceward::{Connection, Error, Outbox, Outgoing, Reservation, Result};
use onceward_test_protos::gallery::{
    Order, Payment, Receipt, payments_calls, payments_client::PaymentsRetryingClient, shop_server,
    stock_calls, stock_server,
};
use onceward_tests::{Database, Sql};
use tonic::{Request, Response, Status, transport::Channel};

use super::remotes::Gateway;

const TAKE_ITEM: &str = "UPDATE counters SET n = n - 1 WHERE id = 1";
const RETURN_ITEM: &str = "UPDATE counters SET n = n + 1 WHERE id = 1";
const PRICE: &str = "SELECT n AS v FROM counters WHERE id = 2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    WriteOutsideTx,
    WriteOutsideStep,
    SendOutsideOutbox,
    RandomRemoteKey,
    PriceReadOutsideStep,
    StepChosenByPrice,
    RandomStepName,
    ChargeInDryRun,
    MissingCompensation,
    LateCompensation,
    BareClientFault,
}

pub struct Shop<C> {
    pub mistake: Option<Mistake>,
    /// Gives connections that onceward knows nothing of.
    pub database: Arc<Database>,
    pub outbox: Outbox<C>,
    pub payments: PaymentsRetryingClient<Channel>,
    pub gateway: Arc<Gateway>,
}

#[onceward::service]
impl<C: Connection + Sql> shop_server::Shop for Shop<C> {
    async fn give(&self, request: Request<Order>, tx: &mut C) -> Result<Response<Receipt>> {
        let is_dry_run = request.get_ref().validate_only;
        if self.makes(Mistake::WriteOutsideTx) && !is_dry_run {
            self.database.execute(TAKE_ITEM).await;
        } else {
            tx.execute(TAKE_ITEM).await?;
        }
        tx.execute("INSERT INTO effects VALUES ('order')").await?;
        if !self.makes(Mistake::SendOutsideOutbox) {
            self.outbox.send(tx, Outgoing::message("receipts", "")).await?;
        } else if !is_dry_run {
            self.gateway.post("receipt", "", 0).await?;
        }
        self.outbox.send(tx, Outgoing::message("reminders", "").after(Duration::from_secs(3600))).await?;
        Ok(Response::new(Receipt { cents: 0 }))
    }

    async fn sell(&self, request: Request<Order>, reservation: &Reservation<C>) -> Result<Response<Receipt>> {
        let reference = request.into_inner().request_id;
        let held_at = self.hold_item(reservation).await?;
        let price_unless =
            async |mistake| if self.makes(mistake) { self.database.number(PRICE).await } else { held_at };
        let cents = price_unless(Mistake::PriceReadOutsideStep).await;
        let price = price_unless(Mistake::StepChosenByPrice).await;
        if self.makes(Mistake::BareClientFault) {
            return Err(Status::failed_precondition("no paper").into());
        }
        let wrapping = if price > 2500 { "wrap in silk" } else { "wrap in paper" };
        reservation.step(wrapping, async |_| Ok(())).await?;

        let refund = Payment { reference: reference.clone(), ..Payment::default() };
        let add_refund = reservation.step("prepare refund", async |tx| {
            reservation.add_compensation(tx, payments_calls::refund(refund)).await
        });
        if self.makes(Mistake::LateCompensation) {
            self.charge(reservation, reference, cents).await?;
            add_refund.await?;
        } else {
            add_refund.await?;
            self.charge(reservation, reference, cents).await?;
        }
        Ok(Response::new(Receipt { cents }))
    }

    async fn pay_out(&self, _: Request<Order>, reservation: &Reservation) -> Result<Response<Receipt>> {
        if reservation.validate_only() && !self.makes(Mistake::ChargeInDryRun) {
            return Ok(Response::new(Receipt::default()));
        }
        let cents =
            if self.makes(Mistake::PriceReadOutsideStep) { self.database.number(PRICE).await } else { 2500 };
        self.gateway.post("payout", &self.remote_key(reservation, "payout"), cents).await?;
        self.gateway.post("fee", &reservation.key_for("fee"), 30).await?;
        Ok(Response::new(Receipt { cents }))
    }
}

impl<C: Connection + Sql> Shop<C> {
    fn makes(&self, mistake: Mistake) -> bool {
        self.mistake == Some(mistake)
    }

    /// Returns the item's price.
    async fn hold_item(&self, reservation: &Reservation<C>) -> Result<i64> {
        let is_outside = self.makes(Mistake::WriteOutsideStep) && !reservation.validate_only();
        if is_outside {
            self.database.execute(TAKE_ITEM).await;
        }
        let mut name = "hold item".to_owned();
        if self.makes(Mistake::RandomStepName) {
            name = format!("hold item {}", fastrand::u64(..));
        }
        let hold = reservation.step(&name, async |tx| {
            if !self.makes(Mistake::MissingCompensation) {
                reservation.add_compensation(tx, stock_calls::restock(Order::default())).await?;
            }
            if !is_outside {
                tx.execute(TAKE_ITEM).await?;
            }
            Ok(tx.numbers(PRICE).await?[0])
        });
        hold.await
    }

    async fn charge(&self, reservation: &Reservation<C>, reference: String, cents: i64) -> Result<()> {
        // A map is encoded in another order each time, which must not count as a change. It would only clutter a failure.
        let labels = ('a'..='h').filter(|_| self.mistake.is_none());
        let payment = Payment {
            request_id: self.remote_key(reservation, "charge"),
            cents,
            reference,
            labels: labels.map(|name| (name.to_string(), String::new())).collect(),
            validate_only: reservation.validate_only() && !self.makes(Mistake::ChargeInDryRun),
        };
        self.payments.get_fee(Payment::default()).await?;
        match self.payments.charge(payment).await {
            Ok(_) => Ok(()),
            Err(error) if error.code() == tonic::Code::FailedPrecondition && error.reason().is_none() => {
                Err(Error::compensate(Status::failed_precondition("declined")))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn remote_key<D>(&self, reservation: &Reservation<D>, label: &str) -> String {
        if self.makes(Mistake::RandomRemoteKey) {
            fastrand::u64(..).to_string()
        } else {
            reservation.key_for(label)
        }
    }
}

pub struct Stock<C>(pub PhantomData<fn(C)>);

#[onceward::service]
impl<C: Connection + Sql> stock_server::Stock for Stock<C> {
    async fn restock(&self, _: Request<Order>, tx: &mut C) -> Result<Response<Receipt>> {
        tx.execute(RETURN_ITEM).await.map(|()| Response::new(Receipt::default()))
    }
}
