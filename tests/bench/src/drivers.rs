//! Synchronous diesel and sqlx, each against plain and by hand on that same driver.

use onceward_tests::Engine;

use crate::{
    bank::{self, CLIENTS},
    calls::{self, Contenders},
    measure::Schedule,
    on_blocking, on_sqlx, round_trips,
};

pub async fn run(schedule: Schedule) {
    println!("\n== Synchronous diesel");
    on_postgres(schedule, async |url| on_blocking::postgres::contenders([url; 3]).await).await;
    on_sqlite(schedule).await;
    println!("\n== sqlx");
    on_postgres(schedule, on_sqlx::contenders).await;
}

async fn on_postgres(schedule: Schedule, contenders: impl AsyncFn(&str) -> Contenders) {
    round_trips::of_driver(&contenders).await;
    calls::distant(schedule, &contenders).await;
    calls::loopback(schedule, &contenders).await;
}

/// Each contender has a file of its own, so that none checkpoints another's log.
async fn on_sqlite(schedule: Schedule) {
    let new = || bank::database(Engine::Sqlite);
    let databases = [new().await, new().await, new().await];
    let [plain, by_hand, onceward] = databases.each_ref().map(onceward_tests::Database::url);
    let contenders = on_blocking::sqlite::contenders([&plain, &by_hand, &onceward]).await;
    calls::first_calls("SQLite", schedule, &contenders, CLIENTS).await;
}
