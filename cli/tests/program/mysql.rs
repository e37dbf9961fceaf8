//! The URLs and accounts with which a service reaches MySQL and MariaDB.

use crate::{certificates::Certificates, support::*};

/// The program with `login` in place of the user in the URL, and with `query` added.
fn logged_in(database: &Database, login: &str, query: &str) -> Program {
    Program(format!("{}&{query}", database.url().replace("root@", &format!("{login}@"))))
}

async fn migrated(database: Database) -> Database {
    database.execute(&onceward::migrations::MYSQL.concat()).await;
    database
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn the_parameters_of_each_driver() {
    let database = migrated(Database::new(Engine::Mariadb).await).await;
    for query in [
        "charset=utf8mb4&collation=utf8mb4_bin&timezone=%2B00:00&statement-cache-capacity=0&sslmode=preferred",
        "local_infile=false&ssl_mode=disabled&connect_timeout=5",
        "pool_max=20&stmt_cache_size=10&compression=fast&tcp_keepalive=5000&wait_timeout=60",
    ] {
        logged_in(&database, "root", query).run("status").await.succeeds();
    }
    // sqlx has this one scheme for both servers.
    Program(database.url().replace("mariadb:", "mysql:")).run("status").await.succeeds();

    let (_socket, closed) = closed_port();
    let socket = &database.texts("SELECT concat(@@datadir, 'socket') AS v").await[0];
    let through =
        |query: &str| Program(format!("mariadb://root@127.0.0.1:{closed}/{}?{query}", database.name()));
    for name in ["socket", "unix_socket"] {
        through(&format!("{name}={socket}")).run("status").await.succeeds();
    }
    through(&format!("socket={socket}&ssl-mode=REQUIRED")).run("status").await.fails("connect to a host");
    through("ssl-crl=revoked.pem").run("status").await.fails("The parameters for TLS are");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn an_account_that_uses_ed25519() {
    let database = migrated(Database::new(Engine::Mariadb).await).await;
    database.execute("INSTALL SONAME 'auth_ed25519'").await;
    let account = "edwards@localhost IDENTIFIED VIA ed25519 USING PASSWORD('hunter2')";
    database.execute(&format!("GRANT ALL ON {}.* TO {account}", database.name())).await;
    logged_in(&database, "edwards:hunter2", "").run("status").await.succeeds();
    logged_in(&database, "edwards:wrong", "").run("status").await.fails("Access denied");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL"]
async fn the_certificates_that_mysql_makes_for_itself() {
    let database = migrated(Database::new(Engine::Mysql).await).await;
    let data = &database.texts("SELECT @@datadir AS v").await[0];
    let files = Certificates::new();
    files.self_signed("other", "other").await;
    let trusting = |root: &str, mode| logged_in(&database, "root", &format!("ssl-mode={mode}&ssl-ca={root}"));
    let root = format!("{data}ca.pem");
    trusting(&root, "VERIFY_CA").run("status").await.succeeds();
    trusting(&root, "VERIFY_IDENTITY").run("status").await.fails("set the TLS mode to verify-ca");
    trusting(&files.path("other.crt"), "VERIFY_CA").run("status").await.fails("UnknownIssuer");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL"]
async fn a_client_certificate_logs_in() {
    let database = migrated(Database::new(Engine::Mysql).await).await;
    database.execute("CREATE USER certified IDENTIFIED BY 'hunter2' REQUIRE X509").await;
    database.execute(&format!("GRANT ALL ON {}.* TO certified", database.name())).await;
    let data = &database.texts("SELECT @@datadir AS v").await[0];
    let with = |query: &str| logged_in(&database, "certified:hunter2", query);
    for prefix in ["ssl-", "ssl_", "ssl"] {
        let query = format!("{prefix}cert={data}client-cert.pem&{prefix}key={data}client-key.pem");
        with(&query).run("status").await.succeeds();
    }
    with("").run("status").await.fails("needs TLS or a client certificate");
    with(&format!("ssl-key={data}client-key.pem")).run("status").await.fails("needs ssl-cert");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB and openssl"]
async fn tls_that_the_driver_cannot_use_is_an_error_only_if_it_is_required() {
    let files = Certificates::new();
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:secp521r1 -subj /CN=test";
    files.openssl(&format!("{request} -keyout server.key -out server.crt")).await;
    let server = Server::mariadb_with(&files.for_mysql("server")).await;
    let database = migrated(Database::on(Engine::Mariadb, server).await).await;
    Program::on(&database).run("status").await.exits(0, "warning: the connection is not encrypted");
    logged_in(&database, "root", "ssl-mode=REQUIRED").run("status").await.fails("P-256, P-384 or Ed25519");
}
