//! The outbox's tables: who needs them, their versions, and their place under schemas and row-level security.

use super::*;

on_every_engine!(
    only_the_outbox_needs_its_tables,
    later_tables_are_used_unless_they_say_otherwise,
    replicas_create_the_tables_at_once
);
run_on!([all_postgres pgbouncer] the_tables_follow_the_schema, row_level_security_lets_the_relay_through_or_fails_at_start);

async fn refusal(probe: Probe) -> String {
    probe.outbox().try_start().await.err().expect("the outbox should not open").to_string()
}

async fn only_the_outbox_needs_its_tables(fx: Fixture) {
    let options = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };
    fx.start().await.once(&fx.call(), options).await.unwrap();
    for table in ["onceward_outbox", "onceward_outbox_orders"] {
        fx.db().connect().await.execute(&format!("SELECT * FROM {table}")).await.unwrap_err();
    }
    let missing = refusal(fx.probe().no_migration()).await;
    assert!(
        missing.contains("`.migrate()`") && missing.contains("`onceward::migrations::outbox`"),
        "{missing}"
    );

    let scripts = match fx.engine() {
        Engine::Sqlite => onceward::migrations::outbox::SQLITE,
        Engine::Postgres | Engine::PgBouncer => onceward::migrations::outbox::POSTGRES,
        Engine::Mariadb | Engine::Mysql => onceward::migrations::outbox::MYSQL,
    };
    // SQLite cannot add a column only if it is missing.
    let runs = if fx.engine() == Engine::Sqlite { 1 } else { 2 };
    fx.db().execute(&scripts.concat().repeat(runs)).await;
    fx.probe().no_migration().outbox().start().await;
}

async fn later_tables_are_used_unless_they_say_otherwise(fx: Fixture) {
    fx.probe().outbox().start().await;
    fx.db().execute("ALTER TABLE onceward_outbox ADD COLUMN added BIGINT; INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('outbox', 3, 2)").await;
    let node = fx.probe().outbox().start().await;
    node.enqueue([message("news", "")]).await.unwrap();
    Subscriber::to(&node, "news").next().await;

    fx.db()
        .execute("INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('outbox', 4, 4)")
        .await;
    let newer = refusal(fx.probe()).await;
    assert!(
        newer.contains("outbox's tables are at version 4") && newer.contains("upgrade onceward"),
        "{newer}"
    );
}

async fn replicas_create_the_tables_at_once(fx: Fixture) {
    join_all((0..4).map(|_| fx.probe().outbox().start())).await;
    assert_eq!(fx.db().count("onceward_schema WHERE table_set = 'outbox'").await, 1);
}

async fn the_tables_follow_the_schema(fx: Fixture) {
    let node = fx.probe().schema("Odd \"$id\" {calls}").outbox().start().await;
    let mut news = Subscriber::to(&node, "news");
    node.enqueue(["1", "2"].map(|text| message("news", text).ordered_by("k"))).await.unwrap();
    assert_eq!([news.next().await.payload(), news.next().await.payload()], [b"1", b"2"]);
    assert_eq!(
        fx.db().count("pg_tables WHERE schemaname = 'public' AND tablename LIKE 'onceward_outbox%'").await,
        0
    );
}

async fn row_level_security_lets_the_relay_through_or_fails_at_start(fx: Fixture) {
    let probe = || fx.probe().tenant_setting("app.tenant");
    probe().outbox().start().await;
    for table in ["onceward_outbox", "onceward_outbox_orders"] {
        let secure = format!(
            "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; \
             CREATE POLICY own ON {table} USING (tenant = current_setting('app.tenant', true))"
        );
        fx.db().execute(&secure).await;
    }
    // Each of the two policies that the message gives is needed.
    let hidden = refusal(probe()).await;
    for policy in hidden.split('`').skip(1).step_by(2) {
        assert_eq!(refusal(probe()).await, hidden);
        fx.db().execute(policy).await;
    }

    let receiver = Receiver::beside(&fx).await;
    let node = probe().relay_to(receiver.node.address(), MAX_WAIT).start().await;
    for tenant in ["a", "b"] {
        let script = [send_ordered(&notice(tenant), "k"), send_ordered(&notice(tenant), "k")];
        node.send(&fx.call().tenant(tenant).doing(script)).await.unwrap();
    }
    eventually("all arrive", async || receiver.effects().await == ["a", "a", "b", "b"]).await;
}
