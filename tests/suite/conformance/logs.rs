//! What callers' data does in logs, ours and the database's.

use crate::support::{capture::Log, prelude::*};

run_on!([all_postgres pgbouncer mariadb mysql] no_payload_is_in_the_text_of_a_statement);
run_on!([postgres_one_thread sqlx_one_thread mariadb_one_thread] a_value_in_a_databases_error_cannot_forge_a_line);

async fn no_payload_is_in_the_text_of_a_statement(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let log_all = if fx.engine().is_postgres() {
        "ALTER ROLE app SET log_statement = 'all'; ALTER ROLE app SET log_parameter_max_length = 0"
    } else {
        "SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1"
    };
    fx.db().execute_as_admin(log_all).await;
    let node = fx.start().await;
    // Padding is a run of the byte 7 in a reply, and of dots in a step's result.
    for call in [fx.call().doing([pad(100)]), Call::to(STEPS).key("key").doing([pad(100), step("s", [])])] {
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
    }

    let log = if fx.engine().is_postgres() {
        fx.db().server().log()
    } else {
        let texts = "SELECT CAST(argument AS CHAR) AS v FROM mysql.general_log WHERE command_type IN ('Query', 'Prepare')";
        fx.db().texts(texts).await.join("\n")
    };
    assert!(log.contains("onceward_steps (record_id, name"), "statements should be logged");
    for payload in ["07", "2e", "\u{7}", "."].map(|byte| byte.repeat(100)) {
        assert!(!log.contains(&payload), "{payload} is in the log");
    }
}

async fn a_value_in_a_databases_error_cannot_forge_a_line(fx: Fixture) {
    let (log, _guard) = Log::capture();
    let quoted_back = sql("INSERT INTO counters VALUES ('x\nforged', 0)");
    fx.start().await.send(&fx.call().doing([quoted_back])).await.refused(Reason::HandlerFailed);
    assert_eq!(log.lines_with(r"x\nforged").len(), 1, "the value should be within onceward's own line");
}
