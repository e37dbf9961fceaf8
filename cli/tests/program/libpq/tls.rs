//! The certificates that libpq accepts, and those that it refuses.

use super::{Postgres, Shell};
use crate::certificates::Certificates;

const ONLY_TLS: &str = "hostssl all app 127.0.0.1/32 trust";
const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
const UNTRUSTED: &str = "invalid peer certificate";

impl Postgres {
    /// Has the server send `chain`, whose first certificate is its own.
    async fn present(&self, files: &Certificates, chain: &[&str]) {
        self.write("certificate.pem", &files.read(chain));
        self.write("key.pem", &files.read(&[&chain[0].replace(".crt", ".key")]));
        self.0.restart().await;
    }
}

fn trusting(files: &Certificates, roots: &[&str]) -> Shell {
    Shell::new().with_file(".postgresql/root.crt", &files.read(roots))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_self_signed_certificate_under_each_mode() {
    let (server, files) = (Postgres::start(ONLY_TLS).await, Certificates::new());
    files.openssl("req -new -x509 -nodes -text -out own.crt -keyout own.key -subj /CN=db.shop.test").await;
    files.self_signed("other", "db.shop.test").await;
    server.present(&files, &["own.crt"]).await;

    let (trusts_it, trusts_another) = (trusting(&files, &["own.crt"]), trusting(&files, &["other.crt"]));
    let root = files.path("own.crt");
    Shell::new().both_connect(&server.named(&format!("sslmode=verify-full sslrootcert={root}"))).await;
    trusts_it.both_fail(&server.named("sslmode=disable"), "no encryption").await;
    for mode in ["allow", "prefer", "require", "verify-ca", "verify-full"] {
        let url = server.named(&format!("sslmode={mode}"));
        trusts_it.both_connect(&url).await;
        trusts_another.both_fail(&url, UNTRUSTED).await;
    }
    trusts_it.both_connect(&server.named("sslmode=verify-ca host=other.test")).await;
    trusts_it
        .both_fail(&server.named("sslmode=verify-full host=other.test"), "only valid for db.shop.test")
        .await;
    trusts_another.with("PGSSLROOTCERT", root).both_connect(&server.named("sslmode=verify-full")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_certificate_of_version_1_from_an_intermediate_authority() {
    let (server, files) =
        (Postgres::start("hostssl all app 127.0.0.1/32 scram-sha-256").await, Certificates::new());
    files.self_signed("root", "root").await;
    files.issue("middle", "middle", "root", AUTHORITY).await;
    files.issue("server", "*.shop.test", "middle", "").await;
    server.present(&files, &["server.crt", "middle.crt"]).await;
    let with = |more: &str| server.named(&format!("password=hunter:2 {more}"));

    Shell::new().both_connect(&with("sslmode=prefer")).await;
    let shell = trusting(&files, &["root.crt"]);
    shell.both_connect(&with("sslmode=verify-full channel_binding=require")).await;
    shell.both_connect(&with("sslmode=verify-full ssl_max_protocol_version=TLSv1.2")).await;
    shell.both_fail(&with("sslmode=verify-full host=a.db.shop.test"), "not valid for name").await;
    // A service on rustls can trust this authority alone, though psql cannot.
    trusting(&files, &["middle.crt"]).status(&with("sslmode=verify-full")).await.succeeds();

    let revoked = async |lists: &[&str]| {
        for authority in ["root", "middle"] {
            files.as_authority(authority, &format!("-gencrl -crldays 1 -out {authority}.crl")).await;
        }
        trusting(&files, &["root.crt"]).with_file(".postgresql/root.crl", &files.read(lists))
    };
    let url = with("sslmode=verify-full");
    revoked(&["root.crl", "middle.crl"]).await.both_connect(&url).await;
    revoked(&["root.crl"]).await.both_fail(&url, "a current revocation list from each").await;
    files.as_authority("middle", "-revoke server.crt").await;
    revoked(&["root.crl", "middle.crl"]).await.both_fail(&url, "has not been revoked").await;
    files.openssl("rehash .").await;
    shell.both_fail(&format!("{url} sslcrldir={}", files.path("")), "has not been revoked").await;
}

/// The program checks these chains itself, since rustls cannot read a certificate of version 1.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_chain_that_does_not_vouch_for_the_host_is_refused() {
    let (server, files) = (Postgres::start(ONLY_TLS).await, Certificates::new());
    files.self_signed("root", "root").await;
    let (shell, url) = (trusting(&files, &["root.crt"]), server.named("sslmode=verify-full"));
    let is_refused = async |chain: &[&str], saying| {
        server.present(&files, chain).await;
        shell.both_fail(&url, saying).await;
    };

    files.issue("server", "db.shop.test", "root", "").await;
    server.present(&files, &["server.crt"]).await;
    shell.both_connect(&url).await;
    let long_ago = "-startdate 20200101000000Z -enddate 20200102000000Z";
    files.as_authority("root", &format!("-batch -in request {long_ago} -out server.crt")).await;
    is_refused(&["server.crt"], "Check this machine's clock").await;

    files.self_signed("namesake", "root").await;
    files.issue("server", "db.shop.test", "namesake", "").await;
    is_refused(&["server.crt", "namesake.crt"], "UnknownIssuer").await;

    for extensions in [
        "",
        "basicConstraints=CA:FALSE",
        &format!("{AUTHORITY}\nkeyUsage=digitalSignature"),
        &format!("{AUTHORITY}\nnameConstraints=critical,permitted;DNS:other.test"),
    ] {
        files.issue("middle", "middle", "root", extensions).await;
        files.issue("server", "db.shop.test", "middle", "").await;
        is_refused(&["server.crt", "middle.crt"], UNTRUSTED).await;
    }
    for extensions in ["extendedKeyUsage=clientAuth", "subjectAltName=DNS:other.test"] {
        files.issue("server", "db.shop.test", "root", extensions).await;
        is_refused(&["server.crt"], UNTRUSTED).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_client_certificate_logs_in() {
    let (server, files) = (Postgres::start("hostssl all app 127.0.0.1/32 cert").await, Certificates::new());
    files.self_signed("root", "root").await;
    files.issue("app", "app", "root", "").await;
    server.write("clients.pem", &files.read(&["root.crt"]));
    server.execute("ALTER SYSTEM SET ssl_ca_file = '../clients.pem'").await;
    server.0.restart().await;
    let (certificate, key) = (files.path("app.crt"), files.path("app.key"));
    let with_key = |key: &str| server.named(&format!("sslcert={certificate} sslkey={key}"));

    let shell = Shell::new();
    shell.both_connect(&with_key(&key)).await;
    shell.both_fail(&server.named(""), "requires a valid client certificate").await;
    shell.both_fail(&with_key(&files.path("root.key")), "is not for the key").await;
    Shell::new().with("PGSSLCERT", &certificate).with("PGSSLKEY", &key).both_connect(&server.named("")).await;
    let inline = format!("ssl-cert={}&ssl-key={key}", files.read(&["app.crt"]).replace('\n', "%0A"));
    shell.status(&format!("postgres://app@{}/postgres?{inline}", server.0.address())).await.succeeds();

    files.openssl("pkey -in app.key -aes256 -passout pass:hunter2 -out locked.key").await;
    shell.status(&with_key(&files.path("locked.key"))).await.fails("`openssl pkey -in KEY -out COPY`");

    let at_home = shell
        .with_file(".postgresql/postgresql.crt", &files.read(&["app.crt"]))
        .with_file(".postgresql/postgresql.key", &files.read(&["app.key"]));
    at_home.both_connect(&server.named("")).await;
    at_home.status(&server.named("sslcertmode=disable")).await.fails("requires a valid client certificate");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and openssl"]
async fn only_prefer_goes_on_without_tls() {
    let rules = "hostnossl postgres app 127.0.0.1/32 trust";
    let (server, files) = (Postgres::start(rules).await, Certificates::new());
    Shell::new().both_connect(&server.named("")).await;
    Shell::new().both_fail(&server.named("sslmode=require"), "no pg_hba.conf entry").await;

    files.self_signed("other", "other").await;
    let shell = trusting(&files, &["other.crt"]);
    shell.both_connect(&server.named("")).await;
    shell.status(&server.named("")).await.exits(0, "warning: the connection is not encrypted");
    shell.both_fail(&server.named("sslmode=require"), UNTRUSTED).await;
    // Unlike psql, the program takes a root in the URL as a demand for TLS.
    shell.status(&server.named(&format!("sslrootcert={}", files.path("other.crt")))).await.fails(UNTRUSTED);
}
