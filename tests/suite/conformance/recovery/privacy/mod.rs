//! Encryption and erasure.

mod erasure;
mod missing_keys;
mod redis;
mod rotation;
mod secrecy;
mod tampering;

use std::sync::Arc;

use onceward::admin::{Erasure, OutboxFilter};
use onceward::longrunning::{GetOperationRequest, Operation, methods::GET_OPERATION};
use onceward::store::KeyCount;
use onceward::{DeliveryError, RelayOptions};
use onceward_test_protos::probe::jobs_methods::START_PATIENTLY;

use super::*;

const CARD: &str = "card-4111111111111111";

/// What [`pad`] puts in a step's result.
const DOTS: &str = "................................";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const ONCE: OnceOptions = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };

/// Someone whose calls carry a secret in every place that can hold one, and have that as their label `booking`.
struct Person {
    tenant: &'static str,
    name: &'static str,
    secret: &'static str,
}

const ALICE: Person = Person { tenant: TENANT, name: "alice", secret: CARD };

impl Person {
    fn call(&self, method: Method, key: &str, script: impl Into<Vec<Action>>) -> Call {
        let call = Call::to(method).key(format!("{} {key}", self.name)).tenant(self.tenant);
        call.booking(self.secret).header("x-user", self.secret).doing(script)
    }

    fn error(&self, code: Code) -> Action {
        fail(Status::new(code, self.secret))
    }

    /// Leaves eight calls that have ended, each in another way.
    async fn make_ended_calls(&self, node: &Node) {
        let (secret, operator) = (self.secret, node.admin().clone().because(self.secret));
        node.send(&self.call(TRANSACT, "reply", [note(secret), header("x-card", secret)])).await.executed();
        node.send(&self.call(TRANSACT_STRICT, "error", [self.error(Code::NotFound)]))
            .await
            .failed(Code::NotFound);
        node.once(&self.call(TRANSACT, "once", [note(secret), label("booking", secret)]), ONCE)
            .await
            .unwrap();

        let padding = pad(if self.secret == CARD { 32 } else { 0 });
        // The second error is an internal one, which names the event's key.
        let fails = [
            on_attempt(1, [self.error(Code::Unavailable)]),
            on_attempt(2, [step("c", [wait_for(secret, DAY, [])])]),
        ];
        let resumed = self.call(
            STEPS,
            "resumed",
            [&[padding, step("a", []), call_remote("b", [])], &fails[..]].concat(),
        );
        not_final(node.send(&resumed).await);
        reaches(node, &resumed, CallState::Completed).await;

        let woken = self.call(STEPS, "woken", [wait_for(self.name, DAY, [])]);
        node.send(&woken).await.refused(Reason::Waiting);
        node.send(&self.call(TRANSACT, "signal", [signal(self.name, secret)])).await.executed();
        reaches(node, &woken, CallState::Completed).await;

        let undone = self.call(STEPS, "undone", [step("a", []), self.error(Code::NotFound)]);
        node.send(&undone).await.refused(Reason::Parked);
        operator.compensate(id(&undone), Some(Status::aborted(secret))).await.unwrap();
        reaches(node, &undone, CallState::Compensated).await;

        let job = self.call(
            START_PATIENTLY,
            "job",
            [unit_step("a", [report_progress(secret), label("booking", secret)])],
        );
        assert!(node.exchange::<_, Operation>(&job, job.command.clone()).await.executed().done);
    }

    /// Leaves a parked call with a dormant compensation, and two calls that have ended: one has sent a dead letter, which an
    /// operator has tried again, and one an unread signal.
    async fn make_pending_work(&self, node: &Node) {
        let secret = self.secret;
        let script = [
            step("a", [undo_with(publish("undo", secret))]),
            on_attempt(1, [self.error(Code::NotFound)]),
            note_call(),
        ];
        node.send(&self.call(STEPS, "parked", script)).await.refused(Reason::Parked);
        node.send(&self.call(TRANSACT, "early", [signal(&format!("early {}", self.name), secret)]))
            .await
            .executed();

        let reject = |delivery: onceward::Delivery| {
            let text = String::from_utf8_lossy(delivery.payload()).into_owned();
            Box::pin(std::future::ready(Err(if delivery.attempt() == 1 {
                text.into()
            } else {
                DeliveryError::give_up(text).into()
            }))) as _
        };
        node.outbox().relay_topic("mail", RelayOptions::new(), Arc::new(reject));
        node.send(&self.call(TRANSACT, "mail", [publish("mail", secret)])).await.executed();
        node.admin().clone().because(secret).outbox_retry(self.dead_letter(node, 2).await).await.unwrap();
        self.dead_letter(node, 3).await;
    }

