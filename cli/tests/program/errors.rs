//! Each failure has a non-zero exit, and a message that names its fix.

use crate::support::*;

#[tokio::test]
async fn a_bad_url() {
    let (_socket, port) = closed_port();
    for (url, message) in [
        (String::new(), "pass --database-url, or set DATABASE_URL"),
        (format!("redis://127.0.0.1:{port}"), "must begin with postgres://"),
        ("postgres://app@127.0.0.1:port/db".to_owned(), "URL is not valid"),
        ("mysql://app@127.0.0.1:port/db".to_owned(), "URL is not valid"),
        (format!("mariadb://app@127.0.0.1:{port}"), "names no database"),
        (format!("postgres://app@127.0.0.1:{port}/db?sslmode=verify"), "TLS mode must be"),
        (format!("host=127.0.0.1 port={port} user='app"), "connection string is not valid"),
        (":memory:".to_owned(), "must be a file"),
    ] {
        Program(url).run("status").await.fails(message);
    }
}

#[tokio::test]
async fn a_server_that_refuses_or_is_silent() {
    let (_socket, closed) = closed_port();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap().port();
    for scheme in ["postgres", "mysql", "mariadb"] {
        let at = |port| Program(format!("{scheme}://app@127.0.0.1:{port}/db"));
        at(closed).run("status").await.fails("Connection refused");
        at(silent).run("status --connect-timeout 100ms").await.fails("no answer in 100ms");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn newer_tables() {
    let (database, _node, program) = sqlite().await;
    database
        .execute(
            "INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('recovery', 99, 99)",
        )
        .await;
    program.run("calls list").await.fails("install the release of this program");
    database.execute("DELETE FROM onceward_schema WHERE version = 99").await;
    database
        .execute("INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('records', 99, 99)")
        .await;
    for command in ["status", "migrate --yes"] {
        program.run(command).await.fails("are at version 99");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_key_or_a_call_that_is_not_named() {
    let (_database, _node, program) = sqlite().await;
    for command in ["show", "resume --yes", "compensate --yes", "forget --yes"] {
        program.run(&format!("calls {command} --method {STEPS} --key unknown")).await.fails("no such call");
    }
    program.run("calls show").await.exits(2, "required");
    program.run("calls show --once mail").await.exits(2, "--key");
    program.run("calls show 12ab").await.exits(2, "hexadecimal digits");
    program.run("status --schema app").await.fails("only for PostgreSQL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_descriptor_set() {
    let (_database, node, program) = sqlite().await;
    let call = park(&node, "key").await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("set.binpb");
    let show = format!("calls show {call} --descriptor-set {}", path.display());
    program.run(&show).await.fails("cannot read the descriptor set");
    std::fs::write(&path, "syntax = \"proto3\";").unwrap();
    program.run(&show).await.fails("--include_imports");
    std::fs::write(&path, "").unwrap();
    program.run(&show).await.fails("has no method probe.v1.Local.Steps");
}
