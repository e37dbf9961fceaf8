//! Keyed transfers over gRPC: plain, by hand and under onceward.

use std::time::{Duration, Instant};

use diesel_async::SimpleAsyncConnection;
use onceward_tests::{Database, Direction, Engine, Proxy};

use crate::{
    bank::{self, CLIENTS, Plain, PlainSqlite, Served, postgres, sqlite},
    by_hand::ByHand,
    measure::{Schedule, compare, percentiles},
};

/// Plain, by hand and onceward, in that order, each with its name.
pub type Contenders = [(&'static str, Served); 3];

/// On diesel-async and PostgreSQL.
pub async fn contenders(url: &str) -> Contenders {
    [
        ("plain", bank::serve(Plain(postgres::pool(url))).await),
        ("by hand", bank::serve(ByHand(postgres::pool(url))).await),
        ("onceward", postgres::onceward(&bank::runtime(postgres::pool(url)).await).await),
    ]
}

pub async fn first_calls(
    title: &str,
    schedule: Schedule,
    contenders: &[(&'static str, Served)],
    clients: usize,
) {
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

pub async fn distant(schedule: Schedule, contenders: impl AsyncFn(&str) -> Contenders) {
    let database = bank::database(Engine::Postgres).await;
    let proxy = delayed(&database).await;
    let url = database.url_through(&proxy);

    let mut connection = postgres::pool(&url).get().await.expect("the database is up");
    let mut times = Vec::new();
    for _ in 0..200 {
        let started = Instant::now();
        connection.batch_execute("SELECT").await.expect("the database is up");
        times.push(started.elapsed());
    }
    let [median] = percentiles(times.into_iter(), [50]);
    let title = format!("{median:.2?} to PostgreSQL and back");
    let contenders = contenders(&url).await;
    first_calls(&title, schedule, &contenders, 1).await;
    first_calls(&title, schedule, &contenders, CLIENTS).await;
}

pub async fn loopback(schedule: Schedule, contenders: impl AsyncFn(&str) -> Contenders) {
    let database = bank::database(Engine::Postgres).await;
    first_calls("PostgreSQL on loopback", schedule, &contenders(&database.url()).await, CLIENTS).await;
}

pub async fn sqlite(schedule: Schedule) {
    let (plain, guarded) = (bank::database(Engine::Sqlite).await, bank::database(Engine::Sqlite).await);
    let contenders = [
        ("plain", bank::serve(PlainSqlite(sqlite::pool(&plain.url()), tokio::sync::Mutex::default())).await),
        ("onceward", sqlite::onceward(&bank::runtime(sqlite::pool(&guarded.url())).await).await),
    ];
    first_calls("SQLite", schedule, &contenders, CLIENTS).await;
}
