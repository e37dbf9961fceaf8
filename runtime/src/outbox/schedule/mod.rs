//! Calls that are sent on a cron schedule, once for each occurrence, however many replicas there are.
//!
//! There is no leader. Every replica that declares a schedule wakes for each occurrence, and locks the schedule's row. The first
//! writes the call to the outbox and moves the row on, in one transaction. The others then find nothing due.

mod calendar;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use self::calendar::{Calendar, Due};
use super::sql::schedules::{self, LOOK_EVERY, STOPPED_AFTER, ScheduleRow};
use super::sql::{Content, send};
use super::{Origin, Outgoing, Relay, poll::POLL_EVERY, telemetry};
use crate::base::{DbError, DbErrorKind, DbResult, InvalidSetting, lock};
use crate::db::{Begin, Command, Purpose, retry_conflicts};
use crate::format::{Time, is_name};
use crate::store::StoreError;

/// When something is to happen, for [`Outbox::schedule`](super::Outbox::schedule).
#[derive(Clone, Debug)]
pub struct Schedule {
    name: String,
    calendar: Calendar,
}

impl Schedule {
    /// At the times that a cron `expression` names, by the clock of `time_zone`.
    ///
    /// The `name` is what replicas know the schedule by, so keep it when you change the times. The expression has five fields, from
    /// the minute to the day of the week, or six with the second first. Sunday is 0 or 7. A fixed time that daylight saving skips or
    /// repeats runs once.
    ///
    /// ```
    /// use onceward::Schedule;
    ///
    /// assert!(Schedule::cron("nightly report", "0 3 * * *", "Europe/Paris").is_ok());
    /// assert!(Schedule::cron("never", "0 3 30 2 *", "UTC").is_err());
    /// ```
    ///
    /// If both the day of the month and the day of the week are given, either is enough. Times are by the database's clock. Zones come from the system, or if it has none, from those that onceward bundles.
    ///
    /// | When daylight saving | A fixed time, such as `30 2 * * *` | An interval, such as `30 * * * *` |
    /// |---|---|---|
    /// | skips an hour | runs when the gap ends | has no occurrence in it |
    /// | repeats an hour | runs the first time | runs in both |
    ///
    /// New times count from when a replica first declares them. During that deploy each replica applies its own, and no time is sent twice.
    ///
    /// # Errors
    ///
    /// If the expression does not parse or names no day, the zone has no such IANA name, or `name` is not 1 to 255 bytes with no NUL.
    pub fn cron(name: &str, expression: &str, time_zone: &str) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(is_name(name), "name", "be 1 to 255 bytes with no NUL, for a schedule")?;
        let calendar = Calendar::parse(expression, time_zone).map_err(|why| mistake(name, &why))?;
        Ok(Self { name: name.to_owned(), calendar })
    }
}

fn mistake(name: &str, why: &str) -> InvalidSetting {
    InvalidSetting(format!("the schedule {name:?}: {why}"))
}

/// A schedule that this process has declared.
pub(crate) struct Declared {
    relay: Arc<Relay>,
    schedule: Schedule,
    make_call: Box<dyn Fn(SystemTime) -> Outgoing + Send + Sync>,
}

/// What one look at a schedule has done.
#[derive(Default)]
struct Advanced {
    /// The destination of the call that it has sent, and that call's delay.
    sent: Option<(String, Duration)>,
    missed: u32,
    is_skipped: bool,
    until_next: Duration,
}

impl Declared {
    /// Fails if the outbox would refuse the schedule's call, or this process has the name already.
    pub fn new(
        relay: Arc<Relay>,
        schedule: Schedule,
        make_call: Box<dyn Fn(SystemTime) -> Outgoing + Send + Sync>,
    ) -> Result<Self, InvalidSetting> {
        let (declared, now) = (Self { relay, schedule, make_call }, Time::of(SystemTime::now()));
        let Schedule { name, calendar } = &declared.schedule;
        declared
            .call_for(calendar.next_after(now).unwrap_or(now))
            .map_err(|error| mistake(name, &error.to_string()))?;
        if lock(&declared.relay.schedules).contains(name) {
            return Err(mistake(name, "it is declared twice: give each schedule a name of its own"));
        }
        Ok(declared)
    }

    /// Takes the first look, and leaves the rest to a task that stops with the relay.
    pub async fn start(self) -> Result<(), StoreError> {
        self.relay.tables.0.check_that_writes_last("onceward_schedules").await?;
        let mut wait = self.look(true).await?;
        lock(&self.relay.schedules).insert(self.schedule.name.clone());
        self.relay.tasks.clone().spawn(async move {
            let log = crate::base::Throttle::new(LOOK_EVERY);
            loop {
                sleep(wait).await;
                wait = self.look(false).await.unwrap_or_else(|error| {
                    if log.allows() {
                        let (schedule, error) = (&self.schedule.name, error.to_string());
                        tracing::warn!(
                            schedule,
                            error,
                            "a schedule cannot be advanced, and will be tried again"
                        );
                    }
                    POLL_EVERY
                });
            }
        });
        Ok(())
    }

