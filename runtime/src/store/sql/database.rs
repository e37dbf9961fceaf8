//! The application's database, and the claiming of keys in it.

use std::{sync::Arc, time::Duration};

use super::{
    Begin, Connection, SqlError, Transaction,
    begin::Purpose,
    checkout::Checkout,
    engine::{Command, Reply, Survey},
    query::{Statement, Value},
    recent::Recent,
    session::Session,
    statements::{Found, Statements},
    transaction::MARK,
};
use crate::{
    fault::Fault,
    store::{Claim, Owner, Record, State},
};

pub(crate) struct Database<C> {
    pub(super) checkout: Checkout<C>,
    pub(super) statements: Arc<Statements>,
    pub(super) survey: Survey,
    /// Puts `$tenant` where row-level security looks for it.
    pub(super) set_tenant: Option<Arc<Statement>>,
    /// Present if a record can be read with no transaction.
    pub(super) recent: Option<Recent>,
    /// Why a sweep would miss records, if it would.
    pub(crate) sweep_obstacle: Option<String>,
    /// Whether row-level security may hide a record's steps, with no `set_tenant` to get past it.
    pub(super) hides_steps: bool,
}

/// How the next try at a key goes.
#[derive(Clone, Copy)]
pub(super) enum Bid {
    Insert,
    /// Insert, in place of an expired record.
    Reclaim,
    TakeOver(Owner),
}

impl Bid {
    pub(super) fn new(replacing: Option<Owner>) -> Self {
        replacing.map_or(Self::Insert, Self::TakeOver)
    }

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

/// Bids until one wins or meets a live record. `attempt` returns what it won, or what it found in
/// the way. The call's deadline bounds the loop.
pub(super) async fn bid_until_decided<T, F>(
    mut bid: Bid,
    attempt: impl Fn(Bid) -> F,
) -> Result<Result<T, Record>, SqlError>
where
    F: Future<Output = Result<Result<T, Found>, SqlError>>,
{
    let mut rounds = 0;
    loop {
        match attempt(bid).await {
            Ok(Ok(won)) => return Ok(Ok(won)),
            Ok(Err(Found::Live(record))) => return Ok(Err(record)),
            Ok(Err(Found::Expired)) => bid = Bid::Reclaim,
            Ok(Err(Found::Nothing)) => bid = Bid::Insert,
            // PostgreSQL above READ COMMITTED fails the loser's claim, and InnoDB deadlocks the
            // waiters of a winner that rolls back.
            Err(error) if error.fault == Fault::Conflict => {}
            Err(error) => return Err(error),
        }
        rounds += 1;
        if rounds > 2 {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=rounds.min(100)))).await;
        }
    }
}

impl<C: Connection> Database<C> {
    /// A connection, and the commands that begin a transaction on it, for the caller to add to.
    pub(super) async fn session(&self, begin: Begin) -> Result<(Session<C>, Vec<Command>), SqlError> {
        let (borrowed, turn) = self.checkout.get(&begin).await?;
        let tell_tenant = self.tell_tenant(&begin.tenant);
        let commands = [Command::Begin(begin)].into_iter().chain(tell_tenant).collect();
        Ok((Session::new(borrowed, turn, self.survey.clone())?, commands))
    }

    /// Names the tenant for the rest of the transaction, if the runtime has a `tenant_setting`.
    pub(super) fn tell_tenant(&self, tenant: &str) -> Option<Command> {
        self.set_tenant.as_ref().map(|statement| Command::Query(statement.bind(|_| Value::text(tenant))))
    }

    /// Runs `commands` as a whole transaction, in one round trip where the engine can.
    pub(super) async fn run(
        &self,
        begin: Begin,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Reply, SqlError> {
        let (mut session, mut all) = self.session(begin).await?;
        all.extend(commands);
        all.push(Command::Commit);
        session.exchange(all).await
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

    /// Begins a transaction that claims no key.
    pub(crate) async fn begin(&self, begin: Begin) -> Result<Transaction<C>, SqlError> {
        let (mut session, mut commands) = self.session(begin).await?;
        commands.push(MARK);
        session.exchange(commands).await?;
        Ok(Transaction::new(session, self.statements.clone()))
    }

    /// Begins a transaction and claims a key in it, or finds a record in the way. With `undoable`,
    /// the handler's work can later be undone apart from the claim.
    pub(crate) async fn claim(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        begin: Begin,
        undoable: bool,
    ) -> Result<Result<Transaction<C>, Record>, SqlError> {
        let begin = &begin;
        bid_until_decided(Bid::new(replacing), |bid| async move {
            if let Bid::TakeOver(owner) = bid
                && let Some(obstacle) = self.evict(claim, owner, begin).await?
            {
                return Ok(Err(obstacle));
            }
            let (mut session, mut commands) = self.session(begin.clone()).await?;
            if let Some(record) = self.glance(&mut session, bid, claim).await? {
                return Ok(Err(Found::Live(record)));
            }
            bid.place(&mut commands, &self.statements, claim, "spent");
            commands.extend(undoable.then_some(MARK));
            if session.exchange(commands).await?.count == 1 {
                return Ok(Ok(Transaction::new(session, self.statements.clone())));
            }
            // A statement of its own, to see a rival that committed while the bid waited.
            let read = Command::Query(self.statements.read.of(claim, &[]));
            Ok(Err(session.exchange(vec![read, Command::Rollback]).await?.row.into()))
        })
        .await
    }

    /// Ends the reservation that `owner` left when the method was in reserve mode, so that a
    /// transactional handler can take the key over. Returns what is in the way of that, if anything.
    ///
    /// It is a transaction of its own. Above READ COMMITTED, the handler's would take its snapshot
    /// before waiting for a step that is committing, and then would not see that step.
    async fn evict(&self, claim: &Claim, owner: Owner, handler: &Begin) -> Result<Option<Found>, SqlError> {
        let mut begin = Begin::own(Purpose::Write, claim.key().tenant()).idle_at_most(handler.idle_limit());
        begin.patience = handler.patience;
        let (mut session, mut commands) = self.session(begin).await?;
        let evict = self.statements.evict.of(claim, &[("replacing", Value::blob(owner.as_bytes()))]);
        commands.extend([evict, self.statements.count_steps.of(claim, &[])].map(Command::Query));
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
