//! A call that is in the outbox, as operators and tests see it.

use std::{fmt, time::Duration};

use prost::Message;

use super::delivery::non_empty;
use super::sql::StoredCall;
use super::{OutgoingId, TOPIC};

/// A call or a message that is in the outbox.
#[derive(Clone)]
pub struct QueuedCall(pub(crate) StoredCall);

impl QueuedCall {
    /// The id that [`Outbox::send`](super::Outbox::send) gave it.
    pub fn id(&self) -> OutgoingId {
        OutgoingId(self.0.content.id)
    }

    /// Where it goes, as metrics and spans name that: a service's full name, or `topic:` and a topic.
    pub fn destination(&self) -> &str {
        &self.0.content.destination
    }

    /// A call's method without its service, such as `Notify`. `None` for a message.
    pub fn short_method(&self) -> Option<&str> {
        non_empty(&self.0.content.method)
    }

    /// A call's method, by its [full name](crate::Method::name). `None` for a message.
    pub fn method(&self) -> Option<String> {
        self.short_method().map(|method| format!("{}.{method}", self.destination()))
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

    /// Whether [`payload`](Self::payload) is empty only because it cannot be decrypted: the keyring lacks its key, or it is damaged.
    pub fn is_unreadable(&self) -> bool {
        self.0.undecryptable.is_some()
    }

    /// The request, with its key.
    ///
    /// # Errors
    ///
    /// If the payload is not a `T`.
    pub fn decode<T: Message + Default>(&self) -> Result<T, prost::DecodeError> {
        T::decode(self.payload())
    }

    /// How long until its next attempt, or until its lease ends if a relay has it. `None` for a dead letter, a dormant
    /// compensation, and a call that is ordered behind another.
    pub fn due_in(&self) -> Option<Duration> {
        self.0.due_in
    }

    /// Whether the relay has given it up.
    pub fn is_dead(&self) -> bool {
        self.0.state == "dead"
    }

    /// Whether it undoes a step of a call with `recovery`.
    pub fn is_compensation(&self) -> bool {
        self.0.content.undo_order > 0
    }

    /// Whether it is a compensation that waits for its call to release it.
    pub fn is_dormant(&self) -> bool {
        self.0.state == "dormant"
    }

    /// Whether it is a compensation that has lost its link to its call, so that only an operator can release it. Release
    /// 0.1.1 could write such a row on MySQL.
    pub fn is_stranded(&self) -> bool {
        self.0.state == "stranded"
    }

    /// The time since it was written.
    pub fn age(&self) -> Duration {
        self.0.age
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
