//! Which workers a call needs, and what goes on without one.

use std::collections::BTreeSet;

use super::*;

on_citus!(
    a_call_a_step_and_an_ordered_send_commit_on_one_worker,
    with_a_worker_down_the_other_tenants_go_on,
    with_a_worker_frozen_the_other_tenants_go_on
);

/// A tenant of each worker.
async fn tenants_apart(fx: &Fixture) -> [String; 2] {
    let first = fx.db().worker_of(TENANT).await.address();
    for other in (0..100).map(|n| format!("tenant-{n}")) {
        if fx.db().worker_of(&other).await.address() != first {
            return [TENANT.to_owned(), other];
        }
    }
    panic!("one worker has every tenant");
}

async fn a_call_a_step_and_an_ordered_send_commit_on_one_worker(fx: Fixture) {
    distribute(&fx, "text", TENANT).await;
    let [_, tenant] = tenants_apart(&fx).await;
    let (customer, worker) = (Customer(&tenant), fx.db().worker_of(&tenant).await.address().to_string());
    for setting in ["citus.log_remote_commands = on", "log_min_messages = notice"] {
        fx.db().execute_as_admin(&format!("ALTER ROLE app SET {setting}")).await;
    }
    // The workers that have been sent a command with any of `words` since the log was `start` long.
    let reached = |start: usize, words: &[&str]| {
        let log = fx.db().server().log();
        let commands = log[start..]
            .split("NOTICE:  issuing ")
            .skip(1)
            .filter_map(|entry| entry.split_once("on server app@"));
        // The gauges count the outbox on every worker, whatever is called.
        let wanted = commands
            .filter(|(command, _)| !command.starts_with("SELECT count(*)"))
            .filter(|(command, _)| words.iter().any(|word| command.contains(word)));
        Vec::from_iter(
            wanted.map(|(_, rest)| rest.split(' ').next().unwrap().to_owned()).collect::<BTreeSet<_>>(),
        )
    };

    let node = fx.probe().outbox().start().await;
    for call in [
        customer.call(TRANSACT, "call", [customer.write("call")]).booking("b-0"),
        customer.call(STEPS, "steps", [step("a", [customer.write("a")]), step("b", [customer.write("b")])]),
        customer.call(
            TRANSACT,
            "send",
            [publish_ordered("later", "1", "line"), publish_ordered("later", "2", "line")],
        ),
    ] {
        let start = fx.db().server().log().len();
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
        assert_eq!(reached(start, &["onceward_", "effects_"]), [&*worker]);
        assert_eq!(reached(start, &["PREPARE TRANSACTION"]), [""; 0]);
    }

    // The relay and recovery look for work on every worker, and write only where they find it.
    let (node, customer) = (recovering(&fx).await, Customer(&tenant));
    fx.db().execute(&format!("DELETE FROM effects WHERE tenant = '{tenant}'")).await;
    let start = fx.db().server().log().len();
    customer.use_every_feature(&fx, &node, &mut Subscriber::to(&node, "mail")).await;
    assert_eq!(reached(start, &["INSERT INTO", "UPDATE ", "DELETE FROM"]), [&*worker]);
    assert_eq!(reached(start, &["PREPARE TRANSACTION"]), [""; 0]);

    // An effect on another worker does need two phases, and the log shows it.
    node.send(&customer.call(TRANSACT, "across", [write("elsewhere")])).await.executed();
    assert_eq!(reached(start, &["PREPARE TRANSACTION"]).len(), 2);
}

async fn with_a_worker_down_the_other_tenants_go_on(fx: Fixture) {
    distribute(&fx, "text", TENANT).await;
    let tenants = tenants_apart(&fx).await;
    let [unlucky, lucky] = tenants.each_ref().map(|tenant| Customer(tenant));
    let node = recovering(&fx).await;
    let asleep =
        unlucky.call(STEPS, "asleep", [step("a", [publish("later", "sent")]), wait_for("wake", DAY, [])]);
    node.send(&asleep).await.refused(Reason::Waiting);

    let worker = fx.db().worker_of(unlucky.0).await;
    worker.crash();
    let (mut mail, mut later) = (Subscriber::to(&node, "mail"), Subscriber::to(&node, "later"));
    let wake = unlucky.call(TRANSACT, "wake", [signal("wake", "up")]);
    for _ in 0..20 {
        assert_eq!(node.send(&wake).await.refused(Reason::StoreUnavailable).effect(), Effect::None);
    }
    let resumed = lucky.call(
        STEPS,
        "resumed",
        [step("a", []), fails_at_first(), step("b", [publish("mail", "resumed")])],
    );
    not_final(node.send(&resumed).await);
    assert_eq!(mail.next().await.payload(), b"resumed");
    let woken = lucky.call(
        STEPS,
        "woken",
        [wait_for("wake", DAY, []), step("b", [publish_ordered("mail", "woken", "k")])],
    );
    node.send(&woken).await.refused(Reason::Waiting);
    node.send(&lucky.call(TRANSACT, "wake", [signal("wake", "up")])).await.executed();
    assert_eq!(mail.next().await.payload(), b"woken");

    // So does a replica that starts meanwhile.
    node.runtime().shutdown(BRIEF).await;
    let node = recovering(&fx).await;
    let mut mail = Subscriber::to(&node, "mail");
    node.send(&lucky.call(TRANSACT, "late", [publish("mail", "late")])).await.executed();
    assert_eq!(mail.next().await.payload(), b"late");
    assert_eq!(later.texts(), [""; 0]);

    worker.restart().await;
    retry_past(&[Reason::StoreUnavailable], &node, &wake).await.executed();
    assert_eq!(Subscriber::to(&node, "later").next().await.payload(), b"sent");
    reaches(&node, &asleep, CallState::Completed).await;
}

/// Its connections stay open, so nothing says that it is gone until a time limit does.
async fn with_a_worker_frozen_the_other_tenants_go_on(fx: Fixture) {
    distribute(&fx, "text", TENANT).await;
    let tenants = tenants_apart(&fx).await;
    let [unlucky, lucky] = tenants.each_ref().map(|tenant| Customer(tenant));
    let node = recovering(&fx).await;
    node.send(&unlucky.call(TRANSACT, "held", [publish("mail", "held")])).await.executed();

    let hung = fx.db().worker_of(unlucky.0).await.hang();
    let mut mail = Subscriber::to(&node, "mail");
    node.send(&lucky.call(TRANSACT, "sent", [publish("mail", "sent")])).await.executed();
    assert_eq!(mail.next().await.payload(), b"sent");
    drop(hung);
    assert_eq!(mail.next().await.payload(), b"held");
}
