//! Which failures are retried, which make a dead letter, and for how long a call may be retried.

use onceward::{QueuedCall, admin::AdminError};

use tokio::sync::mpsc;

use super::*;
use crate::support::capture::{Log, Metrics};

on_every_engine!(
    a_retry_never_outlives_the_receivers_ttl,
    a_call_that_cannot_have_run_outlives_the_ttl,
    a_message_is_retried_with_one_id_until_its_time_is_up,
);
run_on!([sqlite] the_reason_decides_before_the_code, pushback_is_obeyed, a_payload_in_a_later_encoding_is_not_delivered);
run_on!([sqlite_bb8_one_thread] attempts_and_dead_letters_are_logged_and_counted);

async fn dead_letter(node: &Node) -> QueuedCall {
    eventually("there is a dead letter", async || !node.dead_letters().await.is_empty()).await;
    node.dead_letters().await.remove(0)
}

async fn a_retry_never_outlives_the_receivers_ttl(fx: Fixture) {
    const TTL: Duration = Duration::from_secs(3);
    let receiver = Receiver::start(Fixture::sqlite().await, |probe| probe.ttl(TTL)).await;
    let node = fx.probe().outbox().start().await;
    receiver.relay_from(&node, RelayOptions::new().ttl(TTL));
    let call = Call::to(TRANSACT).key("key").doing([gate("g"), write("effect")]);
    node.send(&fx.call().doing([send(&call)])).await.unwrap();

    // The receiver commits, and its acknowledgement is lost in an outage that outlasts its record.
    receiver.fx.points.reached("g").await;
    receiver.proxy.go_down();
    receiver.fx.points.open("g");
    eventually("it commits", async || receiver.effects().await.len() == 1).await;
    expired(&receiver.node, &call).await;
    receiver.proxy.resume();

    let dead = dead_letter(&node).await;
    let error = dead.last_error().unwrap();
    assert!(
        dead.may_have_run() && error.contains("forgotten its key") && error.contains("UNAVAILABLE"),
        "{dead:?}"
    );
    assert!(matches!(node.admin().outbox_retry(dead.id()).await, Err(AdminError::PastTtl)));
    assert_eq!(receiver.effects().await.len(), 1);

    // Nothing else stood in the way of a second effect.
    node.admin().outbox_retry_past_ttl(dead.id()).await.unwrap();
    drained(&fx).await;
    assert_eq!(receiver.effects().await.len(), 2);
    assert!(matches!(node.admin().outbox_retry(dead.id()).await, Err(AdminError::NotFound)));
}

async fn a_call_that_cannot_have_run_outlives_the_ttl(fx: Fixture) {
    let (node, port) = (fx.probe().outbox().start().await, free_port());
    node.outbox().relay_probe(
        &format!("http://127.0.0.1:{port}"),
        RelayOptions::new().ttl(BRIEF * 2).max_backoff(BRIEF / 2),
    );
    node.enqueue([outgoing([write("effect")])]).await.unwrap();
    let outlived = "onceward_outbox WHERE due_at > created_at + 2500 AND first_effect_at IS NULL";
    eventually("the TTL has passed", async || fx.db().count(outlived).await == 1).await;

    let receiver = Receiver::start(Fixture::sqlite().await, |probe| probe.port(port)).await;
    drained(&fx).await;
    assert_eq!(receiver.effects().await, ["effect"]);
}

async fn a_message_is_retried_with_one_id_until_its_time_is_up(fx: Fixture) {
    let (node, (seen, mut attempts)) = (fx.probe().outbox().start().await, mpsc::unbounded_channel());
    let publish = move |delivery: Delivery| {
        _ = seen.send((delivery.id(), delivery.attempt()));
        Box::pin(async move {
            match delivery.attempt() {
                1 => panic!("on purpose"),
                2 => std::future::pending().await,
                _ => Err(format!("broker\0 down{}", "!".repeat(2000)).into()),
            }
        }) as _
    };
    let options = RelayOptions::new().timeout(BRIEF / 2).max_backoff(BRIEF / 10).give_up_after(BRIEF * 4);
    node.outbox().relay_topic("news", options, Arc::new(publish));
    node.send(&fx.call().doing([super::publish("news", "text")])).await.unwrap();

    let dead = dead_letter(&node).await;
    assert_eq!(
        (dead.topic(), dead.payload(), dead.last_error().unwrap().len()),
        (Some("news"), &b"text"[..], 1000)
    );
    assert!(dead.last_error().unwrap().contains("for too long; the last error was broker down!"), "{dead:?}");
    let attempts: Vec<_> = std::iter::from_fn(|| attempts.try_recv().ok()).collect();
    assert_eq!(attempts[..3], [1, 2, 3].map(|attempt| (dead.id(), attempt)));

    let mut news = Subscriber::to(&node, "news");
    node.admin().outbox_retry(dead.id()).await.unwrap();
    assert_eq!(news.next().await.id(), dead.id());
}

