//! A transfer that arrives at a plain endpoint, and is deduplicated by `once`.

use std::{sync::Arc, time::Duration};

use onceward::{Connection, Runtime};
use onceward_test_protos::faults::{Order, Receipt, webhooks_server};
use onceward_tests::Sql;
use prost::Message;
use tonic::{Request, Response, Status};

use super::teller::{Job, Teller};
use crate::history::Method;

pub struct Webhooks<C> {
    pub runtime: Runtime<C>,
    pub teller: Arc<Teller>,
}

#[tonic::async_trait]
impl<C: Connection + Sql> webhooks_server::Webhooks for Webhooks<C> {
    async fn receive(&self, request: Request<Order>) -> Result<Response<Receipt>, Status> {
        let (job, order) = (Job::read(&request, Method::Webhook)?, request.get_ref());
        let once = (self.runtime.once("webhook", &order.request_id))
            .tenant(job.key.tenant.to_string())
            .payload(order.encode_to_vec())
            .timeout(Duration::from_secs(3));
        Ok(Response::new(once.run(async |tx| self.teller.transfer(tx, &job).await).await?.into_inner()))
    }
}
