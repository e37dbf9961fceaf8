//! The `ledger` program, run as a user would run it.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use onceward_tests::{Database, Engine, Fsync, Process, eventually, python::Python};

fn ledger(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ledger"));
    command.args(arguments);
    command
}

/// The demo checks what it shows, so running it is the test.
fn run_demo(arguments: &[&str]) {
    let output = ledger(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn serve(database_url: &str) -> (Process, String) {
    let mut command = ledger(&["serve", "--listen", "127.0.0.1:0", "--database-url", database_url]);
    let mut server = Process::spawn(command.stdout(Stdio::piped()));
    let line = BufReader::new(server.child().stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (server, line.strip_prefix("listening on ").unwrap().to_owned())
}

#[test]
fn the_demo_needs_no_set_up() {
    run_demo(&[]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_demo_runs_on_postgres() {
    let database = Database::private(Engine::Postgres, Fsync::Off).await;
    run_demo(&["demo", "--database-url", &database.url()]);
    assert_eq!(database.count("transfers").await, 2);
}

#[tokio::test]
async fn sigterm_ends_the_server_cleanly() {
    let database = Database::new(Engine::Sqlite).await;
    let (mut server, _) = serve(&database.url());
    server.signal(Signal::SIGTERM);
    eventually("the server exits", async || server.exited().is_some()).await;
    assert!(server.exited().unwrap().success());
}

#[tokio::test]
#[ignore = "needs Python, and installs grpcio"]
async fn pythons_grpcio_gets_replay_mismatch_and_deadline_right() -> anyhow::Result<()> {
    let python = Python::with_stubs("examples/ledger/proto", &["ledger/v1/ledger.proto"])?;
    let database = Database::new(Engine::Sqlite).await;
    let (_server, address) = serve(&database.url());
    python.run("ledger_client.py", &[&address, &database.url()])?;
    assert!(database.count("transfers").await > 0);
    Ok(())
}
