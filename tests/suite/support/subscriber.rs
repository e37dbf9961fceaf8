//! Receiving what a probe's outbox publishes.

use std::sync::Arc;

use onceward::{Delivery, RelayOptions};
use onceward_tests::{Node, soon};
use tokio::sync::mpsc;

/// The deliveries of one topic.
pub struct Subscriber(mpsc::UnboundedReceiver<Delivery>);

impl Subscriber {
    pub fn to(node: &Node, topic: &str) -> Self {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let publish =
            move |delivery| Box::pin(std::future::ready(sender.send(delivery).map_err(Into::into))) as _;
        node.outbox().relay_topic(topic, RelayOptions::new(), Arc::new(publish));
        Self(deliveries)
    }

    pub async fn next(&mut self) -> Delivery {
        soon("a message is delivered", self.0.recv()).await.unwrap()
    }

    /// The texts that have come so far.
    pub fn texts(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.0.try_recv().ok())
            .map(|it| String::from_utf8_lossy(it.payload()).into())
            .collect()
    }
}
