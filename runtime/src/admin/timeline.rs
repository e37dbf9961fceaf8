//! What has happened to a call, in order; and what operators have done.
//!
//! The history holds only what no other table does. A timeline adds the call's start and its steps, and what it has in the outbox.

use std::time::{Duration, SystemTime};

use super::sql::calls::{Listed, Position};
use super::sql::history::{EntryRow, unpadded};
use super::sql::{InstalledTables, details::StepRow};
use super::{Admin, AdminError, CallId, Cursor, EntryKind};
use crate::dedup::sql::annotations::history;
use crate::format::Time;
use crate::outbox::{OutgoingId, QueuedCall};

/// The most entries that a timeline has of the history, of steps and of sends.
const MAX_OF_EACH: usize = 200;
const ACTIVITY_PAGE: usize = 100;

/// What has happened to a call.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// Oldest first. Of a call with over 40 attempts, the history keeps the first 8 and the latest 32.
    pub entries: Vec<Entry>,
    /// Whether it leaves some out, since the call has over 200 steps, sends or other entries.
    pub is_cut: bool,
}

/// One thing that has happened. Callers chose some of its text, so escape that for wherever it is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// When, by the database's clock.
    pub at: SystemTime,
    /// What.
    pub kind: EntryKind,
    /// In which attempt, where that is known.
    pub attempt: Option<u32>,
    /// What [`EntryKind`] says, or empty.
    pub detail: String,
    /// The operator who did it, if they were [named](Admin::by).
    pub operator: Option<String>,
    /// Their [reason](Admin::because).
    pub reason: Option<String>,
    /// The call in the outbox that was [`Sent`](EntryKind::Sent).
    pub outgoing: Option<OutgoingId>,
}

/// Something that an operator has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// What, when, who and why.
    pub entry: Entry,
    /// To what, unless that was a schedule, or an event for which no call was waiting.
    pub subject: Option<Subject>,
    /// That in words: a call's method and key, where a call in the outbox was going, or the name of an event or a schedule.
    pub title: String,
    /// `None` in a single-tenant runtime.
    pub tenant: Option<String>,
}

/// What an operator acted on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// A call that the service received.
    Call(CallId),
    /// A call in the outbox.
    Outgoing(OutgoingId),
}

/// Part of the list of what operators have done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ActivityPage {
    /// Newest first.
    pub actions: Vec<Activity>,
    /// What to give [`Admin::activity`], if there may be more.
    pub next: Option<Cursor>,
}

impl Admin {
    /// A call's attempts, steps, waits and sends, and what operators did to it.
    ///
    /// The history is kept for the retention period, so a call that was forgotten or has expired may still have a timeline. So one
    /// may also begin with an earlier call that had the same key.
    ///
    /// A call that succeeds at its first attempt writes no history, and nor does one that leaves no record. Only a runtime with the feature `admin`
    /// writes attempts to the history, or sweeps it.
    pub async fn timeline(&self, id: CallId) -> Result<Timeline, AdminError> {
        self.with_tables(async move |tables| {
            let call = match id.find(&tables).await {
                Err(AdminError::NotFound) => None,
                found => Some(found?),
            };
            let record_id =
                call.as_ref().map(|call| call.id).or(id.record_id()).ok_or(AdminError::NotFound)?;
            let mut timeline = Timeline::read(&tables, history::Subject::Call(record_id)).await?;
            match call {
                Some(call) => timeline.add_what_is_stored(&tables, &call).await?,
                None if timeline.entries.is_empty() => return Err(AdminError::NotFound),
                None => {}
            }
            Ok(timeline)
        })
        .await
    }

    /// What operators did to a call in the outbox, even if it has since left that.
    pub async fn outbox_timeline(&self, id: OutgoingId) -> Result<Timeline, AdminError> {
        self.with_tables(async move |tables| Timeline::read(&tables, history::Subject::Outgoing(id.0)).await)
            .await
    }

    /// Up to 100 of the things that operators have done within the retention period: the latest, or those `after` an earlier page.
    pub async fn activity(&self, after: Option<Cursor>) -> Result<ActivityPage, AdminError> {
        self.with_tables(async move |tables| {
            let rows = tables.actions(after.map(|cursor| cursor.0), ACTIVITY_PAGE).await?;
            let last = rows.last().filter(|_| rows.len() == ACTIVITY_PAGE);
            let next = last
                .map(|last| Cursor(Position(last.happened_at.0, history::Subject::Outgoing(last.id).id())));
            Ok(ActivityPage { actions: rows.into_iter().filter_map(Activity::of).collect(), next })
        })
        .await
    }
}

