//! Counting the calls that may need an operator, and publishing the counts as gauges.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{Admin, AdminError, CallState, sql::InstalledTables};
use crate::base::DbResult;
use crate::outbox::sql::operator::target;

/// The calls that have not reached their end, of every method and tenant. Each is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Reserve calls that no attempt holds, and that may have done part of their work.
    pub unfinished: Tally,
    /// Calls that sleep, or wait for an event. They need nobody.
    pub waiting: Tally,
    /// Calls that recovery should have resumed over a minute ago.
    pub overdue: Tally,
    /// Calls that wait for an operator to resume or compensate them.
    pub parked: Tally,
    /// Calls with compensations that are yet to be delivered.
    pub compensating: Tally,
    /// The outbox's calls that first fell due over a minute ago: no relay has taken them, their attempts keep failing, or they
    /// wait in an order. One whose first attempt is still running is not counted.
    pub undelivered: Tally,
    /// The outbox's dead letters.
    pub dead: Tally,
    /// [Stranded](crate::QueuedCall::is_stranded) compensations, which wait for an operator to release or discard them.
    pub stranded: Tally,
    /// Signals that no handler has read in a day. Each may report something, such as a payment, that nobody has acted on.
    pub unclaimed: Tally,
    /// Schedules that no replica has advanced for two minutes, as when none declares them any more.
    pub stopped: Tally,
}

/// How many calls are in a state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Their number.
    pub count: u64,
    /// The time since the oldest was first made.
    pub oldest: Option<Duration>,
}

impl Backlog {
    /// Each tally with the name of its field.
    pub fn tallies(mut self) -> impl Iterator<Item = (&'static str, Tally)> {
        self.fields().map(|(name, tally)| (name, *tally)).into_iter()
    }

    fn fields(&mut self) -> [(&'static str, &mut Tally); 10] {
        let Self {
            unfinished,
            waiting,
            overdue,
            parked,
            compensating,
            undelivered,
            dead,
            stranded,
            unclaimed,
            stopped,
        } = self;
        [
            ("unfinished", unfinished),
            ("waiting", waiting),
            ("overdue", overdue),
            ("parked", parked),
            ("compensating", compensating),
            ("undelivered", undelivered),
            ("dead", dead),
            ("stranded", stranded),
            ("unclaimed", unclaimed),
            ("stopped", stopped),
        ]
    }
}

/// The upper limits of all but the last of a [`Group`]'s ages: a minute, ten minutes, an hour, a day and a week.
pub const AGE_LIMITS: [Duration; 5] =
    [minutes(1), minutes(10), minutes(60), minutes(24 * 60), minutes(7 * 24 * 60)];

const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

/// The backlog, and what it is made of.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Breakdown {
    /// The totals.
    pub backlog: Backlog,
    /// Largest first.
    pub groups: Vec<Group>,
}

/// The calls in the backlog that have one state, one method and one error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The name of a field of [`Backlog`].
    pub state: &'static str,
    /// Their method, or their [`target`](crate::QueuedCall::target) in the outbox; or the name of an event or a schedule.
    pub method: String,
    /// The [code](super::CallSummary::error_code) of their last error.
    pub error_code: Option<String>,
    /// How many they are.
    pub tally: Tally,
    /// How many are under each of [`AGE_LIMITS`] and not under the one before; and how many are older.
    pub by_age: [u64; AGE_LIMITS.len() + 1],
}

/// How many of the calls that were first made in one minute are now in one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutcomeCount {
    /// The time since that minute began.
    pub age: Duration,
    /// Their state.
    pub state: CallState,
    /// Their number.
    pub count: u64,
}

impl Tally {
    fn add(&mut self, count: u64, oldest: Duration) {
        self.count += count;
        self.oldest = self.oldest.max(Some(oldest));
    }
}

impl Breakdown {
    /// Counts, and sets the gauges unless it counts only one tenant's calls.
    async fn read(tables: &InstalledTables) -> DbResult<Self> {
        let (at, mut backlog, mut groups) = (tables.now().await?, Backlog::default(), BTreeMap::new());
        for (kind, count, since) in tables.count_backlog(at).await? {
            // A call that is running or has ended is in no tally.
            let Some((state, total)) =
                backlog.fields().into_iter().find(|(name, _)| *name == kind.backlog_state)
            else {
                continue;
            };
            let (method, count) = (target(&kind.name, &kind.short_method), count.unsigned_abs());
            let error_code = Some(kind.code).filter(|code| !code.is_empty());
            let key = (state, method.clone(), error_code.clone());
            let group = groups.entry(key).or_insert(Group { state, method, error_code, ..Group::default() });
            total.add(count, at.since(since));
            group.tally.add(count, at.since(since));
            group.by_age[kind.age_class as usize] += count;
        }
        for (name, tally) in backlog.tallies().filter(|_| tables.tenant.is_none()) {
            crate::outbox::telemetry::backlog(name, tally.count, tally.oldest);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.tally.count));
        Ok(Self { backlog, groups })
    }
}

impl Admin {
    /// Counts the calls that have not reached their end. It reads every record, and sets the backlog's gauges.
    pub async fn status(&self) -> Result<Backlog, AdminError> {
        Ok(self.breakdown().await?.backlog)
    }

    /// The same as [`status`](Self::status), and by method, error and age too.
    pub async fn breakdown(&self) -> Result<Breakdown, AdminError> {
        self.with_tables(async |tables| Ok(Breakdown::read(&tables).await?)).await
    }

    /// What has become of the calls that were first made in the last day, by the minute. It reads every record, and so counts no
    /// call whose record has expired, and no transactional call that rolled back.
    pub async fn outcomes(&self) -> Result<Vec<OutcomeCount>, AdminError> {
        self.with_tables(async |tables| {
            let at = tables.now().await?;
            let counts = tables.count_by_minute(minutes(24 * 60), at).await?.into_iter().map(
                |(minute, state, count)| OutcomeCount {
                    age: at.since(minute),
                    state: state.parse().unwrap_or(CallState::Spent),
                    count: count.unsigned_abs(),
                },
            );
            Ok(counts.collect())
        })
        .await
    }
}

/// Counts the records too, where the relay counts only its own calls.
#[cfg(all(feature = "metrics", feature = "recovery"))]
pub(crate) async fn keep_gauges_current(admin: Admin) {
    loop {
        let started = tokio::time::Instant::now();
        let count =
            async |tables| Ok(Breakdown::read(&InstalledTables { is_background: true, ..tables }).await?);
        if let Err(error) = admin.with_tables(count).await {
            crate::reserve::recovery::telemetry::database_failed();
            tracing::warn!(error = error.to_string(), "the backlog's gauges cannot be updated");
        }
        crate::outbox::telemetry::pause_after_counting(started).await;
    }
}
