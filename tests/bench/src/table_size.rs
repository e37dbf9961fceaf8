//! First calls on a large table against a small one, and while the sweep works through it.

use onceward_tests::{Database, Engine};

use crate::{
    bank::{self, CLIENTS, postgres},
    measure::{Schedule, Variant, closed_loop, compare},
};

pub async fn run(schedule: Schedule) {
    let (small, large) = (bank::database(Engine::Postgres).await, bank::database(Engine::Postgres).await);
    let (small_runtime, large_runtime) = (
        bank::runtime(postgres::pool(&small.url())).await,
        bank::runtime(postgres::pool(&large.url())).await,
    );
    fill(&small, 0, 200_000).await;
    fill(&large, 1_000_000, 2_000_000).await;
    let (on_small, on_large) =
        (postgres::onceward(&small_runtime).await, postgres::onceward(&large_runtime).await);

    let sweeping = Variant::new("2,000,000 and a sweep", async |length| {
        tokio::select! {
            turn = closed_loop(length, CLIENTS, 1, || on_large.payer()) => turn,
            swept = large_runtime.sweep() => panic!("the sweep ended before the turn did: {swept:?}"),
        }
    });
    let variants =
        [on_small.first_calls("200,000", CLIENTS), on_large.first_calls("2,000,000", CLIENTS), sweeping];
    compare(&format!("First calls by live records in the table, {CLIENTS} clients"), schedule, &variants)
        .await;

    let left = large.count("onceward_records WHERE keep_until < 1e9").await;
    let seconds = (schedule.turn * (schedule.rounds + 2)).as_secs_f64();
    let swept = f64::from(u32::try_from(1_000_000 - left).expect("no more than there were"));
    println!("  the sweep deleted {:.0} records/s", swept / seconds);
}

/// Records like the benchmark's own, the oldest of them long expired.
async fn fill(database: &Database, expired: u32, live: u32) {
    database
        .execute(&format!(
            "INSERT INTO onceward_records (id, tenant, method, idempotency_key, state, fingerprint, lease_owner, outcome,
                 created_at, lease_until, keep_until, sweep_at)
             SELECT sha256(int4send(n)), '', 'bench.v1.Bank.Transfer', gen_random_uuid(), 'completed',
                 repeat('f', 41)::bytea, repeat('o', 16)::bytea, repeat('r', 20)::bytea, t, t, t, t
             FROM generate_series(1, {expired} + {live}) AS n,
                 LATERAL (SELECT n + CASE WHEN n > {expired} THEN (extract(epoch FROM now()) * 1000)::bigint + 3600000 ELSE 0 END AS t) AS times"
        ))
        .await;
    database.execute("VACUUM ANALYZE onceward_records").await;
    database.server().connect().await.execute("CHECKPOINT").await.expect("the administrator may");
}
