//! Saying which calls to list.

use std::{fmt, time::Duration};

use super::id::once_method;
use super::sql::{LabelSearch, calls::Search, outbox::Listing};
use super::{CallState, Cursor};
use crate::outbox::{OutgoingId, TOPIC};

const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;

/// Which calls [`Admin::calls`](super::Admin::calls) lists. A call must meet every condition that is set.
#[derive(Clone, Debug)]
#[must_use]
pub struct CallFilter(pub(super) Search);

impl CallFilter {
    /// The first 50 of all calls.
    pub fn new() -> Self {
        Self(Search { limit: DEFAULT_PAGE, ..Search::default() })
    }

    /// Of this [`Method`](crate::Method), or of the method with this full name.
    pub fn method(self, method: impl fmt::Display) -> Self {
        Self(Search { method: Some(method.to_string()), ..self.0 })
    }

    /// Of this scope of [`once`](crate::Runtime::once), in place of a method.
    pub fn once(self, scope: &str) -> Self {
        self.method(once_method(scope))
    }

    /// Of this tenant.
    pub fn tenant(self, name: impl Into<String>) -> Self {
        Self(Search { tenant: Some(name.into()), ..self.0 })
    }

    /// In this state.
    pub fn state(self, state: CallState) -> Self {
        Self(Search { state: Some(state), ..self.0 })
    }

    /// With this idempotency key, of any method and tenant.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self(Search { key: Some(key.as_ref().escape_ascii().to_string()), ..self.0 })
    }

    /// With this [label](crate::label), beside any other that is asked for.
    pub fn label(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.0.labels.push(LabelSearch { name: Some(name.to_owned()), value: value.to_string() });
        self
    }

    /// Whose key is `text`, or that have it as the value of any label. This is for a ticket that gives an id and does not say of what.
    pub fn search(self, text: impl Into<String>) -> Self {
        Self(Search { text: Some(text.into()), ..self.0 })
    }

    /// Whose last error has this [code](super::CallSummary::error_code), in any case.
    pub fn error_code(self, code: &str) -> Self {
        Self(Search { error_code: Some(code.to_ascii_uppercase()), ..self.0 })
    }

    /// First made at least this long ago.
    pub fn older_than(self, age: Duration) -> Self {
        Self(Search { older_than: Some(age.min(crate::base::MAX_DURATION * 10)), ..self.0 })
    }

    /// First made less than this long ago.
    pub fn newer_than(self, age: Duration) -> Self {
        Self(Search { newer_than: Some(age.min(crate::base::MAX_DURATION * 10)), ..self.0 })
    }

    /// The page that follows the one with this [`next`](super::Page::next).
    pub fn after(self, cursor: Cursor) -> Self {
        Self(Search { after: Some(cursor.0), ..self.0 })
    }

    /// The size of a page, which is kept between 1 and 1,000.
    pub fn limit(self, calls: usize) -> Self {
        Self(Search { limit: calls.clamp(1, LARGEST_PAGE), ..self.0 })
    }
}

impl Default for CallFilter {
    fn default() -> Self {
        Self::new()
    }
}

/// Which calls [`Admin::outbox_calls`](super::Admin::outbox_calls) lists.
#[derive(Clone, Debug)]
#[must_use]
pub struct OutboxFilter(pub(super) Listing);

impl OutboxFilter {
    /// The first 50 of all pending calls, dead letters and stranded compensations.
    pub fn new() -> Self {
        Self(Listing { limit: DEFAULT_PAGE, ..Listing::default() })
    }

    /// Only dead letters.
    pub fn dead(self) -> Self {
        Self(Listing { state: Listing::DEAD, ..self.0 })
    }

    /// Only [stranded](crate::QueuedCall::is_stranded) compensations, in place of dead letters.
    pub fn stranded(self) -> Self {
        Self(Listing { state: Listing::STRANDED, ..self.0 })
    }

    /// Only calls whose time has come. That leaves out those which are delayed, backing off, dead, or ordered behind another.
    pub fn due(self) -> Self {
        Self(Listing { is_due: true, ..self.0 })
    }

    /// Only calls whose last attempt failed, dead letters included.
    pub fn failing(self) -> Self {
        Self(Listing { is_failing: true, ..self.0 })
    }

    /// Only the calls that [`Backlog::undelivered`](super::Backlog::undelivered) counts.
    pub fn undelivered(self) -> Self {
        Self(Listing { is_undelivered: true, ..self.0 })
    }

    /// Whose last error has this [code](super::CallSummary::error_code), in any case.
    pub fn error_code(self, code: &str) -> Self {
        Self(Listing { error_code: Some(code.to_ascii_uppercase()), ..self.0 })
    }

    /// Sent by a call that has this [label](crate::label), beside any other that is asked for.
    pub fn label(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.0.labels.push(LabelSearch { name: Some(name.to_owned()), value: value.to_string() });
        self
    }

    /// Sent by a call that has this value under any label.
    pub fn any_label(mut self, value: impl fmt::Display) -> Self {
        self.0.labels.push(LabelSearch { name: None, value: value.to_string() });
        self
    }

    /// To this [`Method`](crate::Method), or to what has this name as its [`target`](crate::QueuedCall::target). It takes the
    /// place of a service or a topic.
    pub fn method(self, method: impl fmt::Display) -> Self {
        let name = method.to_string();
        let (destination, method) =
            name.rsplit_once('.').filter(|_| !name.starts_with(TOPIC)).unwrap_or((&name, ""));
        Self(Listing { destination: Some(destination.to_owned()), method: Some(method.to_owned()), ..self.0 })
    }

    /// To the service with this full name, such as `notifier.v1.Notifier`.
    pub fn service(self, name: impl Into<String>) -> Self {
        Self(Listing { destination: Some(name.into()), ..self.0 })
    }

    /// To this topic, in place of a service.
    pub fn topic(self, name: &str) -> Self {
        self.service(format!("{TOPIC}{name}"))
    }

    /// Of this tenant.
    pub fn tenant(self, name: impl Into<String>) -> Self {
        Self(Listing { tenant: Some(name.into()), ..self.0 })
    }

    /// The page that follows the one with this [`next`](super::OutboxPage::next).
    pub fn after(self, last: OutgoingId) -> Self {
        Self(Listing { after: Some(last.0), ..self.0 })
    }

    /// The size of a page, which is kept between 1 and 1,000. The calls come with their payloads, [unless you leave those
    /// out](super::Admin::without_outbox_payloads).
    pub fn limit(self, calls: usize) -> Self {
        Self(Listing { limit: calls.clamp(1, LARGEST_PAGE), ..self.0 })
    }
}

impl Default for OutboxFilter {
    fn default() -> Self {
        Self::new()
    }
}
