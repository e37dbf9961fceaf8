//! The bank as a user of onceward would write it.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use onceward::{Connection, Reservation, Result};
use onceward_test_protos::faults::{Order, Receipt, bank_server::Bank};
use onceward_tests::Sql;
use tonic::{Request, Response, Status};

use super::teller::{Job, Teller};
use crate::history::Method;

pub struct RightBank<C> {
    teller: Arc<Teller>,
    connection: PhantomData<fn(C)>,
}

#[onceward::service]
impl<C: Connection + Sql> Bank for RightBank<C> {
    async fn transfer(&self, request: Request<Order>, tx: &mut C) -> Result<Response<Receipt>> {
        let receipt = self.teller.transfer(tx, &Job::read(&request, Method::Transfer)?).await?;
        if fastrand::u8(..20) == 0 {
            return Err(Status::failed_precondition(format!("declined entry {}", receipt.debit)).into());
        }
        Ok(Response::new(receipt))
    }

    async fn pay(&self, request: Request<Order>, reservation: &Reservation<C>) -> Result<Response<Receipt>> {
        self.pay_in_steps(&Job::read(&request, Method::Pay)?, reservation).await
    }

    async fn pay_or_wait(
        &self,
        request: Request<Order>,
        reservation: &Reservation<C>,
    ) -> Result<Response<Receipt>> {
        self.pay_in_steps(&Job::read(&request, Method::PayOrWait)?, reservation).await
    }

    async fn linger(&self, request: Request<Order>, _tx: &mut C) -> Result<Response<Receipt>> {
        tokio::time::sleep(Duration::from_millis(request.get_ref().amount.unsigned_abs())).await;
        Ok(Response::new(Receipt::default()))
    }
}

impl<C: Connection + Sql> RightBank<C> {
    pub fn new(teller: Arc<Teller>) -> Self {
        Self { teller, connection: PhantomData }
    }

    async fn pay_in_steps(&self, job: &Job, reservation: &Reservation<C>) -> Result<Response<Receipt>> {
        let debit = reservation.step("debit", async |tx| self.teller.debit(tx, job).await).await?;
        let charge = self.teller.charge(job, reservation.key_for("provider")).await?;
        let credit = reservation.step("credit", async |tx| self.teller.credit(tx, job).await).await?;
        Ok(Response::new(Receipt { tenant: job.key.tenant, debit, credit, charge }))
    }
}
