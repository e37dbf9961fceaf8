//! Looking at the calls that the relay has given up, and sending them again or dropping them.

use std::{fmt, time::Duration};

use prost::Message;

use super::delivery::non_empty;
use super::{Outbox, OutgoingId, TOPIC};
use crate::sql::outbox::{DONE, StoredCall};
use crate::store::StoreError;

impl<C> Outbox<C> {
    /// Up to `limit` dead letters of all tenants, oldest first. For the next page, give the last one's id as `after`.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn dead_letters(
        &self,
        after: Option<OutgoingId>,
        limit: usize,
    ) -> Result<Vec<QueuedCall>, StoreError> {
        let calls = self.relay.queue.list(after.map(|id| id.0).unwrap_or_default(), Some(limit)).await?;
        Ok(calls.into_iter().map(QueuedCall).collect())
    }

    /// Has the relay try a dead letter again, with the key that it had, unless that could run it twice.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn resend(&self, id: OutgoingId) -> Result<Resend, StoreError> {
        self.revive(id, false).await
    }

    /// The same as [`resend`](Self::resend), even if the receiver may have run the call and forgotten its key.
    /// **It may then run twice**, so ask the receiver first.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn resend_past_ttl(&self, id: OutgoingId) -> Result<Resend, StoreError> {
        self.revive(id, true).await
    }

    /// Drops a dead letter, which lets the calls that are ordered behind it go. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn discard(&self, id: OutgoingId) -> Result<bool, StoreError> {
        Ok(self.relay.queue.discard(id.0).await.inspect(|_| self.relay.wake(DONE, Duration::ZERO))?)
    }

    async fn revive(&self, id: OutgoingId, past_ttl: bool) -> Result<Resend, StoreError> {
        Ok(match self.relay.queue.revive(id.0, past_ttl).await? {
            (true, Some(call)) => {
                self.relay.wake(&call.content.destination, Duration::ZERO);
                Resend::Queued
            }
            (false, Some(call)) if call.state == "dead" => Resend::PastTtl,
            _ => Resend::NotFound,
        })
    }
}

/// What came of asking for a dead letter to be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Resend {
    /// It is due now.
    Queued,
    /// It is still a dead letter: it may have run, and the receiver may have forgotten its key.
    PastTtl,
    /// No dead letter has this id.
    NotFound,
}

/// A call or a message that is in the outbox.
#[derive(Clone)]
pub struct QueuedCall(pub(crate) StoredCall);

impl QueuedCall {
    /// The id that [`Outbox::send`] gave it.
    pub fn id(&self) -> OutgoingId {
        OutgoingId(self.0.content.id)
    }

    /// A call's method, by its [full name](crate::Method::name). `None` for a message.
    pub fn method(&self) -> Option<String> {
        non_empty(&self.0.content.method).map(|method| format!("{}.{method}", self.0.content.destination))
    }

    /// A message's topic. `None` for a call.
    pub fn topic(&self) -> Option<&str> {
        self.0.content.destination.strip_prefix(TOPIC)
    }

    /// Whose it is. A single-tenant runtime has none.
    pub fn tenant(&self) -> Option<&str> {
        non_empty(&self.0.content.tenant)
    }

    /// The key that it is [ordered by](super::Outgoing::ordered_by).
    pub fn order_key(&self) -> Option<&str> {
        non_empty(&self.0.content.order_key)
    }

    /// A message's bytes, or a call's encoded request.
    pub fn payload(&self) -> &[u8] {
        &self.0.content.payload
    }

    /// The request, with its key.
    ///
    /// # Errors
    ///
    /// If the payload is not a `T`.
    pub fn decode<T: Message + Default>(&self) -> Result<T, prost::DecodeError> {
        T::decode(self.payload())
    }

    /// How long until its next attempt. `None` for a dead letter, and for a call that is ordered behind another.
    pub fn due_in(&self) -> Option<Duration> {
        self.0.due_in
    }

    /// Whether the relay has given it up.
    pub fn is_dead(&self) -> bool {
        self.0.state == "dead"
    }

    /// How many attempts have begun.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Why the last attempt failed, in at most 1,000 characters. The receiver chose some of them.
    pub fn last_error(&self) -> Option<&str> {
        non_empty(&self.0.last_error)
    }

    /// Whether any attempt may have had its effect.
    pub fn may_have_run(&self) -> bool {
        self.0.since_first_effect.is_some()
    }
}

/// Leaves the payload out, so that printing a call puts no request in a log.
impl fmt::Debug for QueuedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuedCall")
            .field("id", &self.id())
            .field("destination", &self.0.content.destination)
            .field("state", &self.0.state)
            .field("attempts", &self.attempts())
            .field("last_error", &self.last_error())
            .finish_non_exhaustive()
    }
}
