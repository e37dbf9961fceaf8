//! How long the upgrade of a large table holds up PostgreSQL's calls.

use std::{cell::OnceCell, sync::atomic::AtomicU64, sync::atomic::Ordering::SeqCst};

use crate::support::prelude::*;
use crate::upgrade::Release;

on_each_engine!([postgres] two_million_records_block_calls_for_under_a_second);

const RECORDS: i64 = 2_000_000;
const CALLERS: usize = 4;

async fn two_million_records_block_calls_for_under_a_second(engine: Engine) {
    let db = Release::V0_1_1.load_as_recent(engine).await;
    // Copies of a record that the release wrote, and of a step for every tenth.
    db.execute(&format!(
        "INSERT INTO onceward_records SELECT created_at, lease_until, expires_at + n, sweep_at + n, sha256(int8send(n)), \
         tenant, method, 'copy ' || n, state, fingerprint, owner, outcome \
         FROM onceward_records, generate_series(1, {RECORDS}) AS n WHERE idempotency_key = 'replied'; \
         INSERT INTO onceward_steps SELECT sha256(int8send(n)), name, tenant, result \
         FROM (SELECT * FROM onceward_steps LIMIT 1) AS step, generate_series(10, {RECORDS}, 10) AS n"
    ))
    .await;
    assert!(db.count("onceward_records").await > RECORDS);

    // Callers move to today's server as soon as that is up. Each times its calls from the first try to the reply.
    let (released, today) = (Probe::on(&db).spawn_released().await, OnceCell::<Node>::new());
    let count = AtomicU64::new(0);
    let caller = async |_| {
        let mut longest = Duration::ZERO;
        loop {
            let (key, is_last) = (count.fetch_add(1, SeqCst), today.get().is_some());
            let call = if key % 2 == 0 {
                Call::to(TRANSACT).doing([write("load")])
            } else {
                Call::to(STEPS_BRIEF).doing([step("s", [write("load")])])
            };
            let (call, started) = (call.key(format!("load {key}")), Instant::now());
            let server = || today.get().map_or(&*released, |node| &**node);
            // A reserve call that the upgrade has cut off waits out its lease, so only its first try is timed.
            if key % 2 == 0 {
                eventually("the call succeeds", async || server().send(&call).await.is_ok()).await;
            } else {
                _ = server().send(&call).await;
            }
            longest = longest.max(started.elapsed());
            if is_last {
                return longest;
            }
        }
    };
    let upgrading = async {
        eventually("calls are made", async || count.load(SeqCst) >= 200).await;
        let started = Instant::now();
        _ = today.set(Probe::on(&db).upgrade_tables().start().await);
        started.elapsed()
    };
    let (waits, took) = tokio::join!(join_all((0..CALLERS).map(caller)), upgrading);
    let longest = waits.into_iter().max().unwrap();
    println!(
        "{RECORDS} records: upgraded in {took:?}, and the slowest call took {longest:?} with its retries"
    );
    assert!(longest < Duration::from_secs(1));
}
