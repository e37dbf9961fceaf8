//! What encryption costs a first call, where the processor is the limit.

use onceward::Runtime;
use onceward_tests::{Engine, keyring};

use crate::bank::{self, CLIENTS, postgres, sqlite};
use crate::measure::{Schedule, compare};

/// On SQLite each has a file of its own, so that neither checkpoints the other's log.
pub async fn run(schedule: Schedule) {
    let encrypting = || Runtime::builder().encrypt(keyring("a", "a").parse().expect("the keyring is valid"));
    let database = bank::database(Engine::Postgres).await;
    let files = [bank::database(Engine::Sqlite).await, bank::database(Engine::Sqlite).await];
    let on_postgres = async |builder| {
        postgres::onceward(&bank::runtime_from(builder, postgres::pool(&database.url())).await).await
    };
    let on_sqlite = async |builder, file: usize| {
        sqlite::onceward(&bank::runtime_from(builder, sqlite::pool(&files[file].url())).await).await
    };
    for (engine, clear, encrypted) in [
        ("PostgreSQL on loopback", on_postgres(Runtime::builder()).await, on_postgres(encrypting()).await),
        ("SQLite", on_sqlite(Runtime::builder(), 0).await, on_sqlite(encrypting(), 1).await),
    ] {
        let variants = [clear.first_calls("in clear", CLIENTS), encrypted.first_calls("encrypted", CLIENTS)];
        compare(&format!("First calls, {engine}, {CLIENTS} clients"), schedule, &variants).await;
    }
}
