//! Where a connection's parameters come from, and which servers and passwords they name.

use std::{fs, os::unix::fs::PermissionsExt};

use tokio::net::{TcpStream, UnixListener};

use super::{Postgres, Shell};
use crate::support::*;

/// A database with onceward's tables, on a server that has no TLS and asks for no password.
async fn migrated() -> (Database, u16) {
    let database = Database::new(Engine::Postgres).await;
    database.execute(&onceward::migrations::POSTGRES.concat()).await;
    let port = database.server().address().port();
    (database, port)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_url_that_the_manual_recommends() {
    let (database, _) = migrated().await;
    let manual = include_str!("../../../../docs/drivers.md");
    let query = manual.lines().find_map(|line| Some(line.strip_prefix("postgres://")?.split_once('?')?.1));
    Shell::new().both_connect(&format!("{}?{}", database.url(), query.unwrap())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_parameters_of_libpq_and_of_each_driver() {
    let (database, _) = migrated().await;
    let with = |query: &str| format!("{}?{query}", database.url());
    let shell = Shell::new();
    for query in [
        "client_encoding=LATIN1&fallback_application_name=shop&replication=false&keepalives=0",
        "gssencmode=disable&krbsrvname=postgres&sslmode=allow&sslcompression=0&sslsni=0&sslpassword=unused",
        "ssl_min_protocol_version=TLSv1.3&channel_binding=disable&target_session_attrs=primary",
    ] {
        shell.both_connect(&with(query)).await;
    }
    for query in [
        "sslcertmode=disable&load_balance_hosts=random&gssdelegation=0&max_protocol_version=latest",
        "ssl-mode=disable&statement-cache-capacity=0",
        "keepalives_retries=3",
    ] {
        shell.status(&with(query)).await.succeeds();
    }

    database.execute("CREATE SCHEMA shop").await;
    for table in ["records", "steps", "labels", "history", "schema"] {
        database.execute(&format!("ALTER TABLE onceward_{table} SET SCHEMA shop")).await;
    }
    shell.status(&database.url()).await.fails("missing");
    shell.both_connect(&with("options=-c%20search_path%3Dshop")).await;
    shell.status(&with("options[search_path]=shop")).await.succeeds();
    shell.status(&with("options=-c+search_path%3Dshop")).await.succeeds();
    shell.with("PGOPTIONS", "-c search_path=shop").both_connect(&database.url()).await;
}

#[tokio::test]
async fn what_cannot_be_obeyed_is_refused_with_its_fix() {
    let (_socket, port) = closed_port();
    let url = format!("postgres://app@127.0.0.1:{port}/db");
    for (query, advice) in [
        ("sslmod=verify-full", "`sslmod` is not one that libpq, sqlx or tokio-postgres knows"),
        ("sslmode=", "the URL's sslmode is not valid"),
        ("gssencmode=require", "this program has no GSSAPI"),
        ("require_auth=md5", "only if it allows scram-sha-256"),
        ("require_auth=!scram-sha-256", "only if it allows scram-sha-256"),
        ("sslcertmode=require", "Set sslcertmode=allow"),
        ("sslmode=require&sslcrl=root.crl", "give sslrootcert too"),
        ("min_protocol_version=3.2", "only protocol 3.0"),
        ("replication=database", "cannot run this program's statements"),
        ("ssl_max_protocol_version=TLSv1.1", "must allow TLSv1.2 or TLSv1.3"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        ("keepalives_idle=soon", "keepalives_idle must be a whole number"),
        ("host=/nonexistent&requirepeer=postgres", "does not check who owns a socket"),
        ("service=unknown", "set PGSERVICEFILE"),
    ] {
        Shell::new().status(&format!("{url}?{query}")).await.fails(advice);
    }
    Shell::new().with("PGGSSENCMODE", "require").status(&url).await.fails("PGGSSENCMODE cannot be obeyed");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_variable_or_a_repeated_parameter_can_require_tls() {
    let (database, _) = migrated().await;
    let url = database.url();
    let strict = Shell::new().with("PGSSLMODE", "require");
    strict.both_fail(&url, "server does not support TLS").await;
    strict.both_connect(&format!("{url}?sslmode=disable")).await;
    Shell::new().with("PGREQUIRESSL", "1").both_fail(&url, "server does not support TLS").await;
    Shell::new().with("PGSSLMODE", "requir").both_fail(&url, "PGSSLMODE is not valid").await;
    Shell::new().with("PGCHANNELBINDING", "require").both_fail(&url, "need TLS").await;
    Shell::new().both_fail(&format!("{url}?ssl=true"), "server does not support TLS").await;
    Shell::new()
        .status(&format!("{url}?sslmode=require&sslmode=disable"))
        .await
        .fails("does not support TLS");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_url_comes_before_the_service_file_and_that_before_the_variables() {
    let (database, port) = migrated().await;
    let name = database.name();
    let shell =
        || Shell::new().with("PGHOST", "127.0.0.1").with("PGPORT", port.to_string()).with("PGUSER", "app");
    shell().with("PGDATABASE", name).both_connect("postgres://").await;
    shell().with("PGDATABASE", "absent").both_connect(&format!("postgres:///{name}")).await;

    let services =
        format!("# Ours.\n[wrong]\ndbname=elsewhere\n\n[shop]\ndbname={name}\n[last]\nuser=nobody\n");
    for file in [".pg_service.conf", "etc/pg_service.conf"] {
        let shell =
            shell().with("PGDATABASE", "absent").with("PGSERVICE", "wrong").with_file(file, &services);
        shell.both_fail("postgres://", r#""elsewhere" does not exist"#).await;
        shell.both_connect("service=shop").await;
        shell.both_connect(&format!("dbname='{name}'")).await;
    }

    let saved_on_windows = format!("\u{feff}[shop]\r\ndbname={name}\r\n");
    shell().with_file(".pg_service.conf", &saved_on_windows).status("service=shop").await.succeeds();
    let mistyped = shell().with_file(".pg_service.conf", "[shop]\n\npasword=hunter2\n");
    mistyped.status("service=shop").await.fails("line 3 must be `name=value`");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn each_host_is_tried_until_one_is_of_the_right_kind() {
    let (database, port) = migrated().await;
    let (_socket, closed) = closed_port();
    let url = |first| format!("postgres://app@127.0.0.1:{first},127.0.0.1:{port}/{}", database.name());
    let shell = Shell::new();
    shell.both_connect(&format!("{}?target_session_attrs=prefer-standby", url(closed))).await;
    shell.both_connect(&format!("{}?target_session_attrs=read-write", url(closed))).await;
    for kind in ["standby", "read-only"] {
        shell.both_fail(&format!("{}?target_session_attrs={kind}", url(closed)), "not of the kind").await;
    }

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    shell.status(&format!("{}?connect_timeout=1", url(silent.local_addr().unwrap().port()))).await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_unix_socket_needs_no_tls() {
    let (database, port) = migrated().await;
    let folder = tempfile::tempdir().unwrap();
    // The harness's server has no socket, so this one leads to its port.
    let listener = UnixListener::bind(folder.path().join(format!(".s.PGSQL.{port}"))).unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            server.set_nodelay(true).unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });

    let (folder, name) = (folder.path().to_str().unwrap(), database.name());
    let shell = Shell::new();
    shell.both_connect(&format!("postgres://app@{}:{port}/{name}", folder.replace('/', "%2F"))).await;
    shell.both_connect(&format!("postgres://app@:{port}/{name}?host={folder}&sslmode=verify-full")).await;
    shell.with("PGHOST", folder).both_connect(&format!("port={port} user=app dbname={name}")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn passwords_come_from_the_url_then_the_variable_then_the_file() {
    let server = Postgres::start("host all app 127.0.0.1/32 scram-sha-256").await;
    let url = server.named("");
    let lines =
        format!("other:*:*:*:wrong\n*:*:*:other:wrong\ndb.shop.test:{}:*:app:hunter\\:2\n", server.port());
    let with_file = || Shell::new().with_file(".pgpass", &lines);
    with_file().both_connect(&url).await;
    let saved_on_windows = "\u{feff}*:*:*:app:hunter\\:2\r\n*:*:*:*:wrong\r\n";
    Shell::new().with_file(".pgpass", saved_on_windows).status(&url).await.succeeds();
    Shell::new().both_fail(&url, "in PGPASSWORD or in ~/.pgpass").await;
    Shell::new().with("PGPASSWORD", "hunter:2").both_connect(&url).await;
    let mistaken = with_file().with("PGPASSWORD", "wrong");
    mistaken.both_fail(&url, "authentication failed").await;
    mistaken.both_connect(&server.named("password=hunter:2 channel_binding=require")).await;

    let shell = with_file();
    shell.status(&server.named("require_auth=scram-sha-256")).await.succeeds();
    shell.status(&server.named("require_auth=scram-sha-256 user=postgres")).await.fails("require_auth");
    let file = shell.home.path().join(".pgpass");
    Shell::new().with("PGPASSFILE", file.to_str().unwrap()).both_connect(&url).await;
    fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap();
    shell.both_fail(&url, "`chmod 600` it").await;
}
