//! Replicas of 0.1.1 that serve, sweep, relay and resume before, during and after the upgrade.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use onceward::Refusal;
use tonic::Response;

use crate::support::prelude::*;
use crate::upgrade::{tables, upgrade};

on_each_engine!([sqlite_released postgres mariadb mysql] nothing_is_doubled_or_lost);

const CALLERS: usize = 8;
const CALLS_BEFORE: usize = 200;
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Transactional,
    /// On the replica without recovery.
    Steps,
    Recovering,
    Compensating,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Transactional, Self::Steps, Self::Recovering, Self::Compensating];

    /// A call that has the effects `key 1` and `key 2`.
    fn call(self, key: &str, caller: usize) -> Call {
        let [first, second] = [1, 2].map(|n| write(&format!("{key} {n}")));
        let later = Call::to(TRANSACT).doing([second.clone()]);
        let (method, script) = match self {
            Self::Transactional => (TRANSACT, vec![first, send_ordered(&later, &caller.to_string())]),
            Self::Steps => (STEPS, vec![step("1", [first]), step("2", [second])]),
            Self::Recovering => {
                let never = undo_with(send(&Call::to(TRANSACT).doing([write("undone wrongly")])));
                (STEPS, vec![step("1", [first, never]), step("2", [send(&later)])])
            }
            Self::Compensating => (
                STEPS,
                vec![step("1", [first, undo_with(send(&later))]), compensate(Code::FailedPrecondition)],
            ),
        };
        Call::to(method).key(key).doing(script)
    }
}

/// A call to a released replica.
struct Made {
    kind: Kind,
    key: String,
    call: Call,
    answer: Answer,
    began_after_upgrade: bool,
}

/// Whether `answer` is how its call ends.
fn is_final(answer: &Answer) -> bool {
    answer
        .as_ref()
        .err()
        .is_none_or(|status| status.code() == Code::FailedPrecondition && status.message() == "on purpose")
}

async fn nothing_is_doubled_or_lost(engine: Engine) {
    let (db, port) = (tables::empty(engine).await, free_port());
    let replica = || Probe::on(&db).pool_size(8).sweep_every(Duration::from_millis(100));
    let relaying = || replica().recovery().relay_to(([127, 0, 0, 1], port).into(), RELAY_TIMEOUT);
    let (recovering, plain) =
        (relaying().port(port).spawn_released().await, replica().spawn_released().await);

    let (count, is_upgraded) = (AtomicUsize::new(0), AtomicBool::new(false));
    let caller = async |caller: usize| {
        let mut made: Vec<Made> = Vec::new();
        while made.iter().filter(|made| made.began_after_upgrade).count() < Kind::ALL.len() {
            let (kind, began_after_upgrade) =
                (Kind::ALL[(caller + made.len()) % 4], is_upgraded.load(SeqCst));
            let key = count.fetch_add(1, SeqCst).to_string();
            let call = kind.call(&key, caller);
            let answer = if kind == Kind::Steps { &plain } else { &recovering }.send(&call).await;
            if !is_final(&answer) {
                // A caller backs off. Each refused call is one more to make later.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            made.push(Made { kind, key, call, answer, began_after_upgrade });
        }
        made
    };
    let upgrading = async {
        for calls in (0..=CALLS_BEFORE).step_by(20) {
            eventually("calls are made", async || count.load(SeqCst) >= calls).await;
        }
        let started = Instant::now();
        upgrade(&db).await;
        is_upgraded.store(true, SeqCst);
        started.elapsed()
    };
    let (made, took) = tokio::join!(join_all((0..CALLERS).map(caller)), upgrading);
    let made: Vec<_> = made.into_iter().flatten().collect();
    let (ended, open) =
        (made.iter().filter(|made| is_final(&made.answer)).count(), db.count("onceward_recovery").await);
    println!(
        "{engine:?}: upgraded in {took:?}; {} calls, {ended} ended, {open} left to recovery",
        made.len()
    );
    assert!(ended >= CALLS_BEFORE / 2, "the release served too few calls");

    let effects = db.effects().await;
    for Made { key, answer, .. } in &made {
        let refusal = answer.as_ref().err().and_then(Refusal::from_status);
        let is_denied = refusal.is_some_and(|refusal| refusal.effect() == Effect::None);
        assert!(!is_denied || !effects.contains(&format!("{key} 1")), "{key} had an effect: {answer:?}");
    }

    // The calls that were cut off would hold their leases for half a minute.
    db.execute("UPDATE onceward_records SET lease_until = created_at WHERE state = 'reserved'").await;

    // The released replicas stay up, and must take no part in what follows.
    let plain_today = replica().no_migration().start().await;
    let today =
        replica().no_migration().recovery().relay_to(plain_today.address(), RELAY_TIMEOUT).start().await;
    for made in &made {
        check(made, if made.kind == Kind::Steps { &plain_today } else { &today }).await;
    }
    for table in ["onceward_recovery", "onceward_outbox"] {
        eventually(&format!("{table} is empty"), async || db.count(table).await == 0).await;
    }
    let mut once_each: Vec<_> =
        made.iter().flat_map(|made| [1, 2].map(|n| format!("{} {n}", made.key))).collect();
    once_each.sort();
    assert_eq!(db.effects().await, once_each);
}

/// Retries a call on `node` until it ends, and holds that against what the release answered.
async fn check(Made { kind, key, call, answer, began_after_upgrade }: &Made, node: &Node) {
    if *began_after_upgrade {
        answer.as_ref().map(|_| Response::new(())).map_err(Status::clone).refused(Reason::StoreUnavailable);
    } else if !is_final(answer) {
        let status = answer.as_ref().unwrap_err();
        // A step that the upgrade cuts off is the handler's failure, with an effect that is unknown.
        let reasons = [
            Reason::StoreUnavailable,
            Reason::TransactionConflict,
            Reason::HandlerFailed,
            Reason::CommitUnknown,
            Reason::LeaseLost,
        ];
        assert!(
            Refusal::from_status(status).is_some_and(|it| reasons.contains(&it.reason())),
            "{key}: {status:?}"
        );
    }
    let retried = retry_past(&[Reason::InFlight, Reason::TransactionConflict], node, call).await;
    assert!(is_final(&retried) && retried.is_err() == (*kind == Kind::Compensating), "{key}: {retried:?}");
    match answer {
        // Without recovery a reply is sent even if it could not be stored. The steps that it tells of were.
        Ok(reply) if *kind == Kind::Steps => {
            assert_eq!(retried.unwrap().get_ref().notes, reply.get_ref().notes);
        }
        Ok(reply) => assert_eq!(retried.replayed(), *reply.get_ref()),
        Err(_) if is_final(answer) => _ = retried.replayed_error(Code::FailedPrecondition),
        Err(_) => {}
    }
}
