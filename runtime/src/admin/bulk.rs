//! One action on every call that a filter finds.
//!
//! A run goes through the calls a page at a time, and acts on each in a transaction of its own, under a [guard](super::guard). So it
//! holds no more than a page, may be stopped anywhere, and touches only calls that its preview counted.

use std::{num::NonZeroU32, time::Duration};

use tokio::time::{Interval, MissedTickBehavior, interval};

use super::rules::Safety;
use super::sql::InstalledTables;
use super::sql::calls::{Facts, Search};
use super::sql::outbox::{Listing, OutgoingFacts};
use super::{Admin, AdminError, CallAction, CallFilter, Guard, OutboxAction, OutboxFilter, Seen};
use crate::base::opaque_debug;
use crate::outbox::OutgoingId;
use crate::reserve::machine::Objection;

const PAGE: usize = 1000;

/// A run ends when the database has failed for this many calls in a row.
const MAX_FAILURES_IN_A_ROW: u32 = 5;

/// An action on many calls, from [`Admin::bulk`] or [`Admin::outbox_bulk`]. First [`preview`](Self::preview) it, and then [`run`](Self::run) it.
#[derive(Clone)]
#[must_use]
pub struct Bulk {
    admin: Admin,
    work: Box<Work>,
    per_second: NonZeroU32,
}

#[derive(Clone)]
enum Work {
    Calls(Search, CallAction),
    Outbox(Listing, OutboxAction),
}

/// What a [`Bulk`] would do. Each call that its filter finds is counted once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// It would act on these, and nothing could take effect twice.
    pub safe: u64,
    /// It would act on these too, and something could then take effect twice, or never. That holds for every call that is forgotten,
    /// discarded or released, and for each that needs the action's override.
    pub risky: u64,
    /// It would leave these alone, since they are risky and the action lacks its override.
    pub held_back: u64,
    /// The action does not apply to these, as when they have ended.
    pub refused: u64,
    /// What to give [`Bulk::run`].
    pub seen: Seen,
}

/// What a [`Bulk`] has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BulkProgress {
    /// The calls that it has acted on.
    pub done: u64,
    /// Those that it found had changed since the preview. One that had already stopped matching is not counted at all.
    pub moved_on: u64,
    /// Those that were held back or refused. One that has ended is not counted at all.
    pub skipped: u64,
    /// Those for which the database failed. The action may have been done to them.
    pub failed: u64,
}

impl Admin {
    /// Prepares `action` for all the calls that `filter` finds, whatever its page.
    pub fn bulk(&self, filter: &CallFilter, action: CallAction) -> Bulk {
        self.prepare(Work::Calls(Search { after: None, limit: PAGE, ..filter.0.clone() }, action))
    }

    /// The same for the outbox.
    pub fn outbox_bulk(&self, filter: &OutboxFilter, action: OutboxAction) -> Bulk {
        self.prepare(Work::Outbox(Listing { after: None, limit: PAGE, ..filter.0.clone() }, action))
    }

    fn prepare(&self, work: Work) -> Bulk {
        Bulk {
            admin: self.clone().without_outbox_payloads(),
            work: work.into(),
            per_second: Bulk::DEFAULT_RATE,
        }
    }
}

impl Bulk {
    /// How many calls it acts on in a second, unless it is given another [`rate`](Self::rate).
    pub const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(50).unwrap();

    /// Acts on at most this many calls in a second, so that what they call is not flooded.
    pub fn rate(self, per_second: NonZeroU32) -> Self {
        Self { per_second, ..self }
    }