    /// Gives how long to wait before the next look.
    async fn look(&self, is_first: bool) -> DbResult<Duration> {
        let (schedule, began) = (&self.schedule.name, Instant::now());
        let Advanced { sent, missed, is_skipped, until_next } =
            retry_conflicts(|| self.advance(is_first)).await?;
        for (outcome, count) in
            [("sent", sent.is_some().into()), ("missed", missed), ("skipped", is_skipped.into())]
        {
            telemetry::occurred(schedule, outcome, count);
        }
        if missed > 0 {
            tracing::warn!(
                schedule,
                missed,
                "no replica was there for some occurrences of a schedule, so only the latest counts"
            );
        }
        if is_skipped {
            tracing::warn!(
                schedule,
                "an occurrence of a schedule is skipped, since the last one's call is not yet delivered"
            );
        }
        sent.inspect(|(destination, delay)| self.relay.wake(destination, began, *delay));
        Ok(until_next.min(LOOK_EVERY))
    }

    async fn advance(&self, is_first: bool) -> DbResult<Advanced> {
        let (tables, Schedule { name, calendar }) = (&self.relay.tables, &self.schedule);
        let sql = &tables.0.sql;
        tables
            .transaction(Begin::background(Purpose::Relay, "schedule"), async |mut session| {
                session.queue(schedules::create_or_lock(
                    sql,
                    name,
                    &calendar.expression,
                    &calendar.time_zone,
                ));
                let hidden =
                    || DbError::new(DbErrorKind::Other, "a policy hides the rows of onceward_schedules");
                let (mut row, is_undelivered, now) =
                    session.fetch(schedules::read(sql, name)).await?.pop().ok_or_else(hidden)?;
                let due = self.take_due(&mut row, is_first, now);
                let mut advanced = Advanced {
                    until_next: calendar.next_after(row.handled_until).map_or(LOOK_EVERY, |at| at.since(now)),
                    ..Advanced::default()
                };
                if let Some(Due { latest, missed }) = due {
                    (advanced.missed, advanced.is_skipped) = (missed, is_undelivered);
                    row.missed += i64::from(missed);
                    if is_undelivered {
                        row.skipped += 1;
                    } else {
                        let (call, delay) = self.call_for(latest)?;
                        session.set_tenant(&call.tenant).queue_all(
                            send::inserts(&self.relay.tables.0, &call, delay).into_iter().map(Command::from),
                        );
                        (row.last_sent_at, row.last_call, row.sent) =
                            (Some(latest), Some(call.id), row.sent + 1);
                        advanced.sent = Some((call.destination, delay.length));
                    }
                }
                // No occurrence may depend on a COMMIT keeping its place in a pipeline.
                session.queue(schedules::save(sql, &row)).flush().await?;
                session.commit().await.map(|_| advanced)
            })
            .await
    }

    /// Moves `row` on to `now` under this replica's definition, and gives the occurrences that it has passed.
    ///
    /// A definition has missed nothing from before it was declared. So at its first look the time so far is still the stored one's.
    /// Later looks leave another definition in the row while its replicas live, so that their restarts are not taken for changes.
    fn take_due(&self, row: &mut ScheduleRow, is_first: bool, now: Time) -> Option<Due> {
        let own = &self.schedule.calendar;
        let is_stored = (&row.expression, &row.time_zone) == (&own.expression, &own.time_zone);
        let is_changed = is_first && !is_stored;
        let stored = is_changed.then(|| Calendar::parse(&row.expression, &row.time_zone).ok()).flatten();
        let due = stored.as_ref().unwrap_or(own).due(row.handled_until, now);
        let handled_until = if is_changed { Some(now) } else { due.as_ref().map(|due| due.latest) };
        row.handled_until = row.handled_until.max(handled_until.unwrap_or_default());
        row.seen_at = now;
        if is_stored || is_first || now.since(row.confirmed_at) > STOPPED_AFTER {
            row.confirmed_at = now;
            row.next_at = own.next_after(row.handled_until);
            row.expression.clone_from(&own.expression);
            row.time_zone.clone_from(&own.time_zone);
        }
        due
    }

    /// The call takes no tenant or trace from whatever has declared the schedule.
    fn call_for(&self, occurrence: Time) -> DbResult<(Content, send::Delay)> {
        let due = SystemTime::UNIX_EPOCH + occurrence.since(Time(0));
        let call = catch_unwind(AssertUnwindSafe(|| (self.make_call)(due)))
            .map_err(|_| DbError::new(DbErrorKind::Other, "its closure panicked"))?;
        Origin::default()
            .sync_scope(|| call.into_content(&self.relay.tables))
            .map_err(|error| DbError::new(DbErrorKind::Other, error))
    }
}
