//! The generated client inside code that can run again, where a call with no stable key would have its effect on each run.

use onceward::{CallError, Outgoing, Reservation, Result};
use onceward_test_protos::probe::{
    bank_service_calls,
    bank_service_server::{BankService, BankServiceServer},
};
use onceward_test_protos::recovering::remote_server::{self, Remote, RemoteServer};
use tokio::sync::mpsc;
use tonic::{Response, service::Routes};

use super::*;

type Handled = Result<Response<Reply>>;

/// Handlers that each call another service with no key, and report whether the client refused.
#[derive(Clone)]
struct Caller {
    downstream: SocketAddr,
    reports: mpsc::UnboundedSender<[bool; 2]>,
}

impl Caller {
    async fn call(&self) -> Handled {
        let plain = bank(&Client::default(), self.downstream);
        let minting = bank(&Client::builder().mint_keys(true).build().unwrap(), self.downstream);
        let unsafe_calls = [plain.transfer(unkeyed([])).await, minting.transfer(unkeyed([])).await];

        plain.transfer(keyed("own", [])).await?;
        with_key("scoped", minting.transfer(unkeyed([]))).await?;
        plain.transfer(Command { validate_only: true, ..unkeyed([]) }).await?;
        plain.append(unkeyed([])).await?;
        self.reports.send(unsafe_calls.map(|answer| answer.as_ref().is_err_and(names_the_fix))).unwrap();
        Ok(Response::new(Reply::default()))
    }
}

/// The code is no client fault, or a handler that passed it on would turn its own caller down for good.
fn names_the_fix(error: &CallError) -> bool {
    (error.reason(), error.code(), error.attempts()) == (Some(Reason::KeyRequired), Code::Internal, 0)
        && ["reservation.remote", "outbox", TRANSFER.name()].iter().all(|it| error.to_string().contains(it))
}

#[onceward::service]
impl BankService for Caller {
    async fn transfer(&self, _: Request<Command>, _: &mut SqliteConnection) -> Handled {
        self.call().await
    }

    async fn settle(&self, _: Request<Command>, _: &mut SqliteConnection) -> Handled {
        self.call().await
    }

    async fn charge(&self, _: Request<Command>, reservation: &Reservation<SqliteConnection>) -> Handled {
        reservation.step("call", async |_| Box::pin(self.call()).await.map(drop)).await?;
        Ok(Response::new(Reply::default()))
    }

    async fn append(&self, _: Request<Command>) -> Handled {
        self.call().await
    }

    async fn balance(&self, _: Request<Command>) -> Handled {
        self.call().await
    }
}

#[onceward::service]
impl Remote for Caller {
    async fn reserve(&self, _: Request<Command>, _: &Reservation) -> Handled {
        self.call().await
    }

    async fn reserve_brief(&self, _: Request<Command>, _: &Reservation) -> Handled {
        self.call().await
    }

    /// Only recovery's attempt makes the calls.
    async fn reserve_waiting(&self, _: Request<Command>, reservation: &Reservation) -> Handled {
        if reservation.attempt() == 1 { Err(Status::unavailable("").into()) } else { self.call().await }
    }

    async fn reserve_strict(&self, _: Request<Command>, _: &Reservation) -> Handled {
        self.call().await
    }

    async fn best_effort(&self, _: Request<Command>) -> Handled {
        self.call().await
    }

    async fn best_effort_strict(&self, _: Request<Command>) -> Handled {
        self.call().await
    }
}

#[tokio::test]
async fn code_that_can_run_again_cannot_call_a_deduplicated_method_without_a_stable_key() {
    let (fx, theirs) = (Fixture::sqlite().await, Fixture::sqlite().await);
    let downstream = server(&theirs).start().await;
    let (reports, mut reported) = mpsc::unbounded_channel();
    let caller = Caller { downstream: downstream.address(), reports };
    let runtime = sqlite_runtime(&fx, onceward::RuntimeBuilder::single_tenant).await;
    let routes = Routes::new(BankServiceServer::new(runtime.wrap(caller.clone())))
        .add_service(RemoteServer::new(remote_server::recover(runtime.wrap(caller.clone())).await.unwrap()));
    let (address, _server) = probe::listen(0, routes.clone());
    let client = onceward_tests::Client::new(address);
    let mut expect = async |place: &str, is_refused: bool| {
        assert_eq!(soon(place, reported.recv()).await, Some([is_refused; 2]), "{place}");
    };

    for method in [TRANSFER, CHARGE, RESERVE, BEST_EFFORT, BALANCE] {
        for key in ["key", ""] {
            client.send(&Call::to(method).key(key)).await.executed();
            expect(method.name(), true).await;
        }
    }
    client.send(&Call::to(RESERVE_WAITING).key("key")).await.unwrap_err();
    expect("a resumed call", true).await;
    runtime.once("hook", "key").run(async |_| caller.call().await.map(drop)).await.unwrap();
    expect("once", true).await;

    let (outbox, publisher) = (runtime.outbox().await.unwrap(), caller.clone());
    outbox.relay(BankServiceClient::new(routes));
    outbox.relay_topic("news", async move |_| Ok(publisher.call().await.map(drop)?));
    let sends =
        [("a job", bank_service_calls::transfer(unkeyed([]))), ("a topic", Outgoing::message("news", ""))];
    for (place, call) in sends {
        runtime.once("send", place).run(async |tx| outbox.send(tx, call).await.map(drop)).await.unwrap();
        expect(place, true).await;
    }

    client.send(&Call::to(APPEND)).await.executed();
    expect("a handler that is never retried", false).await;
    caller.call().await.unwrap();
    expect("no handler", false).await;
    runtime.shutdown(MAX_WAIT).await;
}
