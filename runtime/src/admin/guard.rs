//! Acting on a call only if it is still as the operator saw it.
//!
//! An operator reads a list or a prompt, and acts seconds or minutes later. By then a colleague may have resumed the call, and it may
//! be running, or have been parked again for another reason. So an action checks, under the call's lock, that the
//! call still matches and that its history has not grown. What leaves no history, a first attempt's success or a relay's failure, is timed in the call's own row.

use std::{fmt, str::FromStr, sync::Arc};

use super::sql::{InstalledTables, calls::Search, history::is_unchanged, outbox::Listing};
use super::{Admin, CallState, ParseError};
use crate::base::DbResult;
use crate::db::{Query, Session, query};
use crate::dedup::sql::annotations::history::Subject;
use crate::format::Time;

/// When an operator was shown what an action would do, from [`Admin::check`] or a [`Preview`](super::Preview). It can be kept as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub(super) at: Time,
    /// If it is of one call: the state that it was in. A replica without the feature `admin` changes that and writes no history.
    pub(super) state: Option<CallState>,
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.at.0)?;
        self.state.map_or(Ok(()), |state| write!(f, ".{state}"))
    }
}

impl FromStr for Seen {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (millis, state) =
            text.split_once('.').map_or((text, None), |(millis, state)| (millis, Some(state)));
        // The bound leaves room for SQL to add to it.
        let millis = millis.parse().ok().filter(|millis| (0..1 << 48).contains(millis));
        let at = Time(millis.ok_or(ParseError("this is not the text that a check or a preview gave"))?);
        Ok(Self { at, state: state.map(str::parse).transpose()? })
    }
}

/// What a call, or a call in the outbox, must still match.
#[derive(Default)]
pub(super) struct Guard {
    pub since: Time,
    pub calls: Search,
    pub outbox: Listing,
}

impl Admin {
    /// Has its actions fail with [`MovedOn`](super::AdminError::MovedOn) if anything has happened to their call since it was `seen`.
    #[must_use]
    pub fn unless_changed_since(self, seen: Seen) -> Self {
        let calls = Search { state: seen.state, as_of: Some(seen.at), ..Search::default() };
        self.guarded(Guard {
            since: seen.at,
            calls,
            outbox: Listing { as_of: Some(seen.at), ..Listing::default() },
        })
    }

    pub(super) fn guarded(self, guard: Guard) -> Self {
        Self { guard: Some(Arc::new(guard)), ..self }
    }

    /// Whether the guard, if there is one, stops an action on `subject`. `session` must have that locked.
    pub(super) async fn has_moved_on(
        &self,
        tables: &InstalledTables,
        session: &mut Session,
        subject: Subject,
        now: Time,
    ) -> DbResult<bool> {
        let Some(guard) = &self.guard else { return Ok(false) };
        let (sql, is_unchanged) = (tables.sql(), is_unchanged(tables.sql(), subject, guard.since));
        let count: Query<bool> = match subject {
            Subject::Call(id) => query! { sql,
                "SELECT count(*) FROM {schema}onceward_records r WHERE {matches} AND {is_unchanged}",
                matches = tables.matches(&Search { id: Some(id), ..guard.calls.clone() }, now), is_unchanged = is_unchanged,
            },
            Subject::Outgoing(id) => query! { sql,
                "SELECT count(*) FROM {schema}onceward_outbox WHERE {matches} AND {is_unchanged}",
                matches = tables.lists(&Listing { id: Some(id), ..guard.outbox.clone() }, now), is_unchanged = is_unchanged,
            },
            Subject::Other(_) => return Ok(false),
        };
        Ok(session.fetch(count).await? != [true])
    }
}
