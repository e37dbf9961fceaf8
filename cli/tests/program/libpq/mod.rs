//! The program connects to PostgreSQL where psql does. Most cases run both, so psql vouches for what they expect.

mod parameters;
mod tls;

use std::{fs, os::unix::fs::PermissionsExt};

use tempfile::TempDir;

use crate::support::*;

/// An operator's home folder and variables.
struct Shell {
    home: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Shell {
    fn new() -> Self {
        Self { home: TempDir::new().unwrap(), variables: Vec::new() }
    }

    fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Adds a file to the home folder, which only its owner can read.
    fn with_file(self, name: &str, text: &str) -> Self {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
        self
    }

    async fn run(&self, command: &mut tokio::process::Command) -> Run {
        command.env("HOME", self.home.path()).env("PGSYSCONFDIR", self.home.path().join("etc"));
        Run::of(command.envs(self.variables.clone())).await
    }

    /// The program alone, for where it differs from psql or where psql 15 lacks the parameter.
    async fn status(&self, url: &str) -> Run {
        self.run(Program(url.to_owned()).command().arg("status")).await
    }

    async fn psql(&self, url: &str) -> Run {
        let query = "SELECT FROM onceward_records";
        self.run(isolated("psql").args(["--no-psqlrc", "--no-password", "--command", query, url])).await
    }

    async fn both_connect(&self, url: &str) {
        let (psql, ours) = tokio::join!(self.psql(url), self.status(url));
        assert_eq!(psql.code, Some(0), "psql: {url}: {psql:#?}");
        assert_eq!(ours.code, Some(0), "{url}: {ours:#?}");
    }

    async fn both_fail(&self, url: &str, saying: &str) {
        let (psql, ours) = tokio::join!(self.psql(url), self.status(url));
        assert_eq!(psql.code, Some(2), "psql: {url}: {psql:#?}");
        assert!(
            ours.code == Some(1) && ours.stderr.contains(saying),
            "{url}: expected {saying:?} in {ours:#?}"
        );
    }
}

/// A server of a test's own, with onceward's tables in the database `postgres`.
struct Postgres(Server);

impl Postgres {
    /// `rules` are lines of `pg_hba.conf`. The password of `app` is `hunter:2`.
    async fn start(rules: &str) -> Self {
        let server = Self(Server::postgres_with_tls().await);
        server.execute(&onceward::migrations::POSTGRES.concat()).await;
        server
            .execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO app; ALTER ROLE app PASSWORD 'hunter:2'")
            .await;
        server.write("hba.conf", &format!("host all postgres 127.0.0.1/32 trust\n{rules}\n"));
        server.0.restart().await;
        server
    }

    async fn execute(&self, sql: &str) {
        self.0.connect().await.execute(sql).await.unwrap();
    }

    /// Writes a file beside the server's data. A file that is there keeps its owner and permissions.
    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.certificate().with_file_name(name), text).unwrap();
    }

    fn port(&self) -> u16 {
        self.0.address().port()
    }

    /// Logs in as `app`, and calls the server `db.shop.test`.
    fn named(&self, more: &str) -> String {
        format!("host=db.shop.test hostaddr=127.0.0.1 port={} user=app dbname=postgres {more}", self.port())
    }
}
