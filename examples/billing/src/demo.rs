//! Kills the sender after its commit and the receiver before its acknowledgement, and checks both databases.

use std::{env, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use diesel::{QueryDsl, dsl::sql, sql_types::BigInt};
use diesel_async::{RunQueryDsl, pooled_connection::deadpool::Pool};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
    time::{sleep, timeout},
};

use crate::{
    billing::{self, invoices},
    database::{self, Connection},
    notifier::{self, notices},
};

const INVOICE: &str = r#"{"customer": "acme", "cents": 4200}"#;

pub async fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [billing_file, notifier_file] = ["billing.db", "notifier.db"].map(|name| directory.path().join(name));
    let books = Books {
        billing: database::open(&billing_file, billing::TABLES).await?,
        notifier: database::open(&notifier_file, notifier::TABLES).await?,
    };

    let (mut sender, address) = start("billing", &billing_file, &[]).await?;
    let first = post(&address, "key-1", INVOICE).await?;
    ensure!(first.0 == 201, "{first:?}");
    sender.kill().await?;
    books.show("POST an invoice. Billing is killed before it sends the notice.", [1, 1, 0]).await?;

    let (mut receiver, receiver_address) =
        start("notifier", &notifier_file, &["127.0.0.1:0", "--mute"]).await?;
    let (mut sender, address) =
        start("billing", &billing_file, &[&format!("http://{receiver_address}")]).await?;
    books.show("Restart it. The notifier commits, and is killed before it answers.", [1, 1, 1]).await?;
    receiver.kill().await?;

    let (mut receiver, _) = start("notifier", &notifier_file, &[&receiver_address]).await?;
    books.show("Restart that too. The notice is sent again, and replayed.", [1, 0, 1]).await?;

    ensure!(post(&address, "key-1", INVOICE).await? == first, "the retry got another reply");
    books.show("POST again with the same key. Same reply.", [1, 0, 1]).await?;

    let [(reused, _), (keyless, _)] =
        [post(&address, "key-1", "{}").await?, post(&address, "", INVOICE).await?];
    ensure!((reused, keyless) == (422, 400), "got {reused} and {keyless}");
    books.show("That key with another body is a 422, and no key is a 400.", [1, 0, 1]).await?;
    sender.kill().await?;
    Ok(receiver.kill().await?)
}

/// Starts a service, and reads the address that it prints.
async fn start(service: &str, file: &Path, args: &[&str]) -> Result<(Child, String)> {
    let mut command = Command::new(env::current_exe()?);
    let mut process =
        command.arg(service).arg(file).args(args).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let output = BufReader::new(process.stdout.as_mut().context("the service has no output")?);
    let address = output.lines().next_line().await?.context("the service did not start")?;
    Ok((process, address))
}

/// The status and the body of the response.
async fn post(address: &str, key: &str, body: &str) -> Result<(u16, String)> {
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    let head = format!("POST /invoices HTTP/1.0\r\nIdempotency-Key: {key}\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response has no body")?;
    Ok((head.split(' ').nth(1).context("the response has no status")?.parse()?, body.to_owned()))
}

/// Both databases, read directly.
struct Books {
    billing: Pool<Connection>,
    notifier: Pool<Connection>,
}

impl Books {
    /// Waits until there are this many invoices, calls in the outbox and notices, and prints them beside `what`.
    async fn show(&self, what: &str, expected: [i64; 3]) -> Result<()> {
        let mut counts = self.counts().await?;
        let settle = async {
            while counts != expected {
                sleep(Duration::from_millis(20)).await;
                counts = self.counts().await?;
            }
            anyhow::Ok(())
        };
        let settled = timeout(Duration::from_secs(30), settle).await;
        let [invoices, outbox, notices] = counts;
        println!("{what:<68} invoices {invoices}  outbox {outbox}  notices {notices}");
        settled.with_context(|| format!("expected {expected:?}"))?
    }

    async fn counts(&self) -> Result<[i64; 3]> {
        let (mut billing, mut notifier) = (self.billing.get().await?, self.notifier.get().await?);
        let outbox =
            diesel::select(sql::<BigInt>("count(*) FROM onceward_outbox")).get_result(&mut billing).await?;
        let invoices = invoices::table.count().get_result(&mut billing).await?;
        Ok([invoices, outbox, notices::table.count().get_result(&mut notifier).await?])
    }
}
