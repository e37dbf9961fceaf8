//! Claiming a key: bidding for it until the bid wins, or meets a live record.

use std::{
    sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::OptionFuture;
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, sleep},
};

use super::{
    Begin, Connection, Database, SqlError, Transaction,
    begin::Purpose,
    engine::Command,
    query::Value,
    recent::Recent,
    session::Session,
    statements::{Found, Statements},
    transaction::MARK,
};
use crate::{
    fault::Fault,
    store::{Claim, Owner, Record, State},
    supervise::Stage,
};

/// The least time between two polls for a locked key, among all the calls of a runtime.
const POLL_PAUSE: Duration = Duration::from_millis(20);

/// How often a call gives a claim up to be rid of a gap lock. A slow server can look like a wait.
const GAP_LOCK_RETRIES: u8 = 3;

/// How the next try at a key goes.
#[derive(Clone, Copy)]
pub(super) enum Bid {
    Insert,
    /// Insert, in place of an expired record.
    Reclaim,
    TakeOver(Owner),
}

impl Bid {
    /// Adds the commands that leave the record in `state`. Their count is 1 if the bid wins.
    pub(super) fn place(
        self,
        commands: &mut Vec<Command>,
        statements: &Statements,
        claim: &Claim,
        state: &str,
    ) {
        let state = ("state", Value::text(state));
        if let Self::Reclaim = self {
            commands.push(Command::Query(statements.delete_expired.of(claim, &[])));
        }
        commands.push(Command::Query(match self {
            Self::Insert | Self::Reclaim => statements.insert.of(claim, &[state]),
            Self::TakeOver(owner) => {
                statements.take_over.of(claim, &[state, ("replacing", Value::blob(owner.as_bytes()))])
            }
        }));
    }
}

/// Keeps the duplicates of calls that are running on other replicas to half of the pool.
///
/// A claim waits in the database, on a connection, for as long as its rival's handler runs, and nothing
/// shows beforehand that it will. So a claim needs a permit to be sent that way. One without a permit
/// has a short lock timeout, and if it meets a lock, it polls.
pub(super) struct LockWaits {
    permits: Semaphore,
    /// Held by the one call that is polling.
    polling: Mutex<()>,
}

impl LockWaits {
    pub(super) fn new(pool_size: usize) -> Self {
        let permits = (pool_size / 2).saturating_sub(1).min(Semaphore::MAX_PERMITS);
        Self { permits: Semaphore::new(permits), polling: Mutex::default() }
    }
}

/// One transactional call's bids, and what it has learnt from those so far.
struct Bidder<'a, C> {
    database: &'a Database<C>,
    claim: &'a Claim,
    begin: Begin,
    undoable: bool,
    has_met_lock: AtomicBool,
    gap_lock_retries: AtomicU8,
}

impl<C: Connection> Database<C> {
    /// Begins a transaction and claims a key in it, or finds a record in the way. With `undoable`,
    /// the handler's work can later be undone apart from the claim.
    pub(crate) async fn claim(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        begin: Begin,
        undoable: bool,
    ) -> Result<Result<Transaction<C>, Record>, SqlError> {
        let (has_met_lock, gap_lock_retries) = (false.into(), 0.into());
        let bidder = Bidder { database: self, claim, begin, undoable, has_met_lock, gap_lock_retries };
        self.bid_until_decided(claim, replacing, |bid| bidder.bid(bid)).await
    }

