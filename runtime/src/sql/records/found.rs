//! Reading a record from its row.

use std::time::Duration;

use crate::sql::{BatchOutput, Value};
use crate::store::{Owner, Record, State};

/// What the `read` statement found.
pub(super) enum Found {
    Nothing,
    Expired {
        /// Whether its call ended in neither an outcome nor a client fault.
        may_be_unfinished: bool,
    },
    Live(Record),
}

impl Found {
    pub fn live(self) -> Option<Record> {
        match self {
            Self::Live(record) => Some(record),
            Self::Nothing | Self::Expired { .. } => None,
        }
    }
}

impl From<BatchOutput> for Found {
    /// A row that makes no sense reads as spent, which never runs a handler.
    fn from(output: BatchOutput) -> Self {
        let Some(row) = output.into_row() else { return Self::Nothing };
        let blob = |index: usize| match &row[index] {
            Some(Value::Blob(bytes)) => Some(bytes.clone()),
            _ => None,
        };
        let [created_at, lease_until, expires_at, now] = [4, 5, 6, 7].map(|index| match row[index] {
            Some(Value::Int(time)) => time,
            _ => i64::MAX,
        });
        let between =
            |from: i64, to: i64| Duration::from_millis(to.saturating_sub(from).try_into().unwrap_or(0));
        if expires_at <= now {
            let is = |state| row[0] == Some(Value::text(state));
            return Self::Expired { may_be_unfinished: is("reserved") || is("released") && lease_until > 0 };
        }
        let owner = blob(2).and_then(|bytes| bytes.as_ref().try_into().ok());
        let state = match (&row[0], owner) {
            (Some(Value::Text(state)), Some(_)) => match (state.as_str(), blob(3)) {
                ("reserved", None) => State::Reserved { lease_left: between(now, lease_until) },
                ("released", None) => State::Released,
                ("completed", Some(outcome)) => State::Completed { outcome },
                _ => State::Spent,
            },
            _ => State::Spent,
        };
        let (fingerprint, owner) =
            (blob(1).unwrap_or_default(), Owner::from_bytes(owner.unwrap_or_default()));
        Self::Live(Record::new(state, fingerprint, owner, between(created_at, now), between(now, expires_at)))
    }
}
