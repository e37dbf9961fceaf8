//! Keyed transfers over gRPC: plain, by hand and under onceward.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use diesel_async::SimpleAsyncConnection;
use onceward_tests::{Database, Direction, Engine, Proxy};

use crate::{
    bank::{self, CLIENTS, Payer, Plain, PlainSqlite, Served, new_transfer, postgres, sqlite},
    by_hand::ByHand,
    measure::{Caller, Schedule, Variant, closed_loop, compare},
    proto::{TransferRequest, TransferResponse},
};

pub async fn contenders(url: &str) -> [(&'static str, Served); 3] {
    [
        ("plain", bank::serve(Plain(postgres::pool(url))).await),
        ("by hand", bank::serve(ByHand(postgres::pool(url))).await),
        ("onceward", postgres::onceward(&postgres::runtime(url).await).await),
    ]
}

async fn first_calls(title: &str, schedule: Schedule, contenders: &[(&'static str, Served)], clients: usize) {
    let variants: Vec<_> =
        contenders.iter().map(|(name, served)| served.first_calls(name, clients)).collect();
    let plural = if clients == 1 { "" } else { "s" };
    compare(&format!("First calls, {title}, {clients} client{plural}"), schedule, &variants).await;
}

/// tokio's timers round a wait of 1 ms up to about 2.
async fn delayed(database: &Database) -> Proxy {
    let proxy = database.proxy().await;
    proxy.delay(Direction::ToClient, Duration::from_millis(1));
    proxy
}

pub async fn distant(schedule: Schedule) {
    let database = bank::database(Engine::Postgres).await;
    let proxy = delayed(&database).await;
    let url = database.url_through(&proxy);

    let mut connection = postgres::pool(&url).get().await.expect("the database is up");
    let started = Instant::now();
    for _ in 0..200 {
        connection.batch_execute("SELECT").await.expect("the database is up");
    }
    let title = format!("{:.2?} to PostgreSQL and back", started.elapsed() / 200);
    let contenders = contenders(&url).await;
    first_calls(&title, schedule, &contenders, 1).await;
    first_calls(&title, schedule, &contenders, CLIENTS).await;
}

pub async fn loopback(schedule: Schedule) {
    let database = bank::database(Engine::Postgres).await;
    first_calls("PostgreSQL on loopback", schedule, &contenders(&database.url()).await, CLIENTS).await;
}

pub async fn sqlite(schedule: Schedule) {
    let (plain, guarded) = (bank::database(Engine::Sqlite).await, bank::database(Engine::Sqlite).await);
    let contenders = [
        ("plain", bank::serve(PlainSqlite(sqlite::pool(&plain.url()), tokio::sync::Mutex::default())).await),
        ("onceward", sqlite::onceward(&sqlite::runtime(&guarded.url()).await).await),
    ];
    first_calls("SQLite", schedule, &contenders, CLIENTS).await;
}

type History = Arc<Vec<(TransferRequest, TransferResponse)>>;

/// Sends old transfers again, so many different ones that duplicates seldom meet.
pub struct Repeater(pub Payer, pub History);

impl Caller for Repeater {
    async fn call(&mut self) {
        let (request, first) = &self.1[fastrand::usize(..self.1.len())];
        assert_eq!(self.0.0.transfer(request.clone()).await.expect("it replays").get_ref(), first);
    }
}

pub async fn history(served: &Served, length: usize) -> History {
    let (mut payer, mut history) = (served.payer(), Vec::new());
    for request in std::iter::repeat_with(new_transfer).take(length) {
        let reply = payer.0.transfer(request.clone()).await.expect("the transfer succeeds");
        history.push((request, reply.into_inner()));
    }
    Arc::new(history)
}

pub async fn replays(schedule: Schedule) {
    let database = bank::database(Engine::Postgres).await;
    let contenders = contenders(&database.url()).await;
    let mut variants = Vec::new();
    for (name, served) in &contenders[1..] {
        let history = history(served, 5000).await;
        variants.push(Variant::new(name, move |length| {
            let history = history.clone();
            closed_loop(length, CLIENTS, 1, move || Repeater(served.payer(), history.clone()))
        }));
    }
    compare(&format!("Replays, PostgreSQL on loopback, {CLIENTS} clients"), schedule, &variants).await;
}
