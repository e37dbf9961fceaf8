//! A wait: a step whose result comes later.
//!
//! Each time that a handler comes to a wait with no result, one transaction has the [machine](crate::reserve::machine) decide it or
//! suspend the call. That transaction also writes the step's row, so the rule on steps knows of a wait from when it is first reached.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::super::waits::{Source, beside};
use super::{Steps, UNCHECKED, cancel, decode, statements};
use crate::base::{
    DbErrorKind, DbResult, Error, Hex, MAX_DURATION, Result, key_missing, lock, outcome_lost,
    refusal::waiting,
};
#[cfg(feature = "crash-test")]
use crate::crash_points::Waiting;
use crate::crash_points::crash_point;
use crate::db::query::Payload;
use crate::db::{Begin, Purpose, retry_conflicts};
use crate::dedup::sql::annotations::history::{Entry, EntryKind};
use crate::format::storable::{self, TIMED_OUT, WAITING};
use crate::format::{Storable, Time, cipher::ENCRYPTED, hash_parts, is_name};
use crate::reserve::machine::{EventState, Reached, Wait, WaitEnd};
use crate::reserve::recovery::EventKey;
use crate::reserve::recovery::event::check_names;
use crate::reserve::recovery::sql::events::{self, Change, EventName, LockedEvent, Party};
use crate::reserve::{lease, sql::Locked};
use crate::store::Claim;

/// A wait, as the handler asks for it.
struct Asked<'a> {
    /// The name of its step.
    step: &'a str,
    /// The name and the key of its event, and the kind of its value, unless it is a sleep.
    event: Option<(&'static str, &'a str, u32)>,
    /// About how long it may last.
    length: Duration,
    until: Option<SystemTime>,
    /// Its result if the time runs out.
    timed_out: Bytes,
}

/// What the database has decided, the wait's result if it now has one, and the time.
type Decision = (Reached, Option<Bytes>, Time);

impl Steps {
    pub async fn wait_for<T: Storable>(&self, event: &EventKey<T>, timeout: Duration) -> Result<Option<T>> {
        let (name, key) = (event.name(), event.key());
        check_names(name, key).map_err(Error::of_database)?;
        if event.tenant.as_ref().is_some_and(|tenant| *tenant != self.begin.tenant) {
            return Err(Error::internal(
                "a call can wait only for an event of its own tenant: leave out `.tenant(..)`",
            ));
        }
        let step = &step_name(name, key);
        let event = Some((name, key, T::kind() as u32));
        self.wait(Asked { step, event, length: timeout, until: None, timed_out: TIMED_OUT }).await
    }

    pub async fn sleep(&self, step: &str, length: Duration, until: Option<SystemTime>) -> Result<()> {
        self.wait::<()>(Asked { step, event: None, length, until, timed_out: storable::encode(&())?.0 })
            .await
            .map(drop)
    }

    async fn wait<T: Storable>(&self, asked: Asked<'_>) -> Result<Option<T>> {
        let mut guard = self.take_name(asked.step)?;
        let _current = Current::begin(self, asked.step).await?;
        let result = match self.ask_for(asked.step).await {
            Ok(Some(result)) if result != WAITING => result,
            Ok(stored) => Box::pin(self.reach(&asked, stored.is_none())).await?,
            Err(error) if self.claim.is_some() => self.waits.stop(error, false).await,
            Err(error) => return Err(error),
        };
        guard.keep = true;
        (result != TIMED_OUT).then(|| decode(asked.step, &result, &mut guard)).transpose()
    }

    /// Gives the result of a wait that has none stored, or stops the handler.
    async fn reach(&self, asked: &Asked<'_>, is_new: bool) -> Result<Bytes> {
        self.check_that_it_may_wait(asked)?;
        let result = match (&self.waits.source, self.claim.as_deref()) {
            (Source::Database { .. }, Some(claim)) => self.reach_in_database(claim, asked, is_new).await?,
            (Source::Script(script), _) => asked.event.map_or(Ok(None), |(name, key, _)| {
                let found = script.get(&(name, Some(key.to_owned()))).or_else(|| script.get(&(name, None)));
                let fix = || format!("the test has no script for the event {name:?} with the key {key:?}: add `.event(..)` or `.time_out(..)`");
                found.cloned().ok_or_else(|| Error::internal(fix()))
            })?.unwrap_or_else(|| asked.timed_out.clone()),
            _ => return Err(Error::internal("a wait needs a method with the option `recovery`, which is what wakes the call")),
        };
        lock(&self.results).insert(asked.step.to_owned(), result.clone());
        Ok(result)
    }

