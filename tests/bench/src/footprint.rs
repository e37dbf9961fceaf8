//! What a record takes on disk, and a waiting call in memory.

use std::process;

use futures_util::future::join_all;
use onceward_tests::{Engine, eventually};

use crate::{
    bank::{self, CLIENTS, Served, new_transfer, postgres},
    measure::Caller,
};

const WAITING: usize = 5000;
const RECORDS: usize = 32_000;

pub async fn run() {
    let database = bank::database(Engine::Postgres).await;
    let runtime = bank::runtime(postgres::pool(&database.url())).await;
    let mut servers: Vec<Served> = Vec::new();
    // HTTP/2 limits the calls on one connection.
    for _ in 0..WAITING / 100 {
        servers.push(postgres::onceward(&runtime).await);
    }
    join_all(servers.iter().map(async |served| served.payer().call().await)).await;

    let mut blocker = database.connect().await;
    blocker.execute("BEGIN; LOCK TABLE accounts").await.expect("the table is there");
    let (before, request) = (resident_bytes(process::id()), new_transfer());
    let calls: Vec<_> = (servers.iter().cycle().take(WAITING))
        .map(|served| (served.payer(), request.clone()))
        .map(|(mut payer, request)| tokio::spawn(async move { payer.0.transfer(request).await }))
        .collect();
    eventually("every duplicate waits", async || runtime.in_flight() == WAITING).await;
    let per_call = (resident_bytes(process::id()) - before) / WAITING;
    blocker.execute("COMMIT").await.expect("the lock is freed");
    for call in join_all(calls).await {
        call.expect("no panic").expect("the duplicate replays");
    }

    join_all(servers[..CLIENTS].iter().map(async |served| {
        let mut payer = served.payer();
        for _ in 0..RECORDS / CLIENTS {
            payer.call().await;
        }
    }))
    .await;
    let size = "SELECT pg_total_relation_size('onceward_records') / count(*) AS v FROM onceward_records";
    let fresh = database.number(size).await;
    database.execute("VACUUM FULL onceward_records").await;
    let packed = database.number(size).await;
    println!("\nFootprint");
    println!("  {packed} bytes for a record on PostgreSQL with its indexes, and {fresh} before any vacuum");
    println!("  {per_call} bytes of memory for a waiting duplicate, tonic's client and server included");
}

pub fn resident_bytes(process: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("Linux");
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    kilobytes.and_then(|text| text.parse::<usize>().ok()).expect("a resident size") * 1024
}