impl Timeline {
    async fn read(tables: &InstalledTables, subject: history::Subject) -> Result<Self, AdminError> {
        let rows = tables.history(subject, MAX_OF_EACH + 1).await?;
        let entries = rows.iter().take(MAX_OF_EACH).rev().filter_map(Entry::of_row).collect();
        Ok(Self { entries, is_cut: rows.len() > MAX_OF_EACH })
    }

    async fn add_what_is_stored(
        &mut self,
        tables: &InstalledTables,
        call: &Listed,
    ) -> Result<(), AdminError> {
        let steps = tables.steps(call).await.map_err(AdminError::Database)?;
        let sent = tables.sent_by(call.id, call.created_at, MAX_OF_EACH + 1).await?;
        self.is_cut |= steps.len().max(sent.len()) > MAX_OF_EACH;

        let mut added = vec![Entry::new(call.created_at, EntryKind::Attempt, 1, "")];
        added.extend(sent.into_iter().take(MAX_OF_EACH).map(|sent| {
            let at = sent.created_at;
            let sent = QueuedCall(sent);
            Entry { outgoing: Some(sent.id()), ..Entry::new(at, EntryKind::Sent, 0, &sent.target()) }
        }));
        added.extend(
            steps[steps.len().saturating_sub(MAX_OF_EACH)..]
                .iter()
                .filter_map(|step| self.entry_of(step, call)),
        );
        let began = added[0].at;
        let has_end =
            self.entries.iter().any(|entry| entry.kind == EntryKind::Completed && entry.at >= began);
        self.entries.append(&mut added);
        self.entries.sort_by_key(|entry| (entry.at, entry.place_in_its_millisecond()));

        if call.call_state == "completed" && !has_end {
            let mut end =
                Entry::new(call.lease_until.min(call.read_at), EntryKind::Completed, call.attempts, "");
            let of_the_call = self.entries.iter().filter(|entry| entry.attempt.is_some());
            end.at = of_the_call.map(|entry| entry.at).fold(end.at, SystemTime::max);
            self.entries.insert(self.entries.partition_point(|entry| entry.at <= end.at), end);
        }
        Ok(())
    }

    /// A wait that is not over has its entry in the history.
    fn entry_of(&self, step: &StepRow, call: &Listed) -> Option<Entry> {
        let was_wait =
            || self.entries.iter().any(|entry| entry.kind == EntryKind::Waiting && entry.detail == step.name);
        // A wait's row names the attempt that began it.
        let (kind, attempt) = match &*step.progress {
            "waiting" => return None,
            "unresolved" => (EntryKind::Unresolved, step.attempt),
            "timed_out" => (EntryKind::TimedOut, 0),
            _ if was_wait() => (EntryKind::WaitEnded, 0),
            _ => (EntryKind::Step, step.attempt),
        };
        Some(Entry::new(step.committed_at.max(call.created_at), kind, attempt, &step.name))
    }
}

impl Entry {
    fn new(at: Time, kind: EntryKind, attempt: u32, detail: &str) -> Self {
        let at: Duration = at.since(Time(0));
        let (at, attempt) = (SystemTime::UNIX_EPOCH + at, Some(attempt).filter(|attempt| *attempt > 0));
        Self { at, kind, attempt, detail: detail.to_owned(), operator: None, reason: None, outgoing: None }
    }

    /// `None` for a kind that a later release has added.
    fn of_row(row: &EntryRow) -> Option<Self> {
        let non_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let entry = Self::new(row.happened_at, EntryKind::parse(&row.kind)?, row.attempt, &row.detail);
        Some(Self { operator: non_empty(&row.operator_name), reason: non_empty(&row.reason), ..entry })
    }

    /// Entries come from several tables, and on SQLite a whole attempt can fit in a millisecond. It begins, does its work, and ends.
    fn place_in_its_millisecond(&self) -> u8 {
        use EntryKind::{Abandoned, Attempt, Sent, Step, TimedOut, Unresolved, WaitEnded};
        match self.kind {
            Abandoned | Attempt => 0,
            WaitEnded | TimedOut | Sent | Step | Unresolved => 1,
            _ => 2,
        }
    }
}

impl Activity {
    fn of(row: EntryRow) -> Option<Self> {
        let subject = match &*row.subject_kind {
            "call" => Some(Subject::Call(CallId::of_record(row.subject_id))),
            "outgoing" => Some(Subject::Outgoing(OutgoingId(unpadded(row.subject_id)))),
            _ => None,
        };
        Some(Self {
            entry: Entry::of_row(&row)?,
            subject,
            title: row.title,
            tenant: Some(row.tenant).filter(|name| !name.is_empty()),
        })
    }
}
