//! Keyed transfers over gRPC: plain, by hand and under onceward.

use std::time::{Duration, Instant};

use diesel_async::SimpleAsyncConnection;
use onceward_tests::{Database, Direction, Engine, Proxy};
use tokio::sync::Mutex;

use crate::{
    bank::{self, CLIENTS, Plain, PlainSqlite, Served, postgres, sqlite},
    by_hand::{ByHand, ByHandSqlite},
    chart::Bar,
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

/// Gives onceward's ratio to by hand.
pub async fn first_calls(
    title: &str,
    schedule: Schedule,
    contenders: &[(&'static str, Served)],
    clients: usize,
) -> [f64; 3] {
    let variants: Vec<_> =
        contenders.iter().map(|(name, served)| served.first_calls(name, clients)).collect();
    let plural = if clients == 1 { "" } else { "s" };
    let title = format!("First calls, {title}, {clients} client{plural}");
    compare(&title, schedule, &variants).await.ratio("onceward", "by hand")
}

/// A proxy that delays the database's answers, and a title that says by how much. tokio's timers round a wait of 1 ms up to about 2.
pub async fn far_from(database: &Database) -> (Proxy, String) {
    let proxy = database.proxy().await;
    proxy.delay(Direction::ToClient, Duration::from_millis(1));
    let mut connection =
        postgres::pool(&database.url_through(&proxy)).get().await.expect("the database is up");
    let mut times = Vec::new();
    for _ in 0..200 {
        let started = Instant::now();
        connection.batch_execute("SELECT").await.expect("the database is up");
        times.push(started.elapsed());
    }
    let [median] = percentiles(times.into_iter(), [50]);
    (proxy, format!("{median:.2?} to PostgreSQL and back"))
}

pub async fn distant(schedule: Schedule, contenders: impl AsyncFn(&str) -> Contenders) -> [Bar; 2] {
    let database = bank::database(Engine::Postgres).await;
    let (proxy, title) = far_from(&database).await;
    let url = database.url_through(&proxy);
    let contenders = contenders(&url).await;
    let ratio = |clients| first_calls(&title, schedule, &contenders, clients);
    [
        Bar { label: "First calls, PostgreSQL across a network, 1 client", ratio: ratio(1).await },
        Bar { label: "First calls, PostgreSQL across a network, 16 clients", ratio: ratio(CLIENTS).await },
    ]
}

pub async fn loopback(schedule: Schedule, contenders: impl AsyncFn(&str) -> Contenders) -> Bar {
    let database = bank::database(Engine::Postgres).await;
    let ratio =
        first_calls("PostgreSQL on loopback", schedule, &contenders(&database.url()).await, CLIENTS).await;
    Bar { label: "First calls, PostgreSQL on loopback, processor full", ratio }
}

/// Each contender has a file of its own, so that none checkpoints another's log.
pub async fn sqlite(schedule: Schedule) -> Bar {
    let new = || bank::database(Engine::Sqlite);
    let databases = [new().await, new().await, new().await];
    let [plain, by_hand, guarded] = databases.each_ref().map(|database| sqlite::pool(&database.url()));
    let contenders = [
        ("plain", bank::serve(PlainSqlite(plain, Mutex::default())).await),
        ("by hand", bank::serve(ByHandSqlite(by_hand, Mutex::default())).await),
        ("onceward", sqlite::onceward(&bank::runtime(guarded).await).await),
    ];
    Bar { label: "First calls, SQLite", ratio: first_calls("SQLite", schedule, &contenders, CLIENTS).await }
}
