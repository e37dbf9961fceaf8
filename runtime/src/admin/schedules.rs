//! Listing the schedules, and removing one that has stopped.

use std::time::Duration;

use super::{Admin, AdminError, EntryKind};
use crate::db::OWN_LIMIT;
use crate::dedup::sql::annotations::history::Subject;
use crate::exec::within;
use crate::format::Time;
use crate::outbox::sql::schedules::{self, STOPPED_AFTER, ScheduleRow};

/// A schedule, as the last replica to look at it has defined it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleSummary {
    /// What replicas know it by.
    pub name: String,
    /// Its cron expression.
    pub expression: String,
    /// The IANA name of its time zone.
    pub time_zone: String,
    /// If no replica has advanced it for two minutes: for how long.
    pub stopped_for: Option<Duration>,
    /// The time since the last occurrence that was sent.
    pub last_sent: Option<Duration>,
    /// The time until its next occurrence, unless it has stopped.
    pub due_in: Option<Duration>,
    /// How many occurrences have been sent.
    pub sent: u64,
    /// How many were passed over for a later one, after an outage. One outage adds at most 10,000.
    pub missed: u64,
    /// How many were not sent because the last one's call was undelivered.
    pub skipped: u64,
}

impl ScheduleSummary {
    fn of((row, now): (ScheduleRow, Time)) -> Self {
        let stopped_for = Some(now.since(row.seen_at)).filter(|unseen| *unseen > STOPPED_AFTER);
        Self {
            name: row.name,
            expression: row.expression,
            time_zone: row.time_zone,
            stopped_for,
            last_sent: row.last_sent_at.map(|at| now.since(at)),
            due_in: row.next_at.filter(|_| stopped_for.is_none()).map(|at| at.since(now)),
            sent: row.sent.unsigned_abs(),
            missed: row.missed.unsigned_abs(),
            skipped: row.skipped.unsigned_abs(),
        }
    }
}

impl Admin {
    /// Every schedule that a replica has declared, by name.
    pub async fn schedules(&self) -> Result<Vec<ScheduleSummary>, AdminError> {
        self.with_tables(async |tables| {
            let list = schedules::list(&tables.records.database.sql);
            let rows = if tables.has_outbox && tables.tenant.is_none() {
                tables.read("", list).await?
            } else {
                Vec::new()
            };
            Ok(rows.into_iter().map(ScheduleSummary::of).collect())
        })
        .await
    }

    /// Forgets a schedule that has stopped, so that it is no longer shown. If a replica declares it again it is new, and has missed nothing.
    pub async fn remove_schedule(&self, name: &str) -> Result<(), AdminError> {
        self.check_remove_schedule(name).await?;
        let database = &self.records.database;
        let delete = schedules::delete_stopped(&database.sql, name);
        let note = self.entry(EntryKind::Remove, "", name.to_owned()).insert(
            database,
            Subject::Other(schedules::id(name)),
            "",
        );
        self.with_tables(async |tables| {
            let remove = async {
                let mut session = tables.begin("").await?;
                if session.queue(delete).flush().await?.count == 0 {
                    return Err(still_declared());
                }
                Ok(session.queue(note).commit().await.map(drop)?)
            };
            within(OWN_LIMIT, remove).await
        })
        .await
    }

    /// Fails as [`remove_schedule`](Self::remove_schedule) would just now, and changes nothing.
    pub async fn check_remove_schedule(&self, name: &str) -> Result<(), AdminError> {
        let found = self.schedules().await?.into_iter().find(|schedule| schedule.name == name);
        let found = found.ok_or_else(|| AdminError::Refused("no schedule has this name".into()))?;
        found.stopped_for.map(drop).ok_or_else(still_declared)
    }
}

fn still_declared() -> AdminError {
    AdminError::Refused("a replica still declares the schedule: take it out of the service first".into())
}
