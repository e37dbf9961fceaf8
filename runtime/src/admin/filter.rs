//! Saying which calls to list.

use std::{fmt, time::Duration};

use super::id::once_method;
use super::sql::Search;
use super::{CallState, Cursor};
use crate::outbox::sql::operator::Listing;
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
        Self(Listing::first(DEFAULT_PAGE))
    }

    /// Only dead letters.
    pub fn dead(self) -> Self {
        Self(Listing { states: &["dead"], ..self.0 })
    }

    /// Only [stranded](crate::QueuedCall::is_stranded) compensations, in place of dead letters.
    pub fn stranded(self) -> Self {
        Self(Listing { states: &["dormant"], ..self.0 })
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
        Self(Listing { after: last.0, ..self.0 })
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
