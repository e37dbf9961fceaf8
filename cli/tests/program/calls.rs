//! `status` and `calls`.

use crate::support::*;

on_every_engine!(parked_calls_are_shown_resumed_compensated_and_forgotten);

async fn parked_calls_are_shown_resumed_compensated_and_forgotten(database: Database) {
    let (node, program) = (Probe::on(&database).recovery().start().await, Program::on(&database));
    let (first, second) = (park(&node, "first").await, park(&node, "second").await);
    assert_eq!(program.json("status").await["states"]["parked"]["count"], 2);
    assert_eq!(program.column("calls list --state parked", "state").await, ["parked", "parked"]);

    let set = descriptor_set();
    let shown = program.json(&format!("calls show {first} --descriptor-set {}", set.path().display())).await;
    assert_eq!((&shown["steps"], &shown["attempts"]), (&json!(["hold"]), &json!(1)));
    assert_eq!(shown["request"]["content"], json!({ "amount": "7" }));
    assert_eq!(shown["compensations"][0]["state"], "dormant");
    assert!(shown["last_error"].as_str().unwrap().contains("on purpose"), "{shown}");

    let id = shown["id"].as_str().unwrap();
    program.run(&format!("calls resume {id} --yes")).await.exits(0, "This will resume the parked call");
    let show = format!("calls show {id}");
    eventually("it completes", async || program.json(&show).await["state"] == "completed").await;

    let compensate = format!("calls compensate {second} --yes --code failed_precondition --message");
    program.run_with(&compensate, &["out of stock"]).await.succeeds();
    let shown = program.json(&format!("calls show {second}")).await;
    assert_eq!([&shown["state"], &shown["code"]], ["compensating", "FAILED_PRECONDITION"]);
    let heard = node.send(&Call::to(STEPS).key("second").amount(7)).await.unwrap_err();
    assert_eq!((heard.code(), heard.message()), (Code::FailedPrecondition, "out of stock"));
    assert_eq!(program.column("outbox list", "destination").await, ["topic:stock"]);
    let compensation = &program.column("outbox list", "id").await[0];
    let undone = program.json(&format!("outbox show {compensation}")).await["undoes_call"].take();
    assert_eq!(program.json(&format!("calls show {}", undone.as_str().unwrap())).await["key"], "second");
    program.run(&format!("outbox discard {compensation} --yes")).await.exits(0, "will stay in effect");

    program.run(&format!("calls forget {id} --yes")).await.succeeds();
    program.run(&show).await.fails("no such call");
    assert_eq!(database.effects().await, ["first", "second"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn status_exits_with_3_past_a_limit() {
    let (database, node, program) = sqlite().await;
    program.run("status --max parked=0 --max-age parked=0s").await.succeeds();
    park(&node, "key").await;
    database.execute("UPDATE onceward_records SET created_at = created_at - 7200000").await;
    database.execute("UPDATE onceward_recovery SET created_at = created_at - 7200000").await;

    let table = program.run("status --max parked=1 --max dead=0 --max-age parked=3h").await.succeeds();
    assert!(table.lines().any(|line| line.split_whitespace().eq(["parked", "1", "2h", "0m"])), "{table}");
    program.run("status --max parked=0").await.exits(3, "parked: the count is 1, over the limit of 0");
    program.run("status --max-age parked=1h").await.exits(3, "parked: the oldest is 2h 0m old");
    let json = program.run("status --json --max parked=0 --max-age parked=1h").await;
    let limits =
        serde_json::json!([{"state": "parked", "max": 0}, {"state": "parked", "max_age_seconds": 3600}]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json.stdout).unwrap()["exceeded"], limits);
    program.run("status --max stuck=0").await.exits(2, "the states are unfinished, waiting, overdue");
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_filtered_and_paged() {
    let (_database, node, program) = sqlite().await;
    for (key, tenant) in [("a", "acme"), ("b", "acme"), ("c", "other")] {
        node.send(&Call::to(TRANSACT).key(key).tenant(tenant)).await.unwrap();
    }
    let options = OnceOptions { scope: "mail", ttl: None, timeout: None, isolation: None };
    node.once(&Call::to(TRANSACT).key("d"), options).await.unwrap();

    assert_eq!(program.column("calls list --tenant other", "key").await, ["c"]);
    assert_eq!(program.column("calls list --once mail --newer-than 1h", "key").await, ["d"]);
    assert_eq!(program.run("calls list --older-than 1h").await.succeeds(), "No calls match.\n");
    assert_eq!(program.json("calls show --once mail --tenant acme --key d").await["outcome"], "reply");

    let list = format!("calls list --method {TRANSACT} --limit 2");
    let cursor = program.json(&list).await["next"].as_str().unwrap().to_owned();
    program.run(&list).await.exits(0, &format!("--after {cursor}"));
    let rest = format!("{list} --after {cursor}");
    let mut keys = [program.column(&list, "key").await, program.column(&rest, "key").await].concat();
    keys.sort();
    assert_eq!(keys, ["a", "b", "c"]);
    assert_eq!(program.json(&rest).await["next"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_is_named_in_any_letter_case() {
    let (_database, node, program) = sqlite().await;
    park(&node, "key").await;
    assert_eq!(program.column("calls list --state PARKED", "key").await, ["key"]);
    assert_eq!(program.run("calls list --state Completed").await.succeeds(), "No calls match.\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listed_key_of_any_bytes_names_its_call() {
    let (_database, node, program) = sqlite().await;
    node.send(&Call::to(TRANSACT).key(b"\0\xff\\n\n\r\t'\" caf\xc3\xa9")).await.unwrap();
    let listed = program.json("calls list").await["calls"][0].clone();
    let show = format!("calls show --method {TRANSACT} --tenant {TENANT} --escaped-key");
    let shown = program.run_with(&show, &[listed["key"].as_str().unwrap()]).await.succeeds();
    assert!(shown.contains(listed["id"].as_str().unwrap()), "{shown}");
    program.run_with(&show, &[r"\xf"]).await.exits(2, "the escapes are");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_risky_change_names_the_flag_that_allows_it() {
    let (database, node, program) = sqlite().await;
    let late = park(&node, "late").await;
    database.execute("UPDATE onceward_records SET retry_until = 0").await;
    program.run(&format!("calls resume {late} --yes")).await.fails("pass --past-ttl");
    program.run(&format!("calls resume {late} --yes --past-ttl")).await.exits(0, "may be done twice");
    let show = format!("calls show {late}");
    eventually("it completes", async || program.json(&show).await["state"] == "completed").await;
    program.run(&format!("calls compensate {late}")).await.fails("the call has ended");
    let (service, method) = STEPS.name().rsplit_once('.').unwrap();
    for name in [format!("{service}/{method}"), format!("/{service}/{method}")] {
        program.run(&format!("calls show --method {name} --tenant {TENANT} --key late")).await.succeeds();
        assert_eq!(program.column(&format!("calls list --method {name}"), "key").await, ["late"]);
    }
    program.run(&format!("calls list --method {method}")).await.exits(2, "give its service too");

    let stored = park(&node, "stored").await;
    program.run(&format!("calls forget {stored} --yes")).await.fails("pass --force");
    program.run(&format!("calls forget {stored} --yes --force")).await.succeeds();
    assert_eq!(program.column("calls list", "key").await, ["late"]);

    let shipped = Call::to(STEPS).key("shipped");
    let shipped = shipped.doing([unit_step("ship", [forbid_cancel()]), fail_with(Code::NotFound)]);
    node.send(&shipped).await.unwrap_err();
    let compensate = format!("calls compensate --method {STEPS} --tenant {TENANT} --key shipped --yes");
    program.run(&compensate).await.fails("pass --force");
    program.run(&format!("{compensate} --force --code DATA_LOSS --message lost")).await.succeeds();
    let status = node.send(&shipped).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::DataLoss, "lost"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_releases_tables_are_migrated_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("v1.db");
    std::fs::write(&path, include_bytes!("../../../tests/fixtures/v1/sqlite.db")).unwrap();
    migrates_and_reads(&Program(path.display().to_string())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_first_releases_tables_are_migrated_on_postgres() {
    let database = Database::new(Engine::Postgres).await;
    database.execute("DROP TABLE effects, counters").await;
    database.execute(include_str!("../../../tests/fixtures/v1/postgres.sql")).await;
    migrates_and_reads(&Program::on(&database)).await;
}

async fn migrates_and_reads(program: &Program) {
    program.run("status").await.fails("run `onceward migrate`");
    program.run("migrate --tables records --yes").await.succeeds();
    assert_eq!(program.json("status").await["states"]["unfinished"]["count"], 1);
    assert_eq!(program.column("calls list", "key").await.len(), 3);
    let unfinished = program.column("calls list --state unfinished", "id").await;
    assert_eq!(program.json(&format!("calls show {}", unfinished[0])).await["steps"], json!(["hold"]));
    let show = format!(r"calls show --method {TRANSACT} --tenant acme --escaped-key caf\xc3\xa9\x00");
    assert_eq!(program.json(&show).await["outcome"], "reply");
    program.run("outbox list").await.fails("run `onceward migrate`");
}
