//! Claiming a key: bidding for it until the bid wins, or meets a live record.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::sleep;

use super::{
    Begin, Connection, Database, DbError, Transaction,
    begin::{KeyClaim, Purpose},
    engine::Command,
    query::Value,
    recent::Recent,
    session::Session,
    statements::{Found, Statements},
    transaction::MARK,
};
use crate::{
    base::DbErrorKind,
    exec::Stage,
    store::{Claim, Owner, Record, State},
};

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

/// One transactional call's bids, and what it has learnt from those so far.
struct Bidder<'a, C> {
    database: &'a Database<C>,
    claim: &'a Claim,
    begin: Begin,
    undoable: bool,
    has_met_rival: AtomicBool,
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
    ) -> Result<Result<Transaction<C>, Record>, DbError> {
        let bidder = Bidder { database: self, claim, begin, undoable, has_met_rival: false.into() };
        let decided = self.bid_until_decided(claim, replacing, |bid| bidder.bid(bid)).await;
        decided.map_err(|error| error.after_earlier_run(bidder.has_met_rival.load(Relaxed)))
    }

    /// Bids until one wins or meets a live record. `attempt` returns what it won, or what it found in
    /// the way. The call's deadline bounds the loop.
    pub(super) async fn bid_until_decided<T, F>(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        attempt: impl Fn(Bid) -> F,
    ) -> Result<Result<T, Record>, DbError>
    where
        F: Future<Output = Result<Result<T, Found>, DbError>>,
    {
        let (mut bid, mut rounds) = (replacing.map_or(Bid::Insert, Bid::TakeOver), 0);
        loop {
            let found = match attempt(bid).await {
                Ok(Ok(won)) => return Ok(Ok(won)),
                Ok(Err(found)) => Some(found),
                // PostgreSQL above READ COMMITTED fails the loser's claim, InnoDB deadlocks the
                // waiters of a winner that rolls back, and a claim that polls times out.
                Err(error) if error.fault == DbErrorKind::Conflict => None,
                Err(error) => return Err(error),
            };
            match found {
                Some(Found::Live(record)) if self.is_safe_to_show(claim, &record).await? => {
                    return Ok(Err(record));
                }
                Some(Found::Live(_) | Found::Nothing) => bid = Bid::Insert,
                Some(Found::Expired { may_be_unfinished }) => {
                    if may_be_unfinished {
                        self.report_if_unfinished(claim).await?;
                    }
                    bid = Bid::Reclaim;
                }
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
    pub(super) async fn read_if_recent(
        &self,
        session: &mut Session<C>,
        bid: Bid,
        claim: &Claim,
    ) -> Result<Option<Record>, DbError> {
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
    async fn is_safe_to_show(&self, claim: &Claim, record: &Record) -> Result<bool, DbError> {
        if !self.synchronous_replays || !matches!(record.state, State::Completed { .. }) {
            return Ok(true);
        }
        claim.progress.enter(Stage::Cancellable);
        let begin = Begin::own(Purpose::Write, claim.key().tenant()).with_patience(claim.patience);
        let lock = self.statements.lock_shared.of(claim, &[("holder", Value::blob(record.owner.as_bytes()))]);
        let locked = self.run(begin, [Command::Query(lock)]).await;
        Ok(locked.map_err(|error| error.after_earlier_run(true))?.row.is_some())
    }
}

impl<C: Connection> Bidder<'_, C> {
    async fn bid(&self, bid: Bid) -> Result<Result<Transaction<C>, Found>, DbError> {
        let Self { database, claim, .. } = *self;
        let bid = match bid {
            Bid::Insert => bid,
            Bid::Reclaim => self.delete_expired().await.map(|()| Bid::Insert)?,
            Bid::TakeOver(owner) => match self.evict(owner).await? {
                Some(obstacle) => return Ok(Err(obstacle)),
                None => bid,
            },
        };
        let has_met_rival = self.has_met_rival.load(Relaxed);
        let permit = if has_met_rival { database.lock_waits.permit_or_pause().await } else { None };
        let mut session = database.check_out(&self.begin).await?;
        if let Some(record) = database.read_if_recent(&mut session, bid, claim).await? {
            return Ok(Err(Found::Live(record)));
        }

        // Trying for a named lock costs nothing, so with one, a first bid never waits.
        let permit =
            permit.or_else(|| C::DIALECT.key_lock.is_none().then(|| database.lock_waits.permit())?);
        let may_wait = permit.is_some() || C::DIALECT.single_writer;
        let sent = session.exchange(self.commands(bid, may_wait)).await;
        drop(permit);
        if !may_wait && sent.as_ref().is_err_and(|error| error.fault == DbErrorKind::Conflict) {
            self.has_met_rival.store(true, Relaxed);
        }
        if sent?.count == 1 {
            return Ok(Ok(Transaction::new(session, database.statements.clone())));
        }
        // A statement of its own, to see a rival that committed while the bid waited.
        let read = Command::Query(database.statements.read.of(claim, &[]));
        let found = Found::from(session.exchange(vec![read, Command::Rollback]).await?.row);
        self.has_met_rival.fetch_or(matches!(found, Found::Nothing), Relaxed);
        Ok(Err(found))
    }

    /// Begins the handler's transaction, and places the bid in it.
    fn commands(&self, bid: Bid, may_wait: bool) -> Vec<Command> {
        let mut begin = self.begin.clone();
        begin.claim = Some(KeyClaim { id: *self.claim.key().id(), may_wait });
        let mut commands = self.database.opening(begin);
        let key_lock = C::DIALECT.key_lock.as_ref();
        commands.extend(key_lock.filter(|_| may_wait).map(|lock| Command::Script(lock.wait.into())));
        bid.place(&mut commands, &self.database.statements, self.claim, "spent");
        commands.extend((key_lock.is_none() && !may_wait).then_some(Command::RestoreLockTimeout));
        commands.extend(self.undoable.then_some(MARK));
        commands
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
    async fn delete_expired(&self) -> Result<(), DbError> {
        let delete = Command::Query(self.database.statements.delete_expired.of(self.claim, &[]));
        self.database.run(self.begin_own(), [delete]).await.map(drop)
    }

    /// Ends the reservation that `owner` left when the method was in reserve mode, so that a
    /// transactional handler can take the key over. Returns what is in the way of that, if anything.
    ///
    /// It is a transaction of its own. Above READ COMMITTED, the handler's would take its snapshot
    /// before waiting for a step that is committing, and then would not see that step.
    async fn evict(&self, owner: Owner) -> Result<Option<Found>, DbError> {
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
