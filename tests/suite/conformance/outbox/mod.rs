//! The outbox. A fixture's database is the sender's, and a second fixture is the receiver.

mod faults;
mod jobs;
mod operators;
mod ordering;
mod outages;
mod retries;
mod sending;
mod settling;
mod startup;

use std::sync::Arc;

use onceward::{Delivery, Outgoing, RelayOptions};
use onceward_test_protos::probe::local_calls;

use crate::support::{prelude::*, subscriber::Subscriber};

/// A second service, with a database of its own, that the sender reaches through a proxy.
struct Receiver {
    fx: Fixture,
    node: Node,
    proxy: Proxy,
}

impl Receiver {
    /// On the same engine as `sender`.
    async fn beside(sender: &Fixture) -> Self {
        Self::start(Fixture::new(Mode::Transactional, sender.backend).await, |probe| probe).await
    }

    async fn start(fx: Fixture, configure: impl FnOnce(Probe) -> Probe) -> Self {
        let node = configure(fx.probe()).start().await;
        Self { proxy: Proxy::start(node.address()).await, node, fx }
    }

    fn relay_from(&self, sender: &Node, options: RelayOptions) {
        sender.outbox().relay_probe(&format!("http://{}", self.proxy.address()), options);
    }

    async fn effects(&self) -> Vec<String> {
        self.fx.db().effects().await
    }
}

/// A call with no key, whose effect at the receiver is `label`.
fn notice(label: &str) -> Call {
    Call::to(TRANSACT).doing([write(label)])
}

/// A call that follows `script` at the receiver, to send outside a handler.
fn outgoing(script: impl Into<Vec<Action>>) -> Outgoing {
    local_calls::transact(unkeyed(script)).tenant(TENANT)
}

fn message(topic: &str, text: &str) -> Outgoing {
    Outgoing::message(topic, text.to_owned()).tenant(TENANT)
}

/// Waits until both of the outbox's tables are empty, for as long as they keep shrinking.
async fn drained(fx: &Fixture) {
    let left = async || fx.db().count("onceward_outbox").await;
    while let before @ 1.. = left().await {
        eventually("the outbox shrinks", async || left().await < before).await;
    }
    assert_eq!(fx.db().count("onceward_outbox_orders").await, 0);
}
