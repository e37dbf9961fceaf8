//! Banks that do without onceward, and get it wrong. They show that the checker can fail.

use std::sync::Arc;

use onceward::{Error, Result};
use onceward_test_protos::faults::{Order, Receipt, bank_plain_server::Bank};
use onceward_tests::probe::AnyPool;
use tonic::{Request, Response, Status};

use super::teller::{Job, Teller};
use crate::{
    flaw::Flaw,
    history::{Key, Method},
};

pub struct WrongBank {
    pub flaw: Flaw,
    pub on_sqlite: bool,
    pub pool: Arc<dyn AnyPool>,
    pub teller: Arc<Teller>,
}

/// Finishes each call, even one whose caller has gone. A dropped one would leave its transaction open
/// in the pool, and stall every writer: a second flaw, on top of the chosen one.
pub struct Finishing(pub Arc<WrongBank>);

impl Finishing {
    async fn finish(&self, job: Job) -> Result<Response<Receipt>, Status> {
        let bank = self.0.clone();
        let answer = tokio::spawn(async move { bank.answer(&job).await }).await;
        Ok(Response::new(answer.map_err(Error::internal)??))
    }
}

#[tonic::async_trait]
impl Bank for Finishing {
    async fn transfer(&self, request: Request<Order>) -> Result<Response<Receipt>, Status> {
        self.finish(Job::read(&request, Method::Transfer)?).await
    }

    async fn pay(&self, request: Request<Order>) -> Result<Response<Receipt>, Status> {
        self.finish(Job::read(&request, Method::Pay)?).await
    }

    async fn pay_or_wait(&self, request: Request<Order>) -> Result<Response<Receipt>, Status> {
        self.finish(Job::read(&request, Method::PayOrWait)?).await
    }

    async fn linger(&self, _: Request<Order>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

impl WrongBank {
    async fn answer(&self, job: &Job) -> Result<Receipt> {
        let Key { tenant, method, number } = job.key;
        let scope = if self.flaw == Flaw::SharedKeys { 0 } else { tenant };
        let name = format!("{scope} {method} {number}");
        let mut pooled = self.pool.checkout().await?;
        let connection = pooled.sql();
        if self.on_sqlite {
            connection.execute("PRAGMA busy_timeout = 3000").await?;
        }

        let stored =
            connection.texts(&format!("SELECT reply AS v FROM replies WHERE name = '{name}'")).await?;
        if let Some(reply) = stored.first() {
            let numbers: Vec<_> = reply.split(' ').flat_map(str::parse).collect();
            let [amount, tenant, debit, credit, charge] = numbers[..] else { unreachable!("we wrote it") };
            if tenant == job.key.tenant && amount != job.amount {
                return Err(Status::invalid_argument("the key was used for another amount").into());
            }
            return Ok(Receipt { tenant, debit, credit, charge });
        }

        let mut receipt = Receipt::default();
        let written = &mut receipt;
        connection
            .nest(Box::new(move |tx, ()| {
                Box::pin(async move {
                    *written = self.teller.transfer(tx, job).await?;
                    Ok(())
                })
            }))
            .await?;
        if method != Method::Transfer as i64 {
            receipt.charge = self.teller.charge(job, format!("{:?}", job.key)).await?;
        }

        if self.flaw != Flaw::NoDedup {
            let Receipt { tenant, debit, credit, charge } = receipt;
            let reply = format!("{} {tenant} {debit} {credit} {charge}", job.amount);
            connection.execute(&format!("INSERT INTO replies VALUES ('{name}', '{reply}')")).await?;
        }
        Ok(receipt)
    }
}
