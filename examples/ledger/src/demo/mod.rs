//! Four ways to send a transfer twice, against a real server process. Each is checked.

mod lossy;
mod process;

use std::{collections::HashMap, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use onceward::{Reason, ResponseExt};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use uuid::Uuid;

use self::process::ServerProcess;
use crate::proto::{
    GetAccountRequest, OpenAccountRequest, TransferRequest,
    ledger_service_client::{LedgerServiceClient, LedgerServiceRetryingClient},
};

type Ledger = LedgerServiceRetryingClient<InterceptedService<Channel, Bearer>>;

pub async fn run(database_url: Option<String>) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let database_url =
        database_url.unwrap_or_else(|| directory.path().join("ledger.db").display().to_string());
    let token = Bearer(format!("Bearer demo-{}", Uuid::new_v4()).parse()?);

    let server = ServerProcess::start(&database_url).await?;
    let ledger = connect(server.address, &token)?;
    for (name, balance) in [("alice", 1000), ("bob", 0)] {
        ledger.open_account(OpenAccountRequest { request_id: new_key(), name: name.into(), balance }).await?;
    }
    show(&ledger, "Two accounts are opened.", 1000).await?;

    let rent = alice_pays_bob(100);
    let unreliable = connect(lossy::relay(server.address, b"alice").await?, &token)?;
    let first = unreliable.transfer(rent.clone()).await?;
    ensure!(first.is_replay(), "the reply was not lost");
    show(&ledger, "Pay 100. The reply is lost, and the client's retry gets it.", 900).await?;

    let lunch = alice_pays_bob(10);
    let replies = try_join_all((0..50).map(|_| ledger.transfer(lunch.clone()))).await?;
    ensure!(replies.iter().filter(|reply| reply.is_replay()).count() == 49, "not exactly one call ran");
    ensure!(replies.iter().all(|reply| reply.get_ref() == replies[0].get_ref()), "the replies differ");
    show(&ledger, "Pay 10, sent 50 times at once. One runs, and 49 get its reply.", 890).await?;

    let reused = ledger.transfer(TransferRequest { amount: 500, ..lunch }).await;
    let error = reused.err().context("a reused key was accepted")?;
    ensure!(error.reason() == Some(Reason::KeyReused), error);
    show(&ledger, "Pay 500 under that same key. It is refused with KEY_REUSED.", 890).await?;

    server.kill().await?;
    let server = ServerProcess::start(&database_url).await?;
    let ledger = connect(server.address, &token)?;
    let again = ledger.transfer(rent).await?;
    ensure!(again.is_replay() && again.get_ref() == first.get_ref(), "the restart lost the reply");
    show(&ledger, "Kill and restart the server, and resend the 100. Same reply.", 890).await?;
    server.kill().await
}

/// The generated client, which retries as the proto says. It is tonic's own client inside.
fn connect(address: SocketAddr, token: &Bearer) -> Result<Ledger> {
    let channel = Channel::from_shared(format!("http://{address}"))?.connect_lazy();
    Ok(LedgerServiceRetryingClient::new(LedgerServiceClient::with_interceptor(channel, token.clone())))
}

fn alice_pays_bob(amount: i64) -> TransferRequest {
    let labels = HashMap::from([("source".into(), "demo".into()), ("currency".into(), "EUR".into())]);
    let (from, to) = ("alice".into(), "bob".into());
    TransferRequest { request_id: new_key(), from, to, amount, labels, validate_only: false }
}

fn new_key() -> String {
    Uuid::new_v4().to_string()
}

/// Prints what happened beside the balances that are now in the database, and checks them.
async fn show(ledger: &Ledger, what: &str, alice_should_have: i64) -> Result<()> {
    let (alice, bob) = (balance(ledger, "alice").await?, balance(ledger, "bob").await?);
    println!("{what:<64} alice {alice:>4}  bob {bob:>3}");
    ensure!((alice, alice + bob) == (alice_should_have, 1000), "the balances are wrong");
    Ok(())
}

async fn balance(ledger: &Ledger, name: &str) -> Result<i64> {
    let reply = ledger.get_account(GetAccountRequest { name: name.into() }).await?;
    Ok(reply.into_inner().account.context("no account in the reply")?.balance)
}

#[derive(Clone)]
struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}
