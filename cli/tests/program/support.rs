//! Running the program, and the calls that tests leave in a database for it.

use std::{env, fs, process::Stdio};

pub use onceward_tests::{script::*, *};
pub use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
pub use tonic::Code;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_onceward");

/// Makes a module of tests that give `$test` a new database on each engine.
macro_rules! on_every_engine {
    ($test:ident) => {
        mod $test {
            crate::support::on_every_engine!(@ $test, sqlite, Sqlite);
            crate::support::on_every_engine!(@ $test, postgres, Postgres, #[ignore = "needs PostgreSQL"]);
            crate::support::on_every_engine!(@ $test, pgbouncer, PgBouncer, #[ignore = "needs PostgreSQL and PgBouncer"]);
            crate::support::on_every_engine!(@ $test, mariadb, Mariadb, #[ignore = "needs MariaDB"]);
            crate::support::on_every_engine!(@ $test, mysql, Mysql, #[ignore = "needs MySQL"]);
        }
    };
    (@ $test:ident, $name:ident, $engine:ident $(, #[$ignore:meta])?) => {
        #[tokio::test(flavor = "multi_thread")]
        $(#[$ignore])?
        async fn $name() {
            super::$test(onceward_tests::Database::new(onceward_tests::Engine::$engine).await).await;
        }
    };
}
pub(crate) use on_every_engine;

/// A command that sees neither the `PG*` variables nor the home folder of whoever runs the tests.
pub fn isolated(program: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.env("HOME", "/nonexistent").stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The program, with a `DATABASE_URL`.
pub struct Program(pub String);

impl Program {
    pub fn on(database: &Database) -> Self {
        Self(database.url())
    }

    pub fn command(&self) -> tokio::process::Command {
        let mut command = isolated(PROGRAM);
        command.env("DATABASE_URL", &self.0);
        command
    }

    /// Runs it with the words of `line`.
    pub async fn run(&self, line: &str) -> Run {
        self.run_with(line, &[]).await
    }

    /// The same, followed by arguments that may hold spaces.
    pub async fn run_with(&self, line: &str, more: &[&str]) -> Run {
        Run::of(self.command().args(line.split_whitespace()).args(more)).await
    }

    /// What a successful run prints under `--json`.
    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run_with(line, &["--json"]).await.succeeds()).unwrap()
    }

    /// The field `name` of each call that `line` lists.
    pub async fn column(&self, line: &str, name: &str) -> Vec<String> {
        let page = self.json(line).await;
        page["calls"].as_array().unwrap().iter().map(|call| call[name].as_str().unwrap().to_owned()).collect()
    }
}

#[derive(Debug)]
#[must_use]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub async fn of(command: &mut tokio::process::Command) -> Self {
        let output = soon("the program ends", command.output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn exits(&self, code: i32, saying: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(saying), "expected {saying:?} in {self:#?}");
    }

    #[track_caller]
    pub fn fails(&self, saying: &str) {
        self.exits(1, saying);
        assert_eq!(self.stdout, "");
    }
}

/// A SQLite database, and a replica with recovery on it.
pub async fn sqlite() -> (Database, Node, Program) {
    let database = Database::new(Engine::Sqlite).await;
    let (node, program) = (Probe::on(&database).recovery().start().await, Program::on(&database));
    (database, node, program)
}

/// Leaves a call parked after one step, which has a compensation. It succeeds if it is resumed.
/// Returns the arguments that name it.
pub async fn park(node: &Node, key: &str) -> String {
    let hold = step("hold", [write(key), undo_with(publish("stock", "release"))]);
    let call = Call::to(STEPS).key(key).amount(7).doing([hold, on_attempt(1, [fail_with(Code::NotFound)])]);
    node.send(&call).await.unwrap_err();
    format!("--method {STEPS} --tenant {TENANT} --key {key}")
}

/// A file with the descriptors of the probe's `Local` service, cut down to the fields that tests look at.
pub fn descriptor_set() -> NamedTempFile {
    let proto = r#"syntax = "proto3"; package probe.v1;
        service Local { rpc Transact(Command) returns (Reply); rpc Steps(Command) returns (Reply); }
        message Command { int64 amount = 3; }
        message Reply { repeated string notes = 2; }"#;
    descriptor_set_of(proto)
}

/// A file with the descriptors of `proto`, options included.
pub fn descriptor_set_of(proto: &str) -> NamedTempFile {
    let (folder, file) = (TempDir::new().unwrap(), NamedTempFile::new().unwrap());
    fs::write(folder.path().join("probe.proto"), proto).unwrap();
    let mut compiler = protox::Compiler::new([&folder]).unwrap();
    compiler.include_imports(true).open_file("probe.proto").unwrap();
    fs::write(&file, compiler.encode_file_descriptor_set()).unwrap();
    file
}

/// A loopback port that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (tokio::net::TcpSocket, u16) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
