//! What a release has stored, every later one replays.
//!
//! `tests/fixtures` has a folder for each released format. Never change one: when a format changes,
//! add a folder from what the `writes_…` tests leave in `target/tmp`, and name it in [`RELEASED`].

use std::{fs, path::Path};

use onceward::{Reason, Refusal, ResponseExt};
use onceward_tests::{script::*, *};
use tonic::{Code, Status};

const RELEASED: &[&str] = &["v1"];

/// What a payment provider was given by the attempt that died.
const REMOTE_KEY: &str = "c973f543-f2e0-4069-b3e2-ac013b4b4002";

fn completed() -> Call {
    Call::to(TRANSACT).key(b"caf\xc3\xa9\0").amount(100)
}

fn declined() -> Call {
    Call::to(TRANSACT_STRICT).key("declined").amount(200)
}

fn interrupted() -> Call {
    Call::to(STEPS_BRIEF).key("interrupted").amount(300)
}

async fn write_records(db: &Database) {
    let points = SyncPoints::default();
    let server = Probe::on(db).sync_points(&points).spawn().await;
    let script = [write("paid"), query("SELECT 'receipt 7' AS v"), header("x-receipt", "7")];
    server.send(&completed().doing(script)).await.unwrap();
    let refusal = Status::with_details(Code::FailedPrecondition, "no funds", "details".into());
    server.send(&declined().doing([write("undone"), fail(refusal)])).await.unwrap_err();
    let _dying = server.send(&interrupted().doing([step("hold", [write("held")]), gate("charging")]));
    points.reached("charging").await;
    server.kill();
    let far = "expires_at = 253402300800000, sweep_at = 253402300800000";
    db.execute(&format!("UPDATE onceward_records SET {far}, lease_until = created_at")).await;
}

async fn replay_records(db: &Database) {
    let node = Probe::on(db).start().await;

    let reply = node.send(&completed().doing([write("again")])).await.unwrap();
    assert!(reply.is_replay());
    assert_eq!(reply.get_ref().notes, ["receipt 7"]);
    assert_eq!(reply.metadata().get("x-receipt").unwrap(), "7");
    let reused = node.send(&completed().amount(101)).await.unwrap_err();
    assert_eq!(Refusal::from_status(&reused).unwrap().reason(), Reason::KeyReused);

    let error = node.send(&declined().doing([write("again")])).await.unwrap_err();
    assert_eq!(
        (error.code(), error.message(), error.details()),
        (Code::FailedPrecondition, "no funds", &b"details"[..])
    );

    let script = [step("hold", [write("again")]), remote("payments"), step("order", [write("ordered")])];
    let reply = node.send(&interrupted().doing(script)).await.unwrap().into_inner();
    assert!(reply.notes[0].starts_with("hold:") && reply.notes[0] != format!("hold:{}", reply.run));
    assert_eq!(reply.notes[1], REMOTE_KEY);
    assert_eq!(db.effects().await, ["held", "ordered", "paid"]);
}

async fn replay_sqlite(file: &Path) {
    let db = Database::new(Engine::Sqlite).await;
    fs::copy(file, db.url()).unwrap();
    replay_records(&db).await;
}

async fn replay_postgres(dump: &Path) {
    let db = Database::new(Engine::Postgres).await;
    db.execute("DROP TABLE effects, counters").await;
    db.execute(&fs::read_to_string(dump).unwrap()).await;
    replay_records(&db).await;
}

#[tokio::test]
async fn replays_released_sqlite_files() {
    for version in RELEASED {
        replay_sqlite(&Path::new("fixtures").join(version).join("sqlite.db")).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replays_released_postgres_dumps() {
    for version in RELEASED {
        replay_postgres(&Path::new("fixtures").join(version).join("postgres.sql")).await;
    }
}

#[tokio::test]
async fn writes_a_sqlite_file_that_replays() {
    let (db, file) =
        (Database::new(Engine::Sqlite).await, Path::new(env!("CARGO_TARGET_TMPDIR")).join("sqlite.db"));
    write_records(&db).await;
    _ = fs::remove_file(&file);
    db.execute(&format!("VACUUM INTO '{}'", file.display().to_string().replace('\'', "''"))).await;
    replay_sqlite(&file).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writes_a_postgres_dump_that_replays() {
    let (db, file) =
        (Database::new(Engine::Postgres).await, Path::new(env!("CARGO_TARGET_TMPDIR")).join("postgres.sql"));
    write_records(&db).await;
    let dump =
        std::process::Command::new("pg_dump").args(["--inserts", "--no-owner", &db.url()]).output().unwrap();
    assert!(dump.status.success(), "{dump:?}");
    // Without psql's own commands and the comments.
    let dump = String::from_utf8(dump.stdout).unwrap();
    let lines: Vec<_> =
        dump.lines().filter(|line| !line.is_empty() && !line.starts_with(['\\', '-'])).collect();
    fs::write(&file, lines.join("\n") + "\n").unwrap();
    replay_postgres(&file).await;
}