    /// Bids until one wins or meets a live record. `attempt` returns what it won, or what it found in
    /// the way. The call's deadline bounds the loop.
    pub(super) async fn bid_until_decided<T, F>(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        attempt: impl Fn(Bid) -> F,
    ) -> Result<Result<T, Record>, SqlError>
    where
        F: Future<Output = Result<Result<T, Found>, SqlError>>,
    {
        let (mut bid, mut rounds) = (replacing.map_or(Bid::Insert, Bid::TakeOver), 0);
        loop {
            let found = match attempt(bid).await {
                Ok(Ok(won)) => return Ok(Ok(won)),
                Ok(Err(found)) => Some(found),
                // PostgreSQL above READ COMMITTED fails the loser's claim, InnoDB deadlocks the
                // waiters of a winner that rolls back, and a claim that polls times out.
                Err(error) if error.fault == Fault::Conflict => None,
                Err(error) => return Err(error),
            };
            match found {
                Some(Found::Live(record)) if self.is_safe_to_show(claim, &record).await? => {
                    return Ok(Err(record));
                }
                Some(Found::Live(_) | Found::Nothing) => bid = Bid::Insert,
                Some(Found::Expired) => bid = Bid::Reclaim,
                None => {}
            }
            rounds += 1;
            if rounds > 2 {
                sleep(Duration::from_millis(fastrand::u64(1..=rounds.min(100)))).await;
            }
        }
    }

    /// The live record of a key that looks like a retry. One statement finds it, where a losing bid
    /// takes a whole transaction.
    pub(super) async fn glance(
        &self,
        session: &mut Session<C>,
        bid: Bid,
        claim: &Claim,
    ) -> Result<Option<Record>, SqlError> {
        let seen = |recent: &Recent| recent.note(claim.key());
        if !matches!(bid, Bid::Insert) || !self.recent.as_ref().is_some_and(seen) {
            return Ok(None);
        }
        Ok(Found::from(session.read_alone(self.statements.read.of(claim, &[])).await?).live())
    }

    /// With `synchronous_replays`, waits until the record of a completed call is replicated. Returns
    /// `false` if the record has gone meanwhile.
    ///
    /// A commit becomes visible without its standby's answer if the primary restarts. Locking the record
    /// writes to the log behind that commit, so our own commit waits for the standby to have both.
    async fn is_safe_to_show(&self, claim: &Claim, record: &Record) -> Result<bool, SqlError> {
        if !self.synchronous_replays || !matches!(record.state, State::Completed { .. }) {
            return Ok(true);
        }
        claim.progress.enter(Stage::Cancellable);
        let begin = Begin::own(Purpose::Write, claim.key().tenant()).with_patience(claim.patience);
        let lock = self.statements.lock_shared.of(claim, &[("holder", Value::blob(record.owner.as_bytes()))]);
        Ok(self.run(begin, [Command::Query(lock)]).await?.row.is_some())
    }
}

