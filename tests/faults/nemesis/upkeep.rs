//! The faults that leave the database up: what its administrators do to it, and what they forget to.

use onceward_tests::{Engine, eventually};
use tokio::time::sleep;

use super::{Fault, Nemesis};

impl Nemesis<'_> {
    /// Adds a column to the table that nearly every handler writes, and drops it again. Handlers wait for the table meanwhile.
    pub(super) async fn migrate(&self, fault: &Fault) {
        let (_alone, _excuses) = (self.database.write().await, self.excuse_all());
        let database = self.cluster.databases.bank();
        let (begin, algorithm) = match database.engine() {
            Engine::Sqlite => ("BEGIN IMMEDIATE", ""),
            Engine::Postgres | Engine::PgBouncer => ("BEGIN", ""),
            // Each change commits by itself. A copy of the table makes the snapshots of open transactions useless.
            Engine::Mariadb | Engine::Mysql => ("BEGIN", ", ALGORITHM = COPY"),
        };
        for change in ["ADD COLUMN note TEXT", "DROP COLUMN note"] {
            // It can lose a deadlock to a handler.
            eventually("the table is changed", async || {
                let mut connection = database.connect().await;
                connection.run(begin).await;
                let alter = format!("ALTER TABLE accounts {change}{algorithm}");
                if let Err(error) = connection.execute(&alter).await {
                    eprintln!("{alter}: {error}");
                    return false;
                }
                sleep(fault.length / 2).await;
                connection.run("COMMIT").await;
                true
            })
            .await;
        }
    }

    /// As a backup of MySQL does. No write goes through meanwhile, and afterwards the server prepares every statement again.
    pub(super) async fn flush_tables(&self, fault: &Fault) {
        let (_alone, _excuses) = (self.database.write().await, self.excuse_all());
        let mut admin = self.cluster.databases.bank().connect().await;
        admin.run("FLUSH TABLES WITH READ LOCK").await;
        sleep(fault.length).await;
        admin.run("UNLOCK TABLES").await;
    }

    /// As a long report does. The database keeps every old version of a row meanwhile, which excuses nobody.
    pub(super) async fn hold_snapshot(&self, fault: &Fault) {
        let up = self.database.read().await;
        let database = self.cluster.databases.bank();
        let begin = match database.engine() {
            Engine::Sqlite => "BEGIN; SELECT count(*) FROM accounts",
            Engine::Postgres | Engine::PgBouncer => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
            Engine::Mariadb | Engine::Mysql => "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        };
        let mut report = database.connect().await;
        report.run(begin).await;
        drop(up);
        sleep(fault.length * 5).await;
    }

    /// A server that cannot write its log stops, and is then started again.
    pub(super) async fn fill_disk(&self, fault: &Fault) {
        let (_alone, _excuses) = (self.database.write().await, self.excuse_all());
        let disk = self.cluster.disk.as_ref().expect("the databases have a disk of their own");
        disk.fill();
        sleep(fault.length).await;
        disk.make_room();
        let database = self.cluster.databases.bank();
        if database.engine() != Engine::Sqlite && !database.server().answers().await {
            database.server().restart().await;
        }
    }
}
