//! Partial failures. The banks' outbox has a backlog for a partner that fails for one method, one tenant and one kind of call, and
//! hangs for another tenant. That lasts through all the other faults, while healthy calls to the same partner must keep moving.

use std::{collections::HashSet, convert::Infallible, sync::Arc, sync::Mutex, time::Duration, time::Instant};

use onceward::Outgoing;
use onceward_test_protos::faults::{Bulletin, Empty, bulletin::Answer, partner_calls, partner_plain_server};
use tokio::{sync::watch, time::sleep};
use tonic::{Request, Response, Status};

use crate::{cluster::Cluster, databases::Service, operator::Operator};

/// How long a healthy call may take, once the banks' faults have passed. That allows for the lease of one that was killed.
const LIMIT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(250);

/// The partner never answers this tenant until it is mended.
pub const HANGING_TENANT: &str = "hanging";

/// How many calls of each failing sort there are.
const BACKLOG: u64 = 250;

/// How many healthy calls are sent after the last fault, when no delay has an excuse.
const LAST_CALLS: usize = 4;

#[derive(Clone, Default)]
pub struct Partner(Arc<State>);

#[derive(Default)]
struct State {
    is_mended: watch::Sender<bool>,
    /// The ids of the calls that have been committed, and of those that the partner has accepted.
    sent: Mutex<Vec<u64>>,
    accepted: Mutex<HashSet<u64>>,
    findings: Mutex<Findings>,
}

#[derive(Clone, Default)]
pub struct Findings {
    /// Each healthy call that was held up, with no fault to explain it.
    pub holdups: Vec<String>,
    pub healthy_calls: usize,
    pub longest_wait: Duration,
}

impl Partner {
    pub async fn send_backlog(&self, operator: &Operator) -> anyhow::Result<()> {
        let sorts = [
            (partner_calls::refund as fn(Bulletin) -> Outgoing, "healthy", Answer::Internal),
            (partner_calls::notify, "throttled", Answer::Throttled),
            (partner_calls::notify, "mixed", Answer::Internal),
            (partner_calls::notify, HANGING_TENANT, Answer::Never),
        ];
        for (method, tenant, answer) in sorts {
            let ids: Vec<_> = (0..BACKLOG).map(|_| fastrand::u64(..)).collect();
            let calls = ids.iter().map(|&id| method(Bulletin { id, answer: answer.into() }).tenant(tenant));
            operator.send(calls.collect()).await?;
            self.0.sent.lock().unwrap().extend(ids);
        }
        Ok(())
    }

    /// Keeps sending healthy calls, one at a time.
    pub async fn watch(&self, cluster: &Cluster, operator: &Operator) -> Infallible {
        loop {
            self.send_healthy(cluster, operator).await;
            sleep(PAUSE).await;
        }
    }

    /// Sends a few more, and then ends the partner's failures.
    pub async fn mend(&self, cluster: &Cluster, operator: &Operator) {
        for _ in 0..LAST_CALLS {
            self.send_healthy(cluster, operator).await;
        }
        self.0.is_mended.send_replace(true);
    }

    pub fn findings(&self) -> Findings {
        self.0.findings.lock().unwrap().clone()
    }

    /// The calls that were committed and have not been accepted.
    pub fn missing(&self) -> Vec<u64> {
        let accepted = self.0.accepted.lock().unwrap();
        self.0.sent.lock().unwrap().iter().copied().filter(|id| !accepted.contains(id)).collect()
    }

    /// Sends one call and waits for it. Every other one shares both its tenant and its method with calls that fail.
    ///
    /// Such a call that has itself failed once looks like those, and waits among them. So only an attempt is waited for.
    async fn send_healthy(&self, cluster: &Cluster, operator: &Operator) {
        let (id, tenant) = (fastrand::u64(..), ["healthy", "mixed"][self.findings().healthy_calls % 2]);
        let call = partner_calls::notify(Bulletin { id, ..Bulletin::default() }).tenant(tenant);
        let Ok(sent) = operator.send(vec![call]).await else { return };
        self.0.sent.lock().unwrap().push(id);
        let (sent_at, mut waited) = (Instant::now(), Duration::ZERO);
        while waited <= LIMIT
            && !self.0.accepted.lock().unwrap().contains(&id)
            && !operator.has_failed(sent[0]).await
        {
            let banks = cluster.servers.iter().filter(|server| server.service == Service::Bank);
            waited =
                banks.map(|bank| bank.excuses.unexcused_since(sent_at)).min().unwrap_or_default().max(waited);
            sleep(PAUSE / 5).await;
        }
        let mut findings = self.0.findings.lock().unwrap();
        findings.healthy_calls += 1;
        findings.longest_wait = findings.longest_wait.max(waited);
        findings.holdups.extend(
            (waited > LIMIT)
                .then(|| format!("a call of the tenant `{tenant}` had no attempt in {waited:.1?}")),
        );
    }

    async fn answer(&self, bulletin: Bulletin) -> Result<Response<Empty>, Status> {
        match bulletin.answer() {
            _ if *self.0.is_mended.borrow() => {}
            Answer::Ok => {}
            Answer::Internal => return Err(Status::internal("broken")),
            Answer::Throttled => return Err(Status::resource_exhausted("too many calls")),
            Answer::Never => _ = self.0.is_mended.subscribe().wait_for(|is_mended| *is_mended).await,
        }
        self.0.accepted.lock().unwrap().insert(bulletin.id);
        Ok(Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl partner_plain_server::Partner for Partner {
    async fn notify(&self, request: Request<Bulletin>) -> Result<Response<Empty>, Status> {
        self.answer(request.into_inner()).await
    }

    async fn refund(&self, request: Request<Bulletin>) -> Result<Response<Empty>, Status> {
        self.answer(request.into_inner()).await
    }
}
