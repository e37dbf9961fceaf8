//! The keyring, `status --keys`, `rekey`, `erase` and `decrypt-log`.

use std::{fs, process::Stdio};

use tempfile::NamedTempFile;

use crate::support::*;

const CARD: &str = "card-4111111111111111";

on_every_engine!(an_erasure_that_is_killed_can_be_run_again);

fn keyring_file(keys: &str, write: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, keyring(keys, write)).unwrap();
    let flag = format!("--keyring {}", file.path().display());
    (file, flag)
}

#[tokio::test(flavor = "multi_thread")]
async fn payloads_are_shown_only_with_the_keyring_and_that_is_never_printed() {
    let database = Database::new(Engine::Sqlite).await;
    let (node, program) =
        (Probe::on(&database).recovery().encrypt("a", "a").start().await, Program::on(&database));
    node.send(&Call::to(TRANSACT).key("done").booking(CARD).doing([note(CARD)])).await.unwrap();
    let (parked, descriptors, (_file, with_keyring)) =
        (park(&node, "key").await, descriptor_set(), keyring_file("a", "a"));
    let show = |call: &str| format!("calls show {call} --descriptor-set {}", descriptors.path().display());
    let done = show(&format!("--method {TRANSACT} --tenant {TENANT} --key done"));

    assert_eq!(program.json(&done).await["reply"], "(encrypted)");
    assert_eq!(program.json(&show(&parked)).await["request"], "(encrypted)");
    assert!(program.run(&format!("{done} {with_keyring}")).await.succeeds().contains(CARD));
    let by_label = format!("calls list --label booking={CARD}");
    program.run(&by_label).await.fails("pass --keyring, or set ONCEWARD_KEYRING");
    let one_line = keyring("a", "a").replace('\n', ",");
    let listed =
        Run::of(program.command().env("ONCEWARD_KEYRING", &one_line).args(by_label.split(' '))).await;
    assert!(listed.succeeds().contains("done"));
    program.run(&format!("calls resume {parked} --yes")).await.succeeds();

    let short = one_line.replace("aaaaA=", "A=");
    for (variable, arguments, says) in [
        (&*short, vec!["status"], "the key `a` has 29 bytes"),
        ("", vec!["status", "--keyring", &one_line], "the keyring's file cannot be read"),
        ("", vec!["status", &one_line], "unexpected argument"),
        ("", vec!["rekey", "--yes"], "this takes the service's keyring"),
        (&one_line, vec!["--help"], "ONCEWARD_KEYRING"),
    ] {
        let Run { stdout, stderr, .. } =
            Run::of(program.command().env("ONCEWARD_KEYRING", variable).args(arguments)).await;
        let printed = stdout + &stderr;
        assert!(
            printed.contains(says) && !printed.contains("aaaa") && !printed.contains("IIII"),
            "{printed}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_key_is_retired_and_a_tenant_erased_in_the_database_and_in_redis() {
    let (database, redis) = (Database::new(Engine::Sqlite).await, Server::redis(Fsync::Off).await);
    let (node, program) =
        (Probe::on(&database).redis(redis.url()).encrypt("a", "a").start().await, Program::on(&database));
    let calls = [TRANSACT, RESERVE].map(|method| Call::to(method).key("key"));
    for call in &calls {
        node.send(call).await.unwrap();
    }
    let ((_file, with_keyring), with_redis) =
        (keyring_file("ab", "b"), format!("--redis-url {}", redis.url()));
    let count = |key, payloads, readable, current| json!({ "key": key, "payloads": payloads, "readable": readable, "current": current });
    assert_eq!(
        program.json("status --keys").await["keys"],
        json!([count("clear", 0, true, false), count("a", 2, false, false)])
    );

    program.run(&format!("rekey {with_keyring} {with_redis}")).await.fails("pass --yes");
    assert_eq!(program.json(&format!("rekey --yes {with_keyring} {with_redis}")).await["moved"], 4);
    assert_eq!(
        program.json(&format!("status --keys {with_keyring} {with_redis}")).await["keys"],
        json!([count("clear", 0, true, false), count("a", 0, true, false), count("b", 4, true, true)])
    );
    let (_file, lacking) = keyring_file("a", "a");
    program.run(&format!("rekey --yes {lacking}")).await.exits(3, "2 cannot be decrypted");

    let redis_alone = Program(String::new());
    assert_eq!(
        redis_alone.json(&format!("erase --yes --tenant {TENANT} {with_redis}")).await["result"]["erased"],
        1
    );
    program.run(&format!("erase --yes --tenant {TENANT}")).await.exits(0, "pass --redis-url too");
    for call in &calls {
        assert_eq!(node.send(call).await.unwrap_err().code(), Code::ResourceExhausted);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn erase_asks_first_and_says_what_it_has_left() {
    let (database, node, program) = sqlite().await;
    for tenant in [TENANT, "other"] {
        node.send(&Call::to(TRANSACT).key("key").tenant(tenant).booking(CARD).doing([note(CARD)]))
            .await
            .unwrap();
    }
    park(&node, "parked").await;
    let by_label = format!("erase --label booking={CARD}");
    program.run("erase --yes").await.exits(2, "--tenant");
    program.run_with("erase --yes --tenant", &[""]).await.fails("a tenant's name has 1 to 255 bytes");
    program.run(&format!("{by_label} --yes")).await.fails("Pass --tenant, or --all-tenants");
    program.run(&format!("{by_label} --all-tenants")).await.fails("That cannot be undone");
    assert_eq!(program.json(&format!("{by_label} --all-tenants --dry-run")).await["preview"]["erased"], 2);
    assert_eq!(program.json(&format!("{by_label} --tenant other --yes")).await["result"]["erased"], 1);

    let run = program.run(&format!("erase --tenant {TENANT} --yes --json")).await;
    run.exits(3, "run this again");
    let left = json!({ "erased": 1, "unfinished": 1, "undelivered": 1, "unread": 0 });
    assert_eq!(
        serde_json::from_str::<Value>(&run.stdout).unwrap(),
        json!({ "result": left, "is_complete": false })
    );
    assert_eq!(database.columns_with(&[CARD]).await, [""; 0]);
    assert!(program.run("activity").await.succeeds().contains(&format!("the tenant {TENANT}")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_services_log_is_decrypted() {
    let (database, log) = (Database::new(Engine::Sqlite).await, NamedTempFile::new().unwrap());
    let mut server = std::process::Command::new(std::path::Path::new(PROGRAM).with_file_name("probe-server"));
    server.env("ONCEWARD_LOG", "1").stderr(log.reopen().unwrap());
    let child = Probe::on(&database).encrypt("a", "a").spawn_with(server).await;
    child
        .send(&Call::to(TRANSACT).key("key").doing([sql(format!("SELECT * FROM \"{CARD}\""))]))
        .await
        .unwrap_err();
    let logged = fs::read_to_string(&log).unwrap();
    assert!(logged.contains("the handler failed") && !logged.contains(CARD), "{logged}");

    let mut command = isolated(PROGRAM);
    command.arg("decrypt-log").env("ONCEWARD_KEYRING", keyring("a", "a")).stdin(log.reopen().unwrap());
    assert!(Run::of(&mut command).await.succeeds().contains(&format!("no such table: {CARD}")));
}

async fn an_erasure_that_is_killed_can_be_run_again(database: Database) {
    erase_with_a_kill(&database, 8192).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and MariaDB, and takes minutes"]
async fn a_million_records_are_erased_in_batches() {
    for engine in [Engine::Postgres, Engine::Mariadb, Engine::Sqlite] {
        erase_with_a_kill(&Database::new(engine).await, 1_000_000).await;
    }
}

async fn erase_with_a_kill(database: &Database, records: usize) {
    let (node, program) = (Probe::on(database).without_keyring().start().await, Program::on(database));
    node.send(&Call::to(TRANSACT).key("key").doing([note(CARD)])).await.unwrap();
    let ours = i64::try_from(database.multiply_records(records).await - 64).unwrap();
    let erased = || database.count("onceward_records WHERE length(fingerprint) = 1");
    let mut command = program.command();
    command.args(["erase", "--yes", "--json", "--tenant", TENANT]).stderr(Stdio::null());

    // The last record is held, so that the run cannot end before it is killed. SQLite cannot hold just one, and a trigger stops it there.
    let last = format!("SELECT id FROM onceward_records WHERE tenant = '{TENANT}' ORDER BY id DESC LIMIT 1");
    // Found beforehand, since InnoDB would keep a lock on every row that the holder reads.
    database.execute(&format!("CREATE TABLE held AS {last}")).await;
    let last = "(SELECT id FROM held)";
    let mut holder = database.connect().await;
    let (hold, let_go) = if database.engine() == Engine::Sqlite {
        (
            format!(
                "CREATE TRIGGER hold BEFORE UPDATE ON onceward_records WHEN OLD.id = {last} BEGIN SELECT RAISE(ABORT, 'held'); END"
            ),
            "DROP TRIGGER hold",
        )
    } else {
        (format!("BEGIN; UPDATE onceward_records SET attempts = 2 WHERE id = {last}"), "ROLLBACK")
    };
    holder.execute(&hold).await.unwrap();
    let mut first = command.spawn().unwrap();
    eventually("a batch has committed", async || erased().await > 0).await;
    first.kill().await.unwrap();
    holder.execute(let_go).await.unwrap();
    let before = erased().await;
    assert!(before < ours);

    let started = std::time::Instant::now();
    let second = command.stdout(Stdio::piped()).output().await.unwrap();
    let report: Value = serde_json::from_slice(&second.stdout).unwrap();
    println!("{before} were erased before the kill, and then {report} in {:?}", started.elapsed());
    assert!(
        second.status.success() && report["result"]["erased"].as_i64() <= Some(ours - before),
        "{report}"
    );
    assert_eq!(
        (erased().await, database.count("onceward_records WHERE length(outcome) > 20").await),
        (ours, 64)
    );
}