async fn the_reason_decides_before_the_code(fx: Fixture) {
    let (receiver, node) = (Receiver::beside(&fx).await, fx.probe().outbox().start().await);
    let held = node.outbox().hold().await;
    receiver.relay_from(&node, RelayOptions::new());
    let failing = |code| Call::to(TRANSACT).doing([fail_with(code)]);
    let used = Call::to(TRANSACT).key("used");
    let too_large = Call::to(TRANSACT_STRICT).key("large").doing([pad(2000)]);
    let recorded = Call::to(TRANSACT_STRICT).key("recorded").doing([fail_with(Code::PermissionDenied)]);
    let running = Call::to(RESERVE_STRICT).key("running").doing([gate("g")]);
    join_all([&used, &too_large, &recorded].map(|call| receiver.node.send(call))).await;
    let _running = receiver.node.send(&running);
    receiver.fx.points.reached("g").await;

    let (delivered, retried, dead) = (None, Some(false), Some(true));
    for (call, expected, words) in [
        (Call::to(TRANSACT).doing([pad(5 << 20)]), delivered, ""),
        (used.clone(), delivered, ""),
        (too_large, delivered, ""),
        (used.amount(1), dead, "KEY_REUSED"),
        (recorded, dead, "PERMISSION_DENIED"),
        (failing(Code::InvalidArgument), dead, "INVALID_ARGUMENT: on purpose"),
        (failing(Code::AlreadyExists), dead, "ALREADY_EXISTS"),
        (running, retried, "IN_FLIGHT"),
        (failing(Code::Unauthenticated), retried, "UNAUTHENTICATED"),
        (failing(Code::PermissionDenied), retried, "PERMISSION_DENIED"),
        (failing(Code::Unimplemented), retried, "UNIMPLEMENTED"),
        (Call::to(TRANSACT).doing([panic("on purpose")]), retried, "HANDLER_FAILED"),
    ] {
        node.send(&Call::to(TRANSACT).doing([send(&call)])).await.unwrap();
        held.deliver_due().await.unwrap();
        let left = held.sent().await.unwrap().pop();
        assert_eq!(left.as_ref().map(QueuedCall::is_dead), expected, "{call:?}: {left:?}");
        assert!(
            left.is_none_or(|left| left.last_error().unwrap().starts_with(words) && left.attempts() == 1)
        );
        fx.db().execute("DELETE FROM onceward_outbox").await;
    }
}

async fn pushback_is_obeyed(fx: Fixture) {
    let (receiver, node) = (Receiver::beside(&fx).await, fx.probe().outbox().start().await);
    let held = node.outbox().hold().await;
    receiver.relay_from(&node, RelayOptions::new());
    let pushing_back = |millis: &str| {
        let mut status = Status::unavailable("later");
        status.metadata_mut().insert(PUSHBACK, millis.parse().unwrap());
        outgoing([fail(status)])
    };
    node.enqueue(["3600000", "-1", "18446744073709551615"].map(pushing_back)).await.unwrap();
    held.deliver_due().await.unwrap();
    let sent = held.sent().await.unwrap();
    assert!(is_nearly(sent[0].due_in().unwrap(), HOUR) && sent[1].is_dead(), "{sent:?}");
    assert!(is_nearly(sent[2].due_in().unwrap(), HOUR * 24 / 10 * 9), "it is given up when the TTL says");
}

async fn attempts_and_dead_letters_are_logged_and_counted(fx: Fixture) {
    let ((log, _logging), metrics) = (Log::capture(), Metrics::default());
    let _recording = metrics::set_default_local_recorder(&metrics);
    let (receiver, node) = (Receiver::beside(&fx).await, fx.probe().outbox().start().await);
    let held = node.outbox().hold().await;
    receiver.relay_from(&node, RelayOptions::new());
    let scripts = [note("secret"), fail_with(Code::Unavailable), fail_with(Code::NotFound)];
    let ids = node.enqueue(scripts.map(|action| outgoing([action]))).await.unwrap();
    held.deliver_due().await.unwrap();

    let counted: Vec<_> = metrics.lines().into_iter().filter(|line| line.contains("outbox")).collect();
    let attempts = ["dead", "delivered", "retried"]
        .map(|it| format!("onceward_outbox_attempts_total probe.v1.Local {it} = 1"));
    assert_eq!(
        counted,
        [&attempts[..], &["onceward_outbox_delivery_seconds probe.v1.Local = 1".to_owned()]].concat()
    );
    let errors = log.lines_with("ERROR");
    assert!(
        errors.len() == 1 && errors[0].contains("dead letter") && errors[0].contains(&ids[2].to_string()),
        "{errors:?}"
    );
    assert_eq!(log.lines_with("secret"), [""; 0]);
}

async fn a_payload_in_a_later_encoding_is_not_delivered(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    node.enqueue([message("news", "sealed")]).await.unwrap();
    fx.db().execute("UPDATE onceward_outbox SET encoding = 7").await;
    node.enqueue([message("news", "plain")]).await.unwrap();
    assert_eq!(Subscriber::to(&node, "news").next().await.payload(), b"plain");
    let is_left = "onceward_outbox WHERE state = 'pending' AND last_error LIKE '%a later release%'";
    eventually("the other is left for later", async || fx.db().count(is_left).await == 1).await;
}
