//! Where a secret can be found, with encryption and without.

use onceward::{BuildErrorKind, Keyring};

use super::*;
use crate::support::capture::Log;

run_on!([sqlite_bb8_one_thread blocking_sqlite postgres_one_thread blocking_postgres sqlx_one_thread mariadb_one_thread mysql_one_thread]
    no_dump_and_no_log_holds_a_secret,
);
run_on!([sqlite_bb8_one_thread postgres_one_thread mariadb_one_thread] without_encryption_each_place_holds_it);
run_on!([any_sqlite any_postgres pgbouncer mariadb mysql] a_rekey_encrypts_all_that_was_in_clear_and_moves_it_on);
run_on!([postgres] under_row_level_security_a_count_and_a_rekey_see_every_row_or_fail);

/// Runs every feature, and gives the places that then hold a secret.
async fn find_secrets(fx: Fixture, is_encrypted: bool) -> Vec<String> {
    let is_postgres = fx.engine().is_postgres();
    let fx = if is_postgres { fx.on_private_server().await } else { fx };
    if is_postgres {
        // With each statement's parameters.
        fx.db().execute_as_admin("ALTER ROLE app SET log_statement = 'all'").await;
    }
    let (log, _guard) = Log::capture();
    let node = fx.probe().operations().encrypt("a", if is_encrypted { "a" } else { "clear" }).start().await;
    ALICE.make_ended_calls(&node).await;
    ALICE.make_pending_work(&node).await;
    let mut places = fx.db().columns_with(&[CARD, DOTS]).await;
    assert_eq!(
        in_use(node.admin().payloads_by_key().await.unwrap()),
        [if is_encrypted { "a" } else { "clear" }]
    );
    alice_is_whole(&node).await;

    for message in [
        "the handler failed",
        "is parked",
        "is compensated",
        "a dead letter",
        "will be tried again",
        "are failing",
    ] {
        assert!(
            log.lines_with(message).iter().any(|line| line.contains(CARD)),
            "with the key, {message:?} shows its error"
        );
    }
    // Without encryption, another test's runtime may still encrypt this process's log.
    let ours = if is_encrypted { log.text() } else { log.lines_with("").concat() };
    places.extend(
        ours.lines()
            .any(|line| line.contains(" onceward::") && line.contains(CARD))
            .then(|| "our log".to_owned()),
    );
    let theirs = if is_postgres { fx.db().server().log() } else { String::new() };
    places.extend(
        [CARD, DOTS]
            .iter()
            .any(|text| theirs.contains(text) || theirs.contains(&hex(text)))
            .then(|| "PostgreSQL's log".to_owned()),
    );
    places
}

async fn no_dump_and_no_log_holds_a_secret(fx: Fixture) {
    assert_eq!(find_secrets(fx, true).await, [""; 0]);
}

async fn without_encryption_each_place_holds_it(fx: Fixture) {
    let logs = ["our log"].into_iter().chain(fx.engine().is_postgres().then_some("PostgreSQL's log"));
    let expected: Vec<_> = PRIVATE_COLUMNS.into_iter().chain(logs).collect();
    assert_eq!(find_secrets(fx, false).await, expected);
}

async fn a_rekey_encrypts_all_that_was_in_clear_and_moves_it_on(fx: Fixture) {
    let node = fx.probe().operations().encrypt("a", "clear").start().await;
    ALICE.make_ended_calls(&node).await;
    ALICE.make_pending_work(&node).await;
    assert!(matches!(node.admin().rekey().await, Err(AdminError::Refused(_))));
    let in_clear = node.admin().payloads_by_key().await.unwrap()[0].payloads;
    node.runtime().shutdown(BRIEF).await;

    for (keys, write) in [("a", "a"), ("ab", "b")] {
        let admin = fx.probe().encrypt(keys, write).start().await.admin().clone();
        let rekeyed = admin.rekey().await.unwrap();
        assert_eq!((rekeyed.moved, rekeyed.busy, rekeyed.unreadable), (in_clear, 0, 0));
        assert_eq!(fx.db().columns_with(&[CARD, DOTS]).await, [""; 0]);
        assert_eq!(in_use(admin.payloads_by_key().await.unwrap()), [write]);
        assert_eq!(admin.rekey().await.unwrap().moved, 0);
    }
    let lacking = fx.probe().encrypt("a", "a").start().await;
    assert_eq!(lacking.admin().rekey().await.unwrap().unreadable, in_clear);
    alice_is_whole(&fx.probe().operations().encrypt("b", "b").start().await).await;
}

async fn under_row_level_security_a_count_and_a_rekey_see_every_row_or_fail(fx: Fixture) {
    let node = fx.probe().operations().encrypt("a", "clear").start().await;
    ALICE.make_ended_calls(&node).await;
    let in_clear = node.admin().payloads_by_key().await.unwrap()[0].payloads;
    for table in ["onceward_steps", "onceward_operations"] {
        fx.db()
            .execute(&format!(
                "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; \
                 CREATE POLICY tenant ON {table} USING (tenant = current_setting('app.tenant', true))"
            ))
            .await;
    }
    let admin = fx.probe().encrypt("a", "a").tenant_setting("app.tenant").start().await.admin().clone();
    assert_eq!(admin.clone().for_tenant(TENANT).payloads_by_key().await.unwrap()[0].payloads, in_clear);
    assert_eq!(admin.clone().for_tenant("other").rekey().await.unwrap().moved, 0);
    for table in ["onceward_steps", "onceward_operations"] {
        let error = admin.rekey().await.unwrap_err().to_string();
        assert!(error.contains(&format!("hides tenants' rows of `{table}`")), "{error}");
        fx.db().execute(error.split('`').nth(3).unwrap()).await;
    }
    assert_eq!(admin.rekey().await.unwrap().moved, in_clear);
}

#[tokio::test]
async fn a_keyring_that_cannot_write_fails_at_start_up() {
    assert!(Keyring::new(&[0; 16]).is_err() && Keyring::new(&[0; 32]).unwrap().key("a", &[1; 33]).is_err());
    let keyring = Keyring::new(&[0; 32]).unwrap().key("a", &[1; 32]).unwrap();
    let error =
        Probe::without_database().tune(|builder| builder.encrypt(keyring)).try_start().await.err().unwrap();
    assert!(
        error.kind() == BuildErrorKind::InvalidSetting && error.to_string().contains("no key to write with"),
        "{error}"
    );
}
