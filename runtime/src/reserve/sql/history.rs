//! What the history says of a change to a call. A first attempt that succeeds leaves no entry.

use crate::db::{Command, Database};
use crate::dedup::sql::annotations::history::{self, Entry, EntryKind, Subject};
use crate::dedup::sql::annotations::labels;
use crate::format::RecordState;
use crate::reserve::machine::{Call, Verdict};
use crate::store::Claim;

use super::Locked;

fn entries(before: &Call, after: &Call) -> Vec<Entry> {
    let (was_running, is_claimed) = (before.state == RecordState::Reserved, after.attempts > before.attempts);
    let is_parked_by_claim = after.state == RecordState::Parked && after.owner != before.owner;
    let abandoned = (was_running && (is_claimed || is_parked_by_claim))
        .then(|| Entry::new(EntryKind::Abandoned, before.attempts, ""));
    let kind = match after.state {
        RecordState::Reserved if is_claimed => Some(EntryKind::Attempt),
        state if state == before.state || after.attempts < before.attempts => None,
        RecordState::Failed | RecordState::Unfinished if was_running => Some(EntryKind::Failed),
        RecordState::Parked => Some(EntryKind::Parked),
        RecordState::Compensating => Some(EntryKind::Compensating),
        RecordState::Compensated => Some(EntryKind::Compensated),
        RecordState::Completed if after.attempts > 1 => Some(EntryKind::Completed),
        _ => None,
    };
    // An error is told once, by the entry at which it came about.
    let is_news = !is_claimed && before.state != RecordState::Compensating;
    let detail = if is_news { &*after.last_error } else { "" };
    abandoned.into_iter().chain(kind.map(|kind| Entry::new(kind, after.attempts, detail))).collect()
}

/// For an ending that is written with no lock. These go before that write.
pub(super) fn of_ending(
    database: &Database,
    claim: &Claim,
    before: &Call,
    after: &Call,
    verdict: Verdict,
) -> Vec<Command> {
    if verdict == Verdict::Delete {
        return vec![
            labels::delete_own(&database.sql, *claim.key().id(), claim.key().tenant(), claim.owner()).into(),
        ];
    }
    entries(before, after).iter().map(|entry| entry.insert_if_running(database, claim).into()).collect()
}

impl Locked {
    /// Adds an entry that the change to the call does not tell by itself.
    pub fn note(&mut self, entry: &Entry) {
        self.writes.push(entry.insert(self.session.database(), Subject::Call(self.id), &self.tenant));
    }

    pub(super) fn note_change(&mut self, before: &Call, is_freed: bool) {
        for entry in entries(before, &self.call) {
            self.note(&entry);
        }
        let (sql, attempts) = (&self.session.database().sql, before.attempts);
        if is_freed {
            self.writes.push(labels::delete_own(sql, self.id, &self.tenant, self.call.owner));
        } else if self.call.attempts > attempts {
            self.writes.extend(history::trim(sql, self.id, &self.tenant, self.call.attempts));
        } else if self.call.attempts < attempts {
            self.writes.push(history::take_back(sql, self.id, &self.tenant, attempts, self.call.created_at));
        }
    }
}
