//! An operator who acts at random, through `Runtime::admin`, while the calls and the faults go on.
//!
//! It never forgets a key or overrides a refusal: those are the actions that say they can run a call twice.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use diesel_async::pooled_connection::AsyncDieselConnectionManager;
use futures_util::future::BoxFuture;
use onceward::{
    Outgoing, OutgoingId, Runtime,
    admin::{Admin, AdminError, CallFilter, CallId, CallState, OutboxFilter},
};
use onceward_test_protos::faults::{
    Remittance,
    payments_methods::{BOOK, PURCHASE},
};
use onceward_tests::with_connection_type;
use tokio::{sync::watch, time::sleep};
use tonic::Status;

use crate::{
    clients::CONCURRENCY,
    cluster::Cluster,
    history::{Action, Intervention, Key, Method},
    partner::HANGING_TENANT,
    server::{deadpool, key_of, keyring},
    workload::Workload,
};

const PAUSE: Duration = Duration::from_millis(200);

pub struct Operator {
    bank: Admin,
    clearing: Admin,
    send_from_bank: Sender,
    log: Mutex<Log>,
}

/// Commits calls to an outbox that it does not relay.
type Sender = Box<dyn Fn(Vec<Outgoing>) -> BoxFuture<'static, anyhow::Result<Vec<OutgoingId>>>>;

#[derive(Default)]
pub struct Log {
    /// The name of each action that was carried out.
    pub actions: Vec<&'static str>,
    pub interventions: Vec<Intervention>,
}

impl Operator {
    pub async fn of(cluster: &Cluster, encrypts: bool) -> anyhow::Result<Self> {
        let [bank, clearing] = &cluster.operator_links;
        let ((bank, send_from_bank), (clearing, _)) =
            (connect(&bank.url, encrypts).await?, connect(&clearing.url, encrypts).await?);
        Ok(Self { bank, clearing, send_from_bank, log: Mutex::default() })
    }

    /// Commits `calls` to the banks' outbox, for a bank's poll to find.
    pub async fn send(&self, calls: Vec<Outgoing>) -> anyhow::Result<Vec<OutgoingId>> {
        (self.send_from_bank)(calls).await
    }

    /// Whether an attempt at this call of the banks' outbox has failed.
    pub async fn has_failed(&self, id: OutgoingId) -> bool {
        self.bank.outbox_call(id).await.is_ok_and(|call| call.last_error().is_some())
    }

    pub fn into_log(self) -> Log {
        self.log.into_inner().unwrap()
    }

    /// Deals with parked calls and dead letters, and meddles with calls that needed no help. `started` counts operations.
    pub async fn work(&self, workload: Workload<'_>, started: &watch::Sender<u64>) -> Infallible {
        loop {
            let recent = started.borrow().saturating_sub(fastrand::u64(..2 * CONCURRENCY as u64));
            // A failure is the database's, and the next round finds what this one left.
            _ = tokio::join!(
                self.unpark(),
                self.tend_outbox(),
                self.retry_suspects(),
                self.meddle(workload, recent)
            );
            sleep(PAUSE).await;
        }
    }

    /// Describes the work that the services still have before them.
    pub async fn backlog(&self) -> Vec<String> {
        let mut backlog = Vec::new();
        for admin in [&self.bank, &self.clearing] {
            match admin.outbox_calls(&OutboxFilter::new().limit(3)).await {
                Ok(page) => backlog.extend(page.calls.iter().map(|call| format!("in an outbox: {call:?}"))),
                Err(error) => backlog.push(error.to_string()),
            }
        }
        // Only purchases and bookings: without recovery, a call whose reply could not be stored stays unfinished.
        let ended = [CallState::Completed, CallState::Failed, CallState::Compensated];
        for &state in CallState::ALL.iter().filter(|state| !ended.contains(state)) {
            for method in [PURCHASE, BOOK] {
                match self.bank.calls(&CallFilter::new().method(method).state(state).limit(3)).await {
                    Ok(page) => backlog.extend(page.calls.iter().map(|call| format!("{call:?}"))),
                    Err(error) => backlog.push(error.to_string()),
                }
            }
        }
        backlog
    }

    async fn unpark(&self) -> Result<(), AdminError> {
        for call in self.bank.calls(&CallFilter::new().state(CallState::Parked)).await?.calls {
            let method = if call.method == BOOK.name() { Method::Book } else { Method::Purchase };
            let [tenant, number] =
                [&call.tenant.unwrap_or_default(), &call.key].map(|it| it.parse().expect("it is a number"));
            self.resume_or_compensate(Key { tenant, method: method as i64, number }).await;
        }
        Ok(())
    }

