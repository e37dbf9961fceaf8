//! Calls that recovery had, and that a replica without recovery then ended, or whose records it deleted.
//!
//! Each comes twice: `seen`, once recovery has marked it as an orphan, and `unseen`, before that.

use onceward::admin::{AdminError, CallFilter, CallId, CallState};

use super::{effects, recovery::reaches};
use crate::support::{prelude::*, subscriber::Subscriber};

/// `succeeded` and `ended` have a reply and an error. The others have lost their records, and the key of `reused` is a later call's.
const FATES: [&str; 4] = ["succeeded", "ended", "lost", "reused"];

fn first_step(name: &str) -> Action {
    step("a", [write(&format!("orphan {name}")), undo_with(publish("undo orphan", name))])
}

fn call(name: &str) -> Call {
    Call::to(STEPS_STRICT).key(name)
}

/// It lost its record while it was being compensated.
fn forgotten() -> Call {
    Call::to(STEPS_STRICT).key(b"\xff\0").doing([first_step("forgotten"), compensate(Code::Aborted)])
}

pub async fn store(db: &Database) {
    let moment = Duration::from_millis(200);
    let plain = Probe::on(db).spawn_released().await;
    let sweeping = Probe::on(db).ttl(moment).retention(moment).sweep_every(moment).spawn_released().await;
    let recovering = Probe::on(db).recovery().spawn_released().await;
    for when in ["seen", "unseen"] {
        let names = FATES.map(|fate| format!("{fate} {when}"));
        for name in &names {
            recovering
                .send(&call(name).doing([first_step(name), fail_with(Code::Unavailable)]))
                .await
                .unwrap_err();
        }
        let [succeeded, ended, lost, reused] = &names;
        plain.send(&call(succeeded)).await.executed();
        plain.send(&call(ended).doing([fail_with(Code::NotFound)])).await.failed(Code::NotFound);
        for name in [lost, reused] {
            // The takeover gives the record an expiry.
            sweeping.send(&call(name).doing([fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
            let record = format!("onceward_records WHERE idempotency_key = '{name}'");
            eventually("the record is swept", async || db.count(&record).await == 0).await;
        }
        plain.send(&call(reused).amount(2)).await.executed();
        if when == "seen" {
            db.execute("UPDATE onceward_recovery SET due_at = 1 WHERE state = 'pending'").await;
            eventually("they are seen", async || {
                db.count("onceward_recovery WHERE state = 'pending'").await == 0
            })
            .await;
        }
    }
    recovering.send(&forgotten()).await.failed(Code::Aborted);
    db.execute("DELETE FROM onceward_records WHERE id IN (SELECT record_id FROM onceward_recovery WHERE state = 'compensating')").await;
    assert_eq!(db.count("onceward_recovery WHERE state = 'orphaned'").await, 3);
}

pub async fn finish(db: &Database, node: &Node) {
    let (admin, mut undo) = (node.admin(), Subscriber::to(node, "undo orphan"));
    assert_eq!(undo.next().await.payload(), b"forgotten");
    let mut parked = admin.calls(&CallFilter::new().state(CallState::Parked)).await.unwrap().calls;
    parked.retain(|call| call.key.ends_with("seen"));
    assert_eq!(parked.len(), 6, "{parked:?}");

    let (mut done, mut undone) = (vec!["forgotten".to_owned()], Vec::new());
    for when in ["seen", "unseen"] {
        let names = FATES.map(|fate| format!("{fate} {when}"));
        let [succeeded, ended, lost, reused] = &names;
        node.send(&call(succeeded)).await.replayed();
        let undoing = admin.force_compensate(CallId::new(TENANT, STEPS_STRICT, succeeded)).await;
        assert!(matches!(undoing, Err(AdminError::Refused(_))), "{undoing:?}");
        node.send(&call(ended)).await.replayed_error(Code::NotFound);

        for name in [ended, lost, reused] {
            let id = parked.iter().find(|call| call.key == *name).expect("it is parked").id;
            assert!(matches!(admin.resume_past_ttl(id).await, Err(AdminError::Refused(_))));
            assert_eq!(admin.call(id).await.unwrap().request.is_some(), name != ended);
            if name == ended {
                admin.compensate(id, None).await.unwrap();
            } else {
                assert!(matches!(admin.compensate(id, None).await, Err(AdminError::NeedsForce(_))));
                admin.force_compensate(id).await.unwrap();
            }
            undone.push(name.clone());
        }
        node.send(&call(ended)).await.replayed_error(Code::NotFound);
        node.send(&call(reused).amount(2)).await.replayed();
        done.extend(names);
    }
    for call in parked {
        reaches(node, call.id, CallState::Compensated).await;
    }
    assert_eq!(sorted(undo.texts()), sorted(undone));
    assert_eq!(effects(db, "orphan ").await, sorted(done));
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}
