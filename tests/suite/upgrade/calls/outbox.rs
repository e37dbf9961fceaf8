//! The outbox's calls: pending, ordered, withdrawn, dead, and leased to a relay that died.

use onceward::admin::{AdminError, OutboxFilter};

use super::{effects, tables};
use crate::support::{prelude::*, subscriber::Subscriber};

fn news(text: &str) -> Action {
    publish_ordered("news", text, "customer")
}

pub async fn store(db: &Database) {
    let (points, sending) = (SyncPoints::default(), |key, script| Call::to(TRANSACT).key(key).doing(script));
    let receiver = Probe::on(db).sync_points(&points).spawn_released().await;
    let relay = Probe::on(db).relay_to(receiver.address(), HOUR).spawn_released().await;
    let refused = Call::to(TRANSACT).doing([fail_with(Code::InvalidArgument)]);
    let stalling = Call::to(STEPS).doing([step("s", [write("outbox leased")]), gate("receiving")]);
    let script = vec![
        send_ordered(&refused, "blocked"),
        publish_ordered("news", "behind the dead", "blocked"),
        send(&stalling),
    ];
    relay.send(&sending("relayed", script)).await.executed();
    points.reached("receiving").await;
    eventually("a call is dead", async || db.count("onceward_outbox WHERE state = 'dead'").await == 1).await;
    relay.kill();
    receiver.kill();

    let server = Probe::on(db).recovery().spawn_released().await;
    let pending = send(&Call::to(TRANSACT).doing([write("outbox pending")]));
    server.send(&sending("first", vec![news("first"), news("second"), pending])).await.executed();
    let withdrawing =
        Call::to(STEPS).key("withdrawing").doing([step("s", [news("withdrawn")]), compensate(Code::Aborted)]);
    server.send(&withdrawing).await.failed(Code::Aborted);
    server.send(&sending("third", vec![news("third")])).await.executed();
    assert_eq!(db.count("onceward_outbox WHERE state = 'done'").await, 1);
}

pub async fn finish(db: &Database, probe: Probe) {
    let node = probe.outbox().start().await;
    let (admin, held) = (node.admin(), node.outbox().hold().await);
    node.send(&Call::to(TRANSACT).key("fourth").doing([news("fourth")])).await.executed();
    let mut subscriber = Subscriber::to(&node, "news");
    node.relay_to_itself();
    assert_eq!(held.deliver_due().await.unwrap(), 5);
    assert_eq!(subscriber.texts(), ["first", "second", "third", "fourth"]);

    let [dead] = &node.dead_letters().await[..] else { panic!("there is one dead letter") };
    assert!(dead.attempts() == 1 && dead.last_error().unwrap().contains("on purpose"), "{dead:?}");
    admin.outbox_discard(dead.id()).await.unwrap();
    assert_eq!(held.deliver_due().await.unwrap(), 1);
    assert_eq!(subscriber.texts(), ["behind the dead"]);

    // Its receiver has committed a step, which a delivery under the same key does not run again.
    let left = admin.outbox_calls(&OutboxFilter::new().service("probe.v1.Local")).await.unwrap().calls;
    let [leased] = &left[..] else { panic!("one call is leased: {left:?}") };
    assert!(matches!(admin.outbox_discard(leased.id()).await, Err(AdminError::Busy)));
    held.skip_waits().await.unwrap();
    assert_eq!(held.deliver_due().await.unwrap(), 1);

    assert_eq!(effects(db, "outbox ").await, ["leased", "pending"]);
    assert_eq!(tables::count(db, "onceward_outbox WHERE recovery_id IS NULL OR state = 'done'").await, 0);
    node.runtime().shutdown(MAX_WAIT).await;
}