    /// Acts on the latest purchase or booking up to operation `n`, which may be running, finished or yet to arrive.
    async fn meddle(&self, workload: Workload<'_>, n: u64) {
        let mut keys = (0..=n).rev().take(CONCURRENCY).map(|n| workload.plan(n).key);
        if let Some(key) = keys.find(|key| key.has_recovery()) {
            self.resume_or_compensate(key).await;
        }
    }

    async fn resume_or_compensate(&self, key: Key) {
        let method = if key.is_for(Method::Book) { BOOK } else { PURCHASE };
        let id = CallId::new(&key.tenant.to_string(), method, key.number.to_string());
        if fastrand::u8(..3) == 0 {
            let status = Status::failed_precondition(format!("cancelled, ticket {}", fastrand::u32(..)));
            self.intervene(key, Action::Compensate, self.bank.compensate(id, Some(status))).await;
        } else if self.bank.resume(id).await.is_ok() {
            self.log.lock().unwrap().actions.push("resume");
        }
    }

    /// Retries or discards each dead remittance, and now and then one that is on its way.
    async fn tend_outbox(&self) -> Result<(), AdminError> {
        let remittances = || OutboxFilter::new().service("faults.v1.Clearing");
        let mut calls = self.bank.outbox_calls(&remittances().dead()).await?.calls;
        if fastrand::u8(..4) == 0 {
            calls.extend(fastrand::choice(self.bank.outbox_calls(&remittances().limit(10)).await?.calls));
        }
        for call in calls {
            let remittance: Remittance = call.decode().expect("the clearing service is sent only these");
            self.retry_or_discard(call.id(), key_of(&remittance.credit.unwrap_or_default())).await;
        }
        Ok(())
    }

    /// Retries the partner's hanging calls that were taken for the cause of their process's deaths.
    ///
    /// Such a call is always running, so in a long run some are in five kills in a row by chance. No relay can tell that from a call
    /// which does kill its process. Any other dead letter of the partner's is left for the checker to find.
    async fn retry_suspects(&self) -> Result<(), AdminError> {
        let dead = OutboxFilter::new().service("faults.v1.Partner").tenant(HANGING_TENANT).dead();
        for call in self.bank.outbox_calls(&dead).await?.calls {
            if call.last_error().is_some_and(|error| error.contains("kept dying")) {
                self.bank.outbox_retry(call.id()).await?;
                self.log.lock().unwrap().actions.push("retry of a hanging call");
            }
        }
        Ok(())
    }

    async fn retry_or_discard(&self, id: OutgoingId, key: Key) {
        if fastrand::u8(..4) == 0 {
            self.intervene(key, Action::Discard, self.bank.outbox_discard(id)).await;
        } else if self.bank.outbox_retry(id).await.is_ok() {
            self.log.lock().unwrap().actions.push("retry");
        }
    }

    async fn intervene(
        &self,
        key: Key,
        action: Action,
        request: impl Future<Output = Result<(), AdminError>>,
    ) {
        let confirmed = match request.await {
            Ok(()) => true,
            Err(AdminError::Database(_)) => false,
            Err(_) => return,
        };
        let mut log = self.log.lock().unwrap();
        log.interventions.push(Intervention { key, action, confirmed });
        log.actions.extend(confirmed.then_some(match action {
            Action::Compensate => "compensate",
            Action::Discard => "discard",
        }));
    }
}

async fn connect(url: &str, encrypts: bool) -> anyhow::Result<(Admin, Sender)> {
    with_connection_type!(url, C => {
        let pool = deadpool(AsyncDieselConnectionManager::<C>::new(url))?;
        let builder = Runtime::builder().database(pool).multi_tenant().callers_share_keys().no_sweep();
        let runtime = if encrypts { builder.encrypt(keyring()) } else { builder }.build().await?;
        let (admin, outbox) = (runtime.admin(), runtime.outbox().await?);
        let send: Sender = Box::new(move |calls| {
            let (runtime, outbox) = (runtime.clone(), outbox.clone());
            Box::pin(async move {
                let mut ids = Vec::new();
                let send_all = async |tx: &mut C| {
                    for call in calls {
                        ids.push(outbox.send(tx, call).await?);
                    }
                    Ok(())
                };
                runtime.once("operator", fastrand::u64(..).to_string()).tenant("operator").run(send_all).await?;
                Ok(ids)
            })
        });
        Ok((admin, send))
    })
}
