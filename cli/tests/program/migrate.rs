//! `migrate`.

use crate::support::*;

on_every_engine!(only_migrate_creates_tables_and_only_those_asked_for);
on_every_engine!(the_printed_sql_makes_the_tables_that_a_service_needs);

async fn only_migrate_creates_tables_and_only_those_asked_for(database: Database) {
    let program = Program::on(&database);
    program.run("migrate").await.fails("pass --yes");
    let missing = program.run("status").await;
    missing.fails("run `onceward migrate`");
    assert!(!missing.stderr.contains("builder"), "{missing:?}");

    program.run("migrate --yes --tables records").await.succeeds();
    program.run("status").await.succeeds();
    program.run("outbox list").await.fails("has no outbox");

    program.run("migrate --yes --tables outbox").await.succeeds();
    program.run("outbox list").await.succeeds();
    assert!(database.connect().await.execute("DELETE FROM onceward_recovery").await.is_err());

    program.run("migrate --yes").await.succeeds();
    program.run("migrate --yes").await.succeeds();
    assert_eq!(database.count("onceward_recovery").await, 0);
}

async fn the_printed_sql_makes_the_tables_that_a_service_needs(database: Database) {
    let program = Program::on(&database);
    let sql = program.run("migrate --print").await.succeeds();
    program.run("status").await.fails("missing");
    database.execute(&sql).await;
    park(&Probe::on(&database).recovery().no_migration().start().await, "key").await;
    assert_eq!(program.column("calls list", "state").await, ["parked"]);
}

#[tokio::test]
async fn printing_needs_no_database() {
    let program = Program(String::new());
    program.run("migrate --print").await.fails("--engine");
    let sql = program.run("migrate --print --engine postgres --tables records").await.succeeds();
    assert_eq!(sql.trim_end(), onceward::migrations::POSTGRES.join("\n").trim_end());
}

#[tokio::test]
async fn only_migrate_creates_a_sqlite_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new #1.db");
    let url = format!("sqlite://{}/new%20%231.db?mode=rwc", folder.path().display());
    let programs = [Program(path.display().to_string()), Program(url)];
    for program in &programs {
        program.run("status").await.fails("there is no SQLite file");
        program.run("migrate").await.fails("pass --yes");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    programs[0].run("migrate --yes").await.succeeds();
    assert!(path.exists());
    programs[1].run("status").await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL with Citus"]
async fn migrate_distributes_the_tables_on_citus_itself() {
    let database = Database::on(Engine::Postgres, Server::citus(Fsync::Off).await).await;
    database.add_workers().await;
    let program = Program::on(&database);
    let before = Probe::on(&database).recovery().start().await;
    park(&before, "key").await;
    before.runtime().shutdown(std::time::Duration::from_secs(5)).await;

    let distribute = "migrate --distribute-with effects";
    database.distribute_test_tables("text", TENANT).await;
    program.run("status").await.fails("--distribute-with");
    program.run(distribute).await.fails("every replica must be restarted");
    program.run_with(distribute, &["--yes"]).await.succeeds();
    assert_eq!(database.count("citus_tables WHERE distribution_column = 'tenant'").await, 10);
    assert_eq!(program.column("calls list", "state").await, ["parked"]);
}

#[tokio::test]
async fn only_postgres_is_distributed() {
    let program = Program::on(&Database::new(Engine::Sqlite).await);
    program.run("migrate --yes --distribute-with effects").await.fails("only for PostgreSQL with Citus");
}
