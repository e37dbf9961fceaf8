//! The bank's work, which the right service and the wrong ones share. None of it is idempotent.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use onceward::Result;
use onceward_test_protos::faults::{ChargeRequest, Order, Receipt, provider_client::ProviderClient};
use onceward_tests::Sql;
use tonic::{Request, Status, transport::Channel};

use crate::history::{Key, Method};

/// A request, read. It is all numbers, so SQL can quote it.
pub struct Job {
    pub key: Key,
    pub amount: i64,
    attempt: i64,
    from: i64,
    to: i64,
}

impl Job {
    pub fn read(request: &Request<Order>, method: Method) -> Result<Self, Status> {
        let number = |text: &str| text.parse().map_err(|_| Status::invalid_argument("not a number"));
        let header =
            |name| number(request.metadata().get(name).and_then(|it| it.to_str().ok()).unwrap_or(""));
        let Order { request_id, from, to, amount } = request.get_ref();
        let key = Key { tenant: header("tenant")?, method: method as i64, number: number(request_id)? };
        Ok(Self { key, amount: *amount, attempt: header("attempt")?, from: *from, to: *to })
    }
}

pub struct Teller {
    provider: ProviderClient<Channel>,
    pub panics_due: AtomicU32,
}

impl Teller {
    pub fn new(provider_url: &str) -> anyhow::Result<Self> {
        let channel = Channel::from_shared(provider_url.to_owned())?.connect_lazy();
        Ok(Self { provider: ProviderClient::new(channel), panics_due: 0.into() })
    }

    /// Debits and credits. Opposite transfers may deadlock, which is one more fault to survive.
    pub async fn transfer(&self, tx: &mut dyn Sql, job: &Job) -> Result<Receipt> {
        let (debit, credit) = (self.debit(tx, job).await?, self.credit(tx, job).await?);
        Ok(Receipt { tenant: job.key.tenant, debit, credit, charge: 0 })
    }

    pub async fn debit(&self, tx: &mut dyn Sql, job: &Job) -> Result<i64> {
        self.post(tx, job, job.from, -job.amount).await
    }

    pub async fn credit(&self, tx: &mut dyn Sql, job: &Job) -> Result<i64> {
        self.post(tx, job, job.to, job.amount).await
    }

    pub async fn charge(&self, job: &Job, idempotency_key: String) -> Result<i64> {
        let Key { tenant, method, number: key } = job.key;
        let reply =
            self.provider.clone().charge(ChargeRequest { idempotency_key, tenant, method, key }).await;
        self.stumble()?;
        Ok(reply.map_err(|_| Status::unavailable("the provider did not answer"))?.into_inner().charge)
    }

    async fn post(&self, tx: &mut dyn Sql, job: &Job, account: i64, change: i64) -> Result<i64> {
        let (id, attempt, Key { tenant, method, number }) = (fastrand::i64(1..), job.attempt, job.key);
        tx.execute(&format!(
            "UPDATE accounts SET balance = balance + {change} WHERE id = {account}; \
             INSERT INTO journal VALUES ({id}, {tenant}, {method}, {number}, {attempt}, {account}, {change})"
        ))
        .await?;
        self.stumble()?;
        Ok(id)
    }

    /// Follows every effect. It fails one time in 200, and panics when told to.
    fn stumble(&self) -> Result<(), Status> {
        if fastrand::bool()
            && self.panics_due.fetch_update(Relaxed, Relaxed, |due| due.checked_sub(1)).is_ok()
        {
            // A panic that prints nothing.
            resume_unwind(Box::new(()));
        }
        if fastrand::u8(..200) == 0 { Err(Status::unavailable("a passing failure")) } else { Ok(()) }
    }
}
