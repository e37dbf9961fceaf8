//! What an operator can do with a record, and what a damaged one does.

use crate::support::prelude::*;

everywhere!(a_record_can_be_looked_up_and_forgotten);
reserving!(a_reservation_shows_its_lease_and_its_release);
on_every_engine!(a_spent_corrupt_or_newer_row_never_runs_the_handler_again);

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

async fn a_record_can_be_looked_up_and_forgotten(fx: Fixture) {
    let node = fx.start().await;
    let (call, failing) = (fx.call(), fx.strict_call());
    assert_eq!((record(&node, &call).await, forget(&node, &call).await), (None, false));
    let started = Instant::now();
    node.send(&call).await.executed();
    node.send(&failing.doing([fail(Status::not_found(""))])).await.failed(Code::NotFound);

    let found = record(&node, &call).await.unwrap();
    let ttl = if fx.mode == Mode::BestEffort { Duration::from_secs(600) } else { DAY };
    assert!(matches!(found.state, State::Completed { .. }));
    assert!(found.age <= started.elapsed() + Duration::from_millis(10), "{found:?}");
    assert!(found.expires_in <= ttl && found.expires_in + MAX_WAIT > ttl, "{found:?}");
    assert_eq!(found.code(), Some(Code::Ok));
    assert_eq!(record(&node, &failing).await.unwrap().code(), Some(Code::NotFound));
    assert_eq!(record(&node, &call.clone().tenant("other")).await, None);

    assert!(forget(&node, &call).await);
    node.send(&call.amount(1)).await.executed();
    node.send(&failing).await.replayed_error(Code::NotFound);
}

async fn a_reservation_shows_its_lease_and_its_release(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().doing([gate("g"), fail(Status::unavailable(""))]);
    let pending = node.send(&call);
    fx.points.reached("g").await;
    let held = record(&node, &call).await.unwrap();
    let State::Reserved { lease_left } = held.state else { panic!("{held:?}") };
    assert!((10..=30).contains(&lease_left.as_secs()) && held.code().is_none(), "{held:?}");

    fx.points.open("g");
    pending.await.failed(Code::Unavailable);
    let released = record(&node, &call).await.unwrap();
    assert!(released.state == State::Released && released.expires_in <= DAY, "{released:?}");
}

async fn a_spent_corrupt_or_newer_row_never_runs_the_handler_again(fx: Fixture) {
    let node = fx.start().await;
    let bytes =
        |hex: &str| if fx.engine().is_postgres() { format!(r"'\x{hex}'") } else { format!("X'{hex}'") };
    let damages = [
        "state = 'spent', outcome = NULL".to_owned(),
        "state = 'future'".to_owned(),
        "outcome = NULL".to_owned(),
        format!("outcome = {}", bytes("")),
        "outcome = substr(outcome, 1, length(outcome) - 1)".to_owned(),
        format!("outcome = {}", bytes("ff00000000")),
        format!("fingerprint = {}", bytes("")),
        format!("fingerprint = {}", bytes(&"ff".repeat(41))),
    ];
    for (key, damage) in damages.iter().enumerate() {
        let calls = [TRANSACT, RESERVE, STEPS].map(|method| Call::to(method).key(key.to_string()));
        for call in &calls {
            node.send(call).await.executed();
        }
        fx.db()
            .execute(&format!("UPDATE onceward_records SET {damage} WHERE idempotency_key = '{key}'"))
            .await;
        for call in &calls {
            assert_eq!(
                node.send(call).await.refused(Reason::OutcomeLost).effect(),
                Effect::Earlier,
                "{damage}"
            );
        }
    }
    assert_eq!(fx.points.runs(), damages.len() * 3);
}
