//! Schemas and row-level security.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn tables_may_be_in_a_schema() {
    let database = Database::new(Engine::Postgres).await;
    let program = Program::on(&database);
    program.run("migrate --yes --schema Applied").await.succeeds();
    database.execute(&program.run("migrate --print --schema Printed").await.succeeds()).await;
    for schema in ["Applied", "Printed"] {
        park(&Probe::on(&database).recovery().schema(schema).no_migration().start().await, schema).await;
        assert_eq!(program.column(&format!("calls list --schema {schema}"), "key").await, [schema]);
    }
    program.run("status").await.fails("--schema");
    program.run("status --tenant-setting tenant").await.fails("--tenant-setting must");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn hidden_rows_are_an_error_until_the_policies_let_operators_through() {
    let database = Database::new(Engine::Postgres).await;
    let node = Probe::on(&database).recovery().tenant_setting("app.tenant").start().await;
    let (call, program) = (park(&node, "key").await, Program::on(&database));
    for table in ["records", "steps", "outbox", "outbox_orders", "recovery"] {
        let secure = format!(
            "ALTER TABLE onceward_{table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; \
             CREATE POLICY tenant ON onceward_{table} USING (tenant = current_setting('app.tenant', true))"
        );
        database.execute(&secure).await;
    }

    // The errors name the policies: for the records, the outbox and recovery in turn.
    let list = "calls list --tenant-setting app.tenant";
    for _ in 0..3 {
        let run = program.run(list).await;
        run.fails("row-level security hides");
        for policy in run.stderr.split('`').filter(|quoted| quoted.starts_with("CREATE POLICY")) {
            database.execute(policy).await;
        }
    }
    assert_eq!(program.column(list, "key").await, ["key"]);
    program.run(&format!("calls show {call}")).await.fails("--tenant-setting");

    let call = format!("{call} --tenant-setting app.tenant");
    assert_eq!(program.json(&format!("calls show {call}")).await["steps"], json!(["hold"]));
    program.run(&format!("calls compensate {call} --yes")).await.succeeds();
    assert_eq!(program.column(list, "state").await, ["compensating"]);
}