impl<C: Connection> Bidder<'_, C> {
    async fn bid(&self, bid: Bid) -> Result<Result<Transaction<C>, Found>, SqlError> {
        let Self { database, claim, .. } = *self;
        let bid = match bid {
            Bid::Insert => bid,
            Bid::Reclaim => self.delete_expired().await.map(|()| Bid::Insert)?,
            Bid::TakeOver(owner) => match self.evict(owner).await? {
                Some(obstacle) => return Ok(Err(obstacle)),
                None => bid,
            },
        };
        let mut polling = OptionFuture::from(self.has_met_lock.load(Relaxed).then_some(async {
            let polling = database.lock_waits.polling.lock().await;
            sleep(POLL_PAUSE).await;
            polling
        }))
        .await;
        let mut session = database.check_out(&self.begin).await?;
        if let Some(record) = database.glance(&mut session, bid, claim).await? {
            return Ok(Err(Found::Live(record)));
        }

        let permit = database.lock_waits.permits.try_acquire().ok();
        polling.take_if(|_| permit.is_some());
        let must_not_wait = permit.is_none() && !C::DIALECT.single_writer;
        let sent = self.send(&mut session, bid, must_not_wait).await;
        if must_not_wait && sent.as_ref().is_err_and(|error| error.fault == Fault::Conflict) {
            self.has_met_lock.store(true, Relaxed);
        }
        drop((permit, polling));
        match sent? {
            Sent::WonAfterWait if self.gap_lock_retries.fetch_add(1, Relaxed) < GAP_LOCK_RETRIES => {
                // The gap lock would block other keys for as long as the handler runs.
                session.roll_back().await;
                Ok(Err(Found::Nothing))
            }
            Sent::Won | Sent::WonAfterWait => Ok(Ok(Transaction::new(session, database.statements.clone()))),
            Sent::Lost => {
                // A statement of its own, to see a rival that committed while the bid waited.
                let read = Command::Query(database.statements.read.of(claim, &[]));
                Ok(Err(session.exchange(vec![read, Command::Rollback]).await?.row.into()))
            }
        }
    }

    /// Begins the handler's transaction, and places the bid in it.
    async fn send(&self, session: &mut Session<C>, bid: Bid, must_not_wait: bool) -> Result<Sent, SqlError> {
        let mut begin = self.begin.clone();
        begin.short_lock_timeout = must_not_wait;
        let mut commands = self.database.opening(begin);
        // The server does not say whether a statement has waited, so the bid is timed against BEGIN.
        let mut expected_by = None;
        if C::DIALECT.locks_gaps && matches!(bid, Bid::Insert) {
            let started = Instant::now();
            session.exchange(std::mem::take(&mut commands)).await?;
            expected_by = Some(Instant::now() + started.elapsed() * 5 + Duration::from_millis(25));
        }
        bid.place(&mut commands, &self.database.statements, self.claim, "spent");
        commands.extend(must_not_wait.then_some(Command::RestoreLockTimeout));
        commands.extend(self.undoable.then_some(MARK));
        Ok(match session.exchange(commands).await?.count {
            1 if expected_by.is_some_and(|expected| Instant::now() > expected) => Sent::WonAfterWait,
            1 => Sent::Won,
            _ => Sent::Lost,
        })
    }

    /// Begins a transaction of our own, which queues for its connection as the handler's would.
    fn begin_own(&self) -> Begin {
        let mut begin =
            Begin::own(Purpose::Write, self.claim.key().tenant()).idle_at_most(self.begin.idle_limit());
        begin.patience = self.begin.patience;
        begin
    }

    /// It is a transaction of its own. In the handler's, a DELETE that a sweep has beaten would leave
    /// InnoDB with a lock on the gap where the record was.
    async fn delete_expired(&self) -> Result<(), SqlError> {
        let delete = Command::Query(self.database.statements.delete_expired.of(self.claim, &[]));
        self.database.run(self.begin_own(), [delete]).await.map(drop)
    }

    /// Ends the reservation that `owner` left when the method was in reserve mode, so that a
    /// transactional handler can take the key over. Returns what is in the way of that, if anything.
    ///
    /// It is a transaction of its own. Above READ COMMITTED, the handler's would take its snapshot
    /// before waiting for a step that is committing, and then would not see that step.
    async fn evict(&self, owner: Owner) -> Result<Option<Found>, SqlError> {
        let (claim, statements) = (self.claim, &self.database.statements);
        let (mut session, mut commands) = self.database.session(self.begin_own()).await?;
        let evict = statements.evict.of(claim, &[("replacing", Value::blob(owner.as_bytes()))]);
        commands.extend([evict, statements.count_steps.of(claim, &[])].map(Command::Query));
        let reply = session.exchange(commands).await?;
        let obstacle = match (reply.count, reply.number()) {
            (1, 0) => return session.exchange(vec![Command::Commit]).await.map(|_| None),
            // Part of the effect has committed in steps, and this handler would do all of it again.
            (1, _) => Found::Live(Record::new(
                State::Spent,
                claim.fingerprint().clone(),
                owner,
                Duration::ZERO,
                claim.ttl(),
            )),
            // The record has changed, and the next bid will read it.
            _ => Found::Nothing,
        };
        session.roll_back().await;
        Ok(Some(obstacle))
    }
}

/// What became of a transactional bid.
enum Sent {
    Won,
    /// It seems to have waited for a rival that rolled back, on an engine where that leaves a gap lock.
    WonAfterWait,
    Lost,
}
