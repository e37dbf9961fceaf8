//! Every page on large tables. `ONCEWARD_RECORDS` says how large, and the outbox gets half as many rows. Run so, with `--nocapture`, it
//! prints how long each page takes, and holds each to a second.

use std::time::{Duration, Instant};

use super::*;

on_every_engine!(every_page_answers_on_large_tables);

/// Doubles the outbox's one call, as reminders that are due in 88 days. They all come before any call that is sent later.
async fn multiply_reminders(database: &Database, wanted: usize) {
    database
        .execute(
            "UPDATE onceward_outbox SET due_at = due_at + 7603200000, eligible_at = eligible_at + 7603200000",
        )
        .await;
    let copied = "destination, method, tenant, state, due_at, created_at, eligible_at, timeout_ms, ttl_ms, undo_order, order_key, \
                  metadata_key, traceparent, tracestate, payload";
    let (id, sender) = match database.engine() {
        Engine::Sqlite => {
            ("unhex(hex(substr(id, 1, 6)) || hex(randomblob(10)))".to_owned(), database.random_bytes(32))
        }
        engine if engine.is_mysql() => {
            ("CONCAT(SUBSTR(id, 1, 6), RANDOM_BYTES(10))".to_owned(), database.random_bytes(32))
        }
        _ => (format!("substr(id, 1, 6) || {}", database.random_bytes(10)), database.random_bytes(32)),
    };
    for _ in 0..wanted.next_power_of_two().ilog2() {
        database.execute(&format!("INSERT INTO onceward_outbox (id, sent_by, {copied}) SELECT {id}, {sender}, {copied} FROM onceward_outbox")).await;
    }
    database.analyze("onceward_outbox").await;
}

async fn every_page_answers_on_large_tables(database: Database) {
    let asked = std::env::var("ONCEWARD_RECORDS").ok().map(|count| count.parse::<usize>().expect("a number"));
    let node = Probe::on(&database).recovery().start().await;
    node.send(&Call::to(TRANSACT).key("copied").doing([publish("reminders", "a delivery is due")]))
        .await
        .unwrap();
    let records = database.multiply_records(asked.unwrap_or(512)).await;
    multiply_reminders(&database, records / 2).await;
    reject(&node, "mail", "NOT_FOUND: no such inbox");
    node.send(&Call::to(TRANSACT).key("needle").booking("B-1").doing([publish("mail", "")])).await.unwrap();
    for key in 0..200 {
        park(&node, &format!("parked-{key}")).await;
    }
    node.send(&Call::to(STEPS_STRICT).key("late").doing([fail_with(Code::Unavailable)])).await.unwrap_err();
    eventually("it is dead", async || database.count("onceward_outbox WHERE state = 'dead'").await == 1)
        .await;
    let dead = node.dead_letters().await[0].id();
    node.runtime().shutdown(MAX_WAIT).await;
    database.execute("UPDATE onceward_recovery SET due_at = 1 WHERE due_at IS NOT NULL").await;

    let site = Site::start(&Program::on(&database), "--allow-changes").await;
    let (needle, mut slowest) = (CallId::new(TENANT, TRANSACT, "needle"), Duration::ZERO);
    let started = Instant::now();
    assert!(site.overview().await.contains("202 things need a person"));
    println!("{:?}, {records} records: {:.0?} to count them", database.engine(), started.elapsed());
    for (path, expected) in [
        ("calls", ">late<"),
        ("calls?state=parked", "parked-199"),
        ("calls?state=overdue", ">late<"),
        ("calls?state=unfinished", "No call matches"),
        ("calls?state=completed", ">needle<"),
        ("calls?tenant=rare", ">rare<"),
        ("calls?error=NOT_FOUND", "parked-199"),
        ("calls?label=booking=B-1", ">needle<"),
        ("calls?q=B-1", ">needle<"),
        ("calls?q=needle", ">needle<"),
        (&format!("call?id={needle}"), "topic:mail"),
        (&format!("call?id={}", parked_id("parked-0")), "Resume"),
        ("confirm?do=resume&all=calls&state=parked", "Resume 200 calls"),
        ("outbox", "topic:reminders"),
        ("outbox?state=failing", "no such inbox"),
        ("outbox?method=topic:reminders", "topic:reminders"),
        ("outbox?state=dead", "no such inbox"),
        ("outbox?state=due", "Nothing in the outbox"),
        ("outbox?state=undelivered", "Nothing in the outbox"),
        ("outbox?method=topic:mail", "no such inbox"),
        ("outbox?q=B-1", "no such inbox"),
        (&format!("outgoing?id={dead}"), "booking=B-1"),
        ("confirm?do=retry&all=outbox&state=failing", "Retry 1 call"),
        ("schedules", "No replica"),
        ("signals", "No signal"),
        ("activity", "No operator"),
        ("overview", "202 things"),
    ] {
        let started = Instant::now();
        assert!(site.read(path).await.contains(expected), "{path}");
        slowest = slowest.max(started.elapsed());
        println!("{:>6} ms  {path:.50}", started.elapsed().as_millis());
    }
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", site.process.as_ref().unwrap().id().unwrap()))
            .unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
        .unwrap();
    println!("the console's memory peaked at {} MiB", peak / 1024);
    assert!(
        peak < 128 * 1024 && (asked.is_none() || slowest < Duration::from_secs(1)),
        "{peak} KiB, {slowest:?}"
    );
}