    fn check_that_it_may_wait(&self, Asked { step, length, .. }: &Asked<'_>) -> Result<()> {
        let unused_key = lock(&self.key_labels).difference(&lock(&self.remotes)).min().cloned();
        if self.validate_only {
            Err(Error::internal(format!(
                "a dry run cannot wait: skip {step:?} if `reservation.validate_only()`"
            )))
        } else if UNCHECKED.try_with(|(steps, _)| *steps == self.address()).unwrap_or(false) {
            Err(Error::internal(format!(
                "the wait {step:?} is in `in_any_order`, where a later attempt could pass it by: sort what you wait for"
            )))
        } else if *length > MAX_DURATION {
            Err(Error::database(
                DbErrorKind::Data,
                format!("the wait {step:?} is longer than the limit of 10 years"),
            ))
        } else if let Some(label) = unused_key {
            Err(Error::internal(format!(
                "the wait {step:?} comes after `key_for({label:?})`, whose call would be made again when the other system may have \
                 forgotten its key: make that call in `remote({label:?}, ..)`, before the wait"
            )))
        } else if self.effects().has_unresolved_remote {
            Err(unresolved(step))
        } else {
            Ok(())
        }
    }

    async fn reach_in_database(&self, claim: &Claim, asked: &Asked<'_>, is_new: bool) -> Result<Bytes> {
        if is_new {
            self.begin_new(asked.step).await?;
        }
        #[cfg(feature = "crash-test")]
        let waiting_step = Waiting { step: asked.step, event: asked.event.map(|(name, key, _)| (name, key)) };
        let deciding =
            crash_point!(Wait(waiting_step), retry_conflicts(|| self.decide(claim, asked, is_new)));
        let undecided = Undecided(self);
        let decision = deciding.await;
        std::mem::forget(undecided);
        // After a failure the call may be suspended, or its event decided. So the handler must not go on from an error either.
        let (error, is_on_purpose) = match decision {
            Ok((_, Some(result), _)) if !is_decrypted(&result) => {
                (Error::refused(if result.is_empty() { outcome_lost() } else { key_missing() }), false)
            }
            Ok((_, Some(result), _)) => return Ok(result),
            Ok((Reached::RemoteIsUnresolved, ..)) => return Err(unresolved(asked.step)),
            Ok((Reached::EventIsAnothers, ..)) => {
                let why = format!(
                    "another call has waited for the event {:?}, and only one may: give each a key of its own",
                    asked.step
                );
                return Err(Error::database(DbErrorKind::Data, why));
            }
            Ok((Reached::Suspended(due_at), _, now)) => {
                _ = self.waits.suspended_for.set(due_at.since(now));
                (Error::refused(waiting(Duration::ZERO)), true)
            }
            Ok((Reached::Cancelled(cause), ..)) => (cancel::error(self.operation, cause), true),
            Ok(_) => (Error::refused(lease::lost(self.operation)), false),
            Err(error) => (self.failed(error), false),
        };
        self.waits.stop(error, is_on_purpose).await
    }

