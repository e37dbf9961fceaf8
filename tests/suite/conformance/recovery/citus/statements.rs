//! The statements on the path of a call keep to what a PostgreSQL that is sharded by tenant, as Citus is, could run.

use super::*;

run_on!([postgres] each_statement_names_its_tenant_and_reads_the_clock_where_citus_allows);

const CLOCK: &str = "statement_timestamp()";

async fn each_statement_names_its_tenant_and_reads_the_clock_where_citus_allows(fx: Fixture) {
    let fx = fx.on_private_server().await;
    fx.db().execute_as_admin("ALTER ROLE app SET log_statement = 'all'").await;
    let node = fx.start().await;
    let before = fx.db().server().log().len();

    let steps = Call::to(STEPS).key("key");
    node.send(&steps.doing([fail_with(Code::NotFound)])).await.failed(Code::NotFound);
    node.send(&steps.doing([step("a", []), fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
    for call in [fx.call(), steps.doing([step("a", []), step("b", [])])] {
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
    }

    let log = fx.db().server().log()[before..].to_lowercase();
    let is_ours = |sql: &&str| sql.contains(".onceward_records") || sql.contains(".onceward_steps");
    let statements: Vec<_> = log.split(['\n', ';']).filter(is_ours).collect();
    assert!(statements.len() > 15 && statements.iter().any(|sql| sql.contains(CLOCK)), "{log}");
    for sql in statements {
        let is_insert = sql.contains("insert into");
        assert!(sql.contains(if is_insert { "tenant" } else { "tenant = " }), "{sql}");
        // What is selected from a record has its tenant, and so stays on its shard. A claim has no record to select from.
        let is_from_record =
            sql.split_once(".onceward_records where ").is_some_and(|(_, rest)| rest.contains("tenant = "));
        assert!(
            !is_insert || (sql.contains(" values (") || is_from_record) && !sql.contains("with "),
            "{sql}"
        );
        for keyword in ["returning ", "do update set "] {
            assert!(sql.split_once(keyword).is_none_or(|(_, rest)| !rest.contains(CLOCK)), "{sql}");
        }
        assert!(
            sql.split(" case ").skip(1).all(|rest| !rest.split(" end").next().unwrap().contains(CLOCK)),
            "{sql}"
        );
        assert!(sql.split("coalesce(").skip(1).all(|rest| !arguments(rest).contains(CLOCK)), "{sql}");
    }
}

/// The start of `text`, up to the bracket that closes the call which it is in.
fn arguments(text: &str) -> &str {
    let mut depth = 1;
    let mut is_open = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth > 0
    };
    text.split(|c| !is_open(c)).next().unwrap()
}