    /// Counts what it would do just now, and changes nothing.
    pub async fn preview(&self) -> Result<Preview, AdminError> {
        let (at, verdicts): (_, Vec<_>) = match Work::clone(&self.work) {
            Work::Calls(search, action) => {
                // A mistake in the action itself is an error, and not a refusal of each call.
                action.event(false, true)?;
                let assess = async move |tables: InstalledTables| {
                    let at = tables.now().await?;
                    if search.text.is_some() || !search.labels.is_empty() {
                        tables.check_searchable().await?;
                    }
                    let counts = tables.count_by_facts(&Search { as_of: Some(at), ..search }, at).await?;
                    let verdict = |facts: &Facts| {
                        if action.idle_states().contains(&&*facts.state) {
                            Err(Objection::HasEnded.into())
                        } else {
                            action.assess(facts)
                        }
                    };
                    Ok((at, counts.iter().map(|(facts, count)| (verdict(facts), *count)).collect()))
                };
                self.admin.with_tables(assess).await?
            }
            Work::Outbox(listing, action) => {
                let assess = async move |tables: InstalledTables| {
                    let at = tables.now().await?;
                    if !listing.labels.is_empty() {
                        tables.check_searchable().await?;
                    }
                    let counts = tables
                        .count_outgoing_by_facts(
                            &tables.lists(&Listing { as_of: Some(at), ..listing }, at),
                            at,
                        )
                        .await?;
                    // A relay will have let go of a call by the time that the run gets there.
                    let verdict = |facts| action.assess(&OutgoingFacts { is_leased: false, ..facts });
                    Ok((at, counts.into_iter().map(|(facts, count)| (verdict(facts), count)).collect()))
                };
                self.admin.with_outbox(assess).await?
            }
        };
        let mut preview =
            Preview { safe: 0, risky: 0, held_back: 0, refused: 0, seen: Seen { at, state: None } };
        for (verdict, count) in verdicts {
            *match verdict {
                Ok(Safety::Safe) => &mut preview.safe,
                Ok(Safety::Risky) => &mut preview.risky,
                Err(AdminError::PastTtl | AdminError::NeedsForce(_)) => &mut preview.held_back,
                Err(_) => &mut preview.refused,
            } += count.unsigned_abs();
        }
        Ok(preview)
    }

    /// Acts on each call that matched when it was `seen`, still matches, and has had nothing happen to it since. It calls `report`
    /// after each. Dropping the future stops it between two calls, or leaves one either done or not.
    ///
    /// A call that fails holds up no other. It is an error only if the database keeps failing.
    pub async fn run(
        &self,
        seen: Seen,
        report: impl FnMut(BulkProgress) + Send,
    ) -> Result<BulkProgress, AdminError> {
        let mut ticks =
            interval((Duration::from_secs(1) / self.per_second.get()).max(Duration::from_nanos(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut run, since) = (
            Run { ticks, report, progress: BulkProgress::default(), failures_in_a_row: 0, has_turn: false },
            seen.at,
        );
        match &*self.work {
            Work::Calls(search, action) => {
                let calls = Search { as_of: Some(since), except: action.idle_states(), ..search.clone() };
                let mut filter = Some(CallFilter(calls.clone()));
                let admin = self.admin.clone().guarded(Guard { since, calls, ..Guard::default() });
                while let Some(current) = filter {
                    let page = admin.calls(&current).await?;
                    for call in page.calls {
                        run.take_turn(admin.act(call.id, action)).await?;
                    }
                    filter = page.next.map(|next| current.after(next));
                }
            }
            Work::Outbox(listing, action) => {
                let outbox = Listing { as_of: Some(since), ..listing.clone() };
                let admin =
                    self.admin.clone().guarded(Guard { since, outbox: outbox.clone(), ..Guard::default() });
                // Newest first, since discarding the first call of an order lets a relay deliver the next.
                let mut before = None;
                loop {
                    let listing = outbox.clone();
                    let page = admin
                        .with_outbox(async move |tables| Ok(tables.newest(&listing, since, before).await?))
                        .await?;
                    for (_, id) in &page {
                        run.take_turn(admin.outbox_act(OutgoingId(*id), *action)).await?;
                    }
                    before = page.last().copied().filter(|_| page.len() == PAGE);
                    if before.is_none() {
                        break;
                    }
                }
            }
        }
        Ok(run.progress)
    }
}

opaque_debug!(Bulk);

struct Run<R> {
    ticks: Interval,
    report: R,
    progress: BulkProgress,
    failures_in_a_row: u32,
    /// Whether the last call was left alone, and so did not use its turn.
    has_turn: bool,
}

impl<R: FnMut(BulkProgress)> Run<R> {
    async fn take_turn(
        &mut self,
        act: impl Future<Output = Result<(), AdminError>>,
    ) -> Result<(), AdminError> {
        if !self.has_turn {
            self.ticks.tick().await;
        }
        let result = act.await;
        self.has_turn = !matches!(result, Ok(()) | Err(AdminError::Database(_)));
        *match &result {
            Ok(()) => &mut self.progress.done,
            Err(AdminError::MovedOn | AdminError::NotFound | AdminError::Busy) => &mut self.progress.moved_on,
            Err(AdminError::Database(_)) => &mut self.progress.failed,
            Err(_) => &mut self.progress.skipped,
        } += 1;
        (self.report)(self.progress);
        let Err(AdminError::Database(error)) = &result else {
            self.failures_in_a_row = 0;
            return Ok(());
        };
        tracing::warn!(error = error.to_string(), "a bulk action failed for one call");
        self.failures_in_a_row += 1;
        if self.failures_in_a_row < MAX_FAILURES_IN_A_ROW { Ok(()) } else { result }
    }
}