    async fn dead_letter(&self, node: &Node, attempts: u32) -> onceward::OutgoingId {
        let filter = OutboxFilter::new().dead().tenant(self.tenant).label("booking", self.secret);
        let find = async || {
            node.admin()
                .outbox_calls(&filter)
                .await
                .unwrap()
                .calls
                .pop()
                .filter(|call| call.attempts() == attempts)
        };
        eventually("it is a dead letter", async || find().await.is_some()).await;
        find().await.unwrap().id()
    }
}

/// Every column that holds users' data, but the fingerprint, which holds hashes.
const PRIVATE_COLUMNS: [&str; 12] = [
    "events.payload",
    "history.detail",
    "history.reason",
    "labels.value",
    "operations.progress",
    "outbox.last_error",
    "outbox.payload",
    "records.last_error",
    "records.outcome",
    "recovery.context",
    "recovery.request",
    "steps.result",
];

/// The names of the keys that any payload is under.
fn in_use(counts: Vec<KeyCount>) -> Vec<String> {
    counts
        .into_iter()
        .filter(|count| count.payloads > 0)
        .map(|count| count.key.unwrap_or("clear".into()))
        .collect()
}

/// Checks that an operator reads all that [`ALICE`] has left, and that her work then goes on from where it was.
async fn alice_is_whole(node: &Node) {
    assert_eq!(node.send(&ALICE.call(TRANSACT, "reply", [])).await.replayed().notes, [CARD]);
    node.send(&ALICE.call(TRANSACT, "reply", []).amount(1)).await.refused(Reason::KeyReused);
    assert_eq!(
        node.send(&ALICE.call(TRANSACT_STRICT, "error", [])).await.replayed_error(Code::NotFound).message(),
        CARD
    );
    assert_eq!(node.send(&ALICE.call(STEPS, "woken", [])).await.replayed().notes, [CARD]);
    let job = ALICE.call(START_PATIENTLY, "job", []);
    let operation: Operation = node.exchange(&job, job.command.clone()).await.replayed();
    assert!(operation.metadata.unwrap().value.ends_with(CARD.as_bytes()));

    let filter = CallFilter::new().tenant(TENANT).label("booking", CARD);
    let calls = node.admin().calls(&filter).await.unwrap().calls;
    assert_eq!(calls.len(), 11);
    assert!(calls.iter().all(|call| call.labels == [("booking".into(), CARD.into())]), "{calls:?}");
    let story = node.admin().timeline(id(&ALICE.call(STEPS, "undone", []))).await.unwrap().entries;
    assert!(
        story.iter().any(|entry| entry.reason.as_deref() == Some(CARD))
            && story.iter().any(|entry| entry.detail.ends_with(CARD))
    );
    let letter = node.admin().outbox_call(ALICE.dead_letter(node, 3).await).await.unwrap();
    assert_eq!((letter.payload(), letter.last_error()), (CARD.as_bytes(), Some(CARD)));

    let parked = ALICE.call(STEPS, "parked", []);
    let shown = show(node, &parked).await;
    assert_eq!(shown.decode_request::<Command>().unwrap().unwrap().booking, CARD);
    assert_eq!(shown.summary.last_error.unwrap(), format!("NOT_FOUND: {CARD}"));
    node.admin().resume(id(&parked)).await.unwrap();
    reaches(node, &parked, CallState::Completed).await;
    assert!(node.send(&parked).await.replayed().notes.contains(&format!("x-user: {CARD}")));
    assert_eq!(node.send(&call(STEPS, [wait_for("early alice", DAY, [])])).await.executed().notes, [CARD]);
}
