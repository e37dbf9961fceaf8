//! Seeing what a handler has sent, and delivering it with no waiting.

use std::sync::Arc;

use crate::base::{DbResult, opaque_debug};
use crate::db::query;
use crate::format::Time;
use crate::outbox::sql::{BATCH, BATCH_BYTES, End, Fate, Scope, Selection};
use crate::outbox::{Origin, Outbox, QueuedCall, Relay, attempt::attempt, held::Held};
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
        outbox.shared().tasks.stop().await;
        Self(outbox.shared().clone())
    }

    /// The calls that have committed and are not yet delivered, dead letters included, in the order of sending.
    pub async fn sent(&self) -> Result<Vec<QueuedCall>, StoreError> {
        Ok(self.0.tables.list_all(true).await?.into_iter().map(QueuedCall).collect())
    }

    /// Makes one attempt at each call that is due and has a relay, and at those that these release or send in
    /// turn. Returns how many were delivered. One that fails stays among the [`sent`](Self::sent), with its error.
    pub async fn deliver_due(&self) -> Result<usize, StoreError> {
        Ok(deliver_due(&self.0).await?)
    }

    /// Ends every delay and backoff, so that those calls are due.
    pub async fn skip_waits(&self) -> Result<(), StoreError> {
        Ok(make_due(&self.0, 0).await?)
    }
}

opaque_debug!(TestOutbox);

/// Makes one attempt at each call that is due or falls due meanwhile, in place of the relay's workers. Returns how many it
/// delivered.
pub(super) async fn deliver_due(relay: &Relay) -> DbResult<usize> {
    // Failures stay leased until the end, so that none is tried twice.
    let (held, mut undelivered) = (Held::default(), Vec::new());
    let (mut delivered, mut is_idle) = (0, false);
    while !is_idle {
        relay.tables.mend_orders().await?;
        is_idle = relay.tables.delete_done().await?.due.is_empty();
        for route in relay.routes() {
            let selection = Selection {
                scope: Scope::default(),
                except: Vec::new(),
                end: End::Oldest,
                from: Time(0),
                max_calls: route.options.concurrency.min(BATCH),
                max_bytes: BATCH_BYTES,
            };
            let batch = relay
                .tables
                .lease(&route.destination, &selection, &held.lessee())
                .await
                .map_err(|it| it.error)?;
            is_idle &= batch.calls.is_empty();
            let mut done = Vec::new();
            for call in batch.calls {
                let (outcome, _) = attempt(relay, &route, call).await;
                if matches!(outcome.fate, Fate::Delivered { .. }) {
                    done.push(outcome);
                } else {
                    undelivered.push(outcome);
                }
            }
            delivered += done.len();
            relay.tables.settle_all(&route.destination, done).await?;
        }
    }
    while !undelivered.is_empty() {
        relay.tables.settle_all("", undelivered.split_off(undelivered.len().saturating_sub(BATCH))).await?;
    }
    Ok(delivered)
}

/// Ends the delay, backoff or lease of every call that has had at least this many attempts.
pub(super) async fn make_due(relay: &Relay, attempts: u32) -> DbResult<()> {
    let make_due = query! { relay.tables.0.sql,
        "UPDATE {schema}onceward_outbox SET due_at = {now}, lease_owner = NULL, crashes = 0 \
         WHERE CASE WHEN lease_owner IS NULL THEN due_at ELSE lease_until END > {now} AND attempts >= {attempts}",
        attempts = attempts,
    };
    relay.tables.write(make_due).await.map(drop)
}

/// Runs `work` as if within a call of this tenant, for a handler that sends and is called directly.
pub fn as_tenant<F: IntoFuture>(name: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
    Origin { tenant: Some(name.into()), ..Origin::default() }.scope(work.into_future())
}
