//! Three sending processes under load, while they are killed and frozen and their connections are cut.

use std::cell::{Cell, RefCell};

use super::*;

on_every_engine!(each_committed_call_has_one_effect, ordered_calls_arrive_in_commit_order);

/// How many calls must commit. `ONCEWARD_OUTBOX_CALLS` sets it.
fn calls() -> usize {
    std::env::var("ONCEWARD_OUTBOX_CALLS").map_or(300, |calls| calls.parse().expect("a number"))
}

/// Has six clients commit `transactions` between them, each following the script that `script` gives for its
/// number, while about `faults` faults happen. Returns once the outbox is empty.
async fn run(
    fx: &Fixture,
    receiver: &Receiver,
    transactions: usize,
    faults: usize,
    script: impl Fn(usize) -> Vec<Action>,
) {
    let database = if fx.is_on(Engine::Sqlite) { None } else { Some(fx.db().proxy().await) };
    let spawn = || {
        let url = database.as_ref().map_or_else(|| fx.db().url(), |proxy| fx.db().url_through(proxy));
        fx.probe().url(url).relay_to(receiver.proxy.address(), BRIEF * 2).spawn()
    };
    let senders = RefCell::new(vec![spawn().await, spawn().await, spawn().await]);
    let (begun, committed, mut rng) = (Cell::new(0), Cell::new(0), fastrand::Rng::with_seed(1));
    let clients = join_all((0..6).map(async |client| {
        while committed.get() < transactions {
            let number = begun.replace(begun.get() + 1);
            let sender = Client::clone(&senders.borrow()[(client + number) % 3]);
            match sender.send(&Call::to(TRANSACT).doing(script(number))).await {
                Ok(_) => committed.set(committed.get() + 1),
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }));
    let nemesis = async {
        for fault in 0..faults {
            while let before = committed.get()
                && before < transactions * (fault + 1) / (faults + 1)
            {
                eventually("transactions commit", async || committed.get() > before).await;
            }
            let victim = rng.usize(..3);
            match fault % 4 {
                0 => {
                    let replacement = spawn().await;
                    std::mem::replace(&mut senders.borrow_mut()[victim], replacement).kill();
                }
                1 => receiver.proxy.cut(),
                2 => database.iter().for_each(Proxy::cut),
                // For longer than its leases. On SQLite it could be the one writer, which would stop everyone.
                _ if fault % 16 == 3 && database.is_some() => {
                    senders.borrow()[victim].freeze();
                    tokio::time::sleep(BRIEF * 5).await;
                    senders.borrow()[victim].thaw();
                }
                _ => receiver.proxy.cut(),
            }
        }
    };
    tokio::join!(clients, nemesis);
    drained(fx).await;
}

async fn each_committed_call_has_one_effect(fx: Fixture) {
    let receiver = Receiver::beside(&fx).await;
    // Each call comes with a row in the sender's own books, which commits or rolls back with it.
    let both = |label: String| [write(&label), send(&notice(&label))];
    let script = |number: usize| {
        let mut script: Vec<_> = (0..9).flat_map(|index| both(format!("{number}.{index}"))).collect();
        script.push(savepoint(both(format!("{number}.9"))));
        script.push(swallow([savepoint(
            [&both(format!("undone {number}"))[..], &[fail_with(Code::Aborted)]].concat(),
        )]));
        script.extend(number.is_multiple_of(7).then(|| fail_with(Code::Aborted)));
        script
    };
    run(&fx, &receiver, calls() / 10, (calls() / 200).max(8), script).await;

    let (sent, effects) = (fx.db().effects().await, receiver.effects().await);
    println!(
        "{} calls committed, and the receiver's handler ran {} times",
        sent.len(),
        receiver.fx.points.runs()
    );
    assert!(sent.len() >= calls() && !sent.iter().any(|label| label.starts_with("undone")));
    assert!(sent == effects, "{} were sent, and {} had an effect", sent.len(), effects.len());
}

async fn ordered_calls_arrive_in_commit_order(fx: Fixture) {
    let receiver = Receiver::beside(&fx).await;
    // A counter's row lock lasts until the commit, so its values are in commit order whatever the outbox does.
    let log = |key: u8, number| {
        [
            bump(key),
            sql(format!("INSERT INTO log SELECT id, n, 'call {number}' FROM counters WHERE id = {key}")),
        ]
    };
    for database in [fx.db(), receiver.fx.db()] {
        database.execute("CREATE TABLE log (k INTEGER, n BIGINT, label VARCHAR(255))").await;
    }
    let script = |number: usize| {
        let key = if number.is_multiple_of(3) { 1 } else { 2 };
        let call = Call::to(TRANSACT).doing(log(key, number));
        // Without the key's lock, the pause would let a later send commit first.
        let mut script =
            vec![send_ordered(&call, &key.to_string()), sleep(Duration::from_millis(number as u64 % 5))];
        script.extend(
            log(key, number).into_iter().chain(number.is_multiple_of(7).then(|| fail_with(Code::Aborted))),
        );
        script
    };
    run(&fx, &receiver, calls() / 3, (calls() / 200).max(8), script).await;

    let order = "SELECT label AS v FROM log ORDER BY k, n";
    let (committed, arrived) = (fx.db().texts(order).await, receiver.fx.db().texts(order).await);
    println!("{} ordered calls committed", committed.len());
    assert!(committed.len() >= calls() / 3);
    assert_eq!(committed, arrived);
}
