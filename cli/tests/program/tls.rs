//! A connection is never weaker than its URL asks.

use std::{fs, os::unix::fs::PermissionsExt};

use tempfile::TempDir;

use crate::support::*;

/// A folder with a new self-signed `certificate.pem` for 127.0.0.1 and its `key.pem`, which a server can read.
async fn certificate() -> TempDir {
    let folder = TempDir::new().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem \
                   -out certificate.pem -subj /CN=other -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = tokio::process::Command::new("openssl");
    Run::of(openssl.args(request.split_whitespace()).current_dir(&folder)).await.succeeds();
    for path in [folder.path(), &folder.path().join("key.pem")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn postgres_checks_what_sslmode_asks() {
    let database = Server::postgres_with_tls().await;
    database.connect().await.execute("GRANT ALL ON SCHEMA public TO app").await.unwrap();
    let (root, other) = (database.certificate().display().to_string(), certificate().await);
    let other_root = other.path().join("certificate.pem").display().to_string();
    let with = |query: &str| Program(format!("postgres://app@{}/postgres{query}", database.address()));

    with("").run("migrate --yes").await.succeeds();
    with("?sslmode=disable").run("status").await.fails("no encryption");
    with("?sslmode=require&application_name=test").run("status").await.succeeds();
    with(&format!("?sslmode=verify-full&sslrootcert={root}")).run("status").await.succeeds();
    with("").run_with("status --root-certificate", &[&root]).await.succeeds();
    for query in ["?sslmode=verify-full", "?sslmode=verify-ca", "?sslrootcert=system"] {
        with(query).run("status").await.fails("--root-certificate");
    }
    for query in ["", "?sslmode=prefer", "?sslmode=require", "?sslmode=verify-ca"] {
        with(query)
            .run_with("status --root-certificate", &[&other_root])
            .await
            .fails("invalid peer certificate");
    }
    let trusting_the_system = &mut with("?sslmode=verify-full").command();
    Run::of(trusting_the_system.arg("status").env("SSL_CERT_FILE", &root)).await.succeeds();

    let misnamed = |mode| {
        Program(format!(
            "host=other.invalid hostaddr=127.0.0.1 port={} sslmode = {mode} sslrootcert='{root}' \
             user=app dbname=postgres",
            database.address().port()
        ))
    };
    misnamed("verify-ca").run("status").await.succeeds();
    misnamed("verify-full").run("status").await.fails("not valid for name");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_without_tls_is_refused_if_the_url_asks_for_it() {
    let database = Database::new(Engine::Postgres).await;
    let program = Program(format!("{}?sslmode=require", database.url()));
    program.run("status").await.fails("server does not support TLS");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB and openssl"]
async fn mariadb_checks_what_its_url_asks() {
    let (own, other) = (certificate().await, certificate().await);
    let [root, other_root] =
        [&own, &other].map(|folder| format!("{}/certificate.pem", folder.path().display()));
    let flags = format!("--ssl-cert={root} --ssl-key={}/key.pem", own.path().display());
    let database = Database::on(Engine::Mariadb, Server::mariadb_with(&flags).await).await;
    database.execute("SET GLOBAL require_secure_transport = ON").await;
    let with = |query: &str| Program(format!("{}&{query}", database.url()));

    Program::on(&database).run("migrate --yes").await.succeeds();
    with("ssl-mode=DISABLED").run("status").await.fails("cannot connect");
    for query in ["ssl-mode=REQUIRED", "require_ssl=true&verify_ca=false", &format!("ssl-ca={root}")] {
        with(query).run("status").await.succeeds();
    }
    for query in ["ssl_mode=verify_identity", "require_ssl=true", "verify_ca=true"] {
        with(query).run("status").await.fails("--root-certificate");
        with(query)
            .run_with("status --root-certificate", &[&other_root])
            .await
            .fails("invalid peer certificate");
        with(query).run_with("status --root-certificate", &[&root]).await.succeeds();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn mariadb_without_tls_is_refused_if_the_url_asks_for_it() {
    let database = Database::on(Engine::Mariadb, Server::mariadb_with("--skip-ssl").await).await;
    Program::on(&database).run("migrate --yes").await.succeeds();
    let program = Program(format!("{}&ssl-mode=REQUIRED", database.url()));
    program.run("status").await.fails("server does not have this capability");
}
