//! The writes and remote calls that the right services and the wrong ones share. None of it is idempotent.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use onceward::Result;
use onceward_test_protos::faults::{
    ChargeRequest, Order, Posting, Receipt, Remittance, provider_client::ProviderClient,
};
use onceward_tests::Sql;
use tonic::{Request, Status, transport::Channel};
use tracing::{Instrument, info_span};

use crate::{
    cluster::channel,
    history::{Finding, Key, Method},
};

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

    pub fn debit(&self) -> Posting {
        Posting { account: self.from, change: -self.amount, ..self.credit() }
    }

    pub fn credit(&self) -> Posting {
        let Key { tenant, method, number } = self.key;
        Posting { tenant, method, number, attempt: self.attempt, account: self.to, change: self.amount }
    }
}

/// The operation that a posting belongs to.
pub fn key_of(&Posting { tenant, method, number, .. }: &Posting) -> Key {
    Key { tenant, method, number }
}

pub struct Teller {
    pub provider: ProviderClient<Channel>,
    pub panics_due: AtomicU32,
}

impl Teller {
    pub fn new(provider_url: &str) -> Self {
        Self { provider: ProviderClient::new(channel(provider_url)), panics_due: 0.into() }
    }

    /// Debits and credits. Opposite transfers may deadlock, which is one more fault to survive.
    pub async fn transfer(&self, tx: &mut dyn Sql, job: &Job) -> Result<Receipt> {
        let (debit, credit) = (self.debit(tx, job).await?, self.credit(tx, job).await?);
        Ok(Receipt { tenant: job.key.tenant, debit, credit, charge: 0 })
    }

    pub async fn debit(&self, tx: &mut dyn Sql, job: &Job) -> Result<i64> {
        self.post(tx, job.debit()).await
    }

    pub async fn credit(&self, tx: &mut dyn Sql, job: &Job) -> Result<i64> {
        self.post(tx, job.credit()).await
    }

    pub async fn charge(&self, job: &Job, idempotency_key: String) -> Result<i64> {
        let Key { tenant, method, number: key } = job.key;
        let request = ChargeRequest { idempotency_key, tenant, method, key };
        let reply = self.provider.clone().charge(request).instrument(info_span!("the provider")).await;
        self.stumble()?;
        Ok(reply.map_err(|_| Status::unavailable("the provider did not answer"))?.into_inner().charge)
    }

    /// Returns the id of its journal entry.
    pub async fn post(&self, tx: &mut dyn Sql, posting: Posting) -> Result<i64> {
        let (id, Posting { tenant, method, number, attempt, account, change }) =
            (fastrand::i64(1..), posting);
        let sql = format!(
            "UPDATE accounts SET balance = balance + {change} WHERE id = {account} AND tenant = '{tenant}'; \
             INSERT INTO journal VALUES ({id}, {tenant}, {method}, {number}, {attempt}, {account}, {change})"
        );
        self.write(tx, &sql).await.map(|()| id)
    }

    /// Undoes a posting, or does nothing if it has not been made. So one that arrives after its reversal stays, and shows.
    pub async fn reverse(&self, tx: &mut dyn Sql, posting: Posting) -> Result<()> {
        let Posting { tenant, method, number, account, change, .. } = posting;
        let of_key = format!("tenant = '{tenant}' AND method = {method} AND number = {number}");
        let made = format!("SELECT COUNT(*) AS v FROM journal WHERE {of_key} AND account = {account}");
        if tx.numbers(&made).await? == [0] {
            return Ok(());
        }
        let (ordinal, change) =
            (tx.numbers(&format!("SELECT COUNT(*) AS v FROM reversals WHERE {of_key}")).await?[0], -change);
        let sql = format!(
            "UPDATE accounts SET balance = balance + {change} WHERE id = {account} AND tenant = '{tenant}'; \
             INSERT INTO reversals VALUES ({tenant}, {method}, {number}, {ordinal}, {account}, {change})"
        );
        self.write(tx, &sql).await
    }

    /// Notes a remittance, with its place among those of its order key. The counter stays locked until the transaction
    /// ends, so that is its place in commit order.
    pub async fn note(&self, tx: &mut dyn Sql, remittance: &Remittance) -> Result<()> {
        let Remittance { debit, order_key, credit, .. } = remittance;
        let Key { tenant, method, number } = key_of(&credit.unwrap_or_default());
        let counter = format!("tenant = '{tenant}' AND order_key = {order_key}");
        tx.execute(&format!("UPDATE ordinals SET ordinal = ordinal + 1 WHERE {counter}")).await?;
        let ordinal = tx
            .numbers(&format!("SELECT ordinal AS v FROM ordinals WHERE {counter}"))
            .await?
            .pop()
            .unwrap_or(0);
        let sql = format!(
            "INSERT INTO notices VALUES ({tenant}, {method}, {number}, {debit}, {order_key}, {ordinal})"
        );
        self.write(tx, &sql).await
    }

    pub async fn note_finding(&self, tx: &mut dyn Sql, job: &Job, finding: Finding) -> Result<()> {
        let (Key { tenant, method, number }, finding) = (job.key, finding as u8);
        self.write(tx, &format!("INSERT INTO findings VALUES ({tenant}, {method}, {number}, {finding})"))
            .await
    }

    async fn write(&self, tx: &mut dyn Sql, sql: &str) -> Result<()> {
        tx.execute(sql).instrument(info_span!("the handler's SQL")).await?;
        Ok(self.stumble()?)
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
