//! The second service. It takes each remittance from the bank's outbox, and sends its credit back through its own.

use std::sync::Arc;

use onceward::{Connection, Outbox, Result, Runtime, Wrapped};
use onceward_test_protos::faults::{
    Empty, Order, Receipt, Remittance,
    clearing_server::{self, ClearingServer},
    payments_calls,
    payments_client::PaymentsClient,
};
use onceward_tests::Sql;
use tonic::{Request, Response, Status};

use super::{metadata::name_tenant, teller::Teller, until_ok};
use crate::cluster::channel;

pub struct Clearing<C> {
    outbox: Outbox<C>,
    teller: Arc<Teller>,
}

pub async fn start<C: Connection + Sql>(
    runtime: &Runtime<C>,
    teller: Arc<Teller>,
    bank_url: &str,
) -> ClearingServer<Wrapped<Clearing<C>, C>> {
    let outbox = until_ok(async || runtime.outbox().await).await;
    outbox.relay(PaymentsClient::with_interceptor(channel(bank_url), name_tenant));
    ClearingServer::new(runtime.wrap(Clearing { outbox, teller }))
}

#[onceward::service]
impl<C: Connection + Sql> clearing_server::Clearing for Clearing<C> {
    async fn clear(&self, request: Request<Remittance>, tx: &mut C) -> Result<Response<Empty>> {
        let remittance = request.into_inner();
        self.teller.note(tx, &remittance).await?;
        self.outbox.send(tx, payments_calls::credit(remittance.credit.unwrap_or_default())).await?;
        if fastrand::u8(..50) == 0 {
            return Err(Status::failed_precondition("not today").into());
        }
        Ok(Response::new(Empty {}))
    }

    async fn ping(&self, _: Request<Order>, _tx: &mut C) -> Result<Response<Receipt>> {
        Ok(Response::new(Receipt::default()))
    }
}