    async fn decide(&self, claim: &Claim, asked: &Asked<'_>, is_new: bool) -> DbResult<Decision> {
        let (database, tenant) = (
            &self.records.as_ref().expect("a call with recovery has a database").database,
            &self.begin.tenant,
        );
        let begin = Begin {
            background: self.begin.background,
            timeout: self.begin.timeout,
            ..Begin::own(Purpose::Write, tenant.clone())
        };
        let mut session = database.session(begin.idle_at_most(self.begin.idle)).await?;

        let name = asked.event.map(|(name, key, _)| EventName { tenant, name, key });
        let mut row: Option<LockedEvent> = None;
        if let Some(name) = &name {
            row = session.queue_all(events::lock(&database.sql, name, true)).flush().await?.into_rows().pop();
        }
        let Some(mut locked) = Locked::in_session(session, tenant.clone(), claim.key().id(), false).await?
        else {
            return Ok((Reached::NotOwner, None, Time(0)));
        };
        let (before, now) = (row.as_ref().map(|(row, ..)| row.event()), locked.now);
        let mut event = before;
        let id = name
            .as_ref()
            .map_or_else(|| hash_parts("onceward.sleep.v2", &[asked.step.as_bytes()]), EventName::id);
        let end = asked.until.map_or(WaitEnd::After(asked.length), |time| WaitEnd::At(Time::of(time)));
        let reached = locked.call.reach_wait(Wait { owner: claim.owner(), id, end }, event.as_mut(), now);
        let result = match reached {
            Reached::Signalled => {
                let value = row
                    .map(|(_, value, _)| database.options.cipher.decrypt(("events.payload", &[&id]), value));
                if !value.as_ref().is_some_and(is_decrypted) {
                    // The signal stays unread, for a replica that can read it or for an operator.
                    locked.session.roll_back_or_close().await;
                    return Ok((reached, value, now));
                }
                value
            }
            Reached::TimeIsUp => Some(asked.timed_out.clone()),
            Reached::Suspended(_) | Reached::Cancelled(_) => None,
            Reached::NotOwner | Reached::EventIsAnothers | Reached::RemoteIsUnresolved => {
                locked.session.roll_back_or_close().await;
                return Ok((reached, None, now));
            }
        };

        // A signal that a cancelled call leaves unread keeps its row as it is.
        let changed = event.filter(|event| Some(*event) != before && event.state != EventState::Signalled);
        if let Some(((event, name), (.., kind))) = changed.zip(name).zip(asked.event) {
            let retention = locked.call.recovery.map_or(Duration::ZERO, |recovery| recovery.retention);
            let change = Change {
                event,
                kind,
                value: None,
                by: Party::Waiter(*claim.key().id()),
                keep_until: locked.call.keep_until.max(now + retention),
            };
            locked.writes.push(events::save(database, &name, change));
        }
        let mut new_row = None;
        if is_new && !matches!(reached, Reached::Cancelled(_)) {
            let stored = Payload { bytes: result.clone().unwrap_or(WAITING), has_data: result.is_some() };
            let (row, insert) = self.insert(database, claim, asked.step, &stored);
            new_row = Some(row);
            // Before the record is saved, since the statement is fenced by the record's state.
            locked.session.queue(insert);
        } else if let Some(result) = &result {
            locked.writes.push(statements::resolve(database, claim, asked.step, &WAITING, result));
        }
        if let Reached::Suspended(_) = reached {
            locked.note(&Entry::new(EntryKind::Waiting, locked.call.attempts, asked.step));
        }
        locked.commit().await?;
        new_row.inspect(|row| self.order.recorded(row));
        Ok((reached, result, now))
    }
}

fn is_decrypted(value: &Bytes) -> bool {
    value.first().is_some_and(|version| *version != ENCRYPTED)
}

/// Marks a wait as under way, so that nothing begins beside it.
struct Current<'a>(&'a Steps);

impl<'a> Current<'a> {
    async fn begin(steps: &'a Steps, name: &str) -> Result<Self> {
        *lock(&steps.waits.current) = Some((name.to_owned(), false));
        let (current, follows_another) = (Self(steps), steps.names.running() > 1);
        // Whatever is joined with it gets its first poll, and so shows itself before anything is written.
        tokio::task::yield_now().await;
        let is_crowded =
            follows_another || lock(&steps.waits.current).as_ref().is_some_and(|(_, is_crowded)| *is_crowded);
        if is_crowded { Err(beside(name, "a step, a remote or another wait")) } else { Ok(current) }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        *lock(&self.0.waits.current) = None;
    }
}

/// Stops a handler that drops a wait halfway through its transaction, as `select!` may. It cannot know what the wait has come to.
struct Undecided<'a>(&'a Steps);

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        self.0.waits.stop_soon(Error::internal(
            "a wait was dropped while it was being stored: use its own timeout, and no `select!`",
        ));
    }
}

/// The name of the step that waits for an event. It is readable where that is short enough and cannot be another event's.
fn step_name(name: &str, key: &str) -> String {
    let readable = format!("{name}: {key}");
    if is_name(&readable) && !name.contains(':') {
        return readable;
    }
    let start: String = readable.chars().take(40).collect();
    format!("{start}… {}", Hex(&hash_parts("onceward.wait.v2", &[name.as_bytes(), key.as_bytes()])[..16]))
}

fn unresolved(step: &str) -> Error {
    Error::internal(format!(
        "the wait {step:?} comes while a `remote` has no result, so its call would be made again when the other system may have \
         forgotten its key: pass the remote's error on, or have it return a definite refusal as a value"
    ))
}
