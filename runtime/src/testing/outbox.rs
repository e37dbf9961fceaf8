//! Seeing what a handler has sent, and delivering it with no waiting.

use std::{fmt, sync::Arc};

use crate::outbox::{Origin, Outbox, QueuedCall, Relay};
use crate::sql::outbox::Listing;
use crate::store::StoreError;

/// An [`Outbox`] whose calls wait until the test has them delivered.
///
/// ```
/// # async fn test<C>(outbox: onceward::Outbox<C>) -> Result<(), onceward::store::StoreError> {
/// let held = onceward::testing::TestOutbox::new(&outbox).await;
/// // Call the handler, and then:
/// assert_eq!(held.sent().await?[0].topic(), Some("invoices"));
/// assert_eq!(held.deliver_due().await?, 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TestOutbox(Arc<Relay>);

#[expect(clippy::missing_errors_doc, reason = "each fails only if the database does")]
impl TestOutbox {
    /// Stops `outbox` from delivering in the background, for good. Its relays, added before or after this, are
    /// what [`deliver_due`](Self::deliver_due) uses.
    pub async fn new<C>(outbox: &Outbox<C>) -> Self {
        outbox.relay.stop().await;
        Self(outbox.relay.clone())
    }

    /// The calls that have committed and are not yet delivered, dead letters included, in the order of sending.
    pub async fn sent(&self) -> Result<Vec<QueuedCall>, StoreError> {
        Ok(self
            .0
            .queue
            .list(&Listing { limit: usize::MAX, ..Listing::default() })
            .await?
            .into_iter()
            .map(QueuedCall)
            .collect())
    }

    /// Makes one attempt at each call that is due and has a relay, and at those that these release or send in
    /// turn. Returns how many were delivered. One that fails stays among the [`sent`](Self::sent), with its error.
    pub async fn deliver_due(&self) -> Result<usize, StoreError> {
        Ok(self.0.deliver_due().await?)
    }

    /// Ends every delay and backoff, so that those calls are due.
    pub async fn skip_waits(&self) -> Result<(), StoreError> {
        Ok(self.0.queue.make_due(0).await?)
    }
}

impl fmt::Debug for TestOutbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestOutbox").finish_non_exhaustive()
    }
}

/// Runs `work` as if within a call of this tenant, for a handler that sends and is called directly.
pub fn as_tenant<F: IntoFuture>(name: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
    Origin { tenant: Some(name.into()), trace: None }.scope(work.into_future())
}
