//! Claiming a key inside the handler's own transaction, and storing its outcome there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use super::{claim::QueuedClaim, found::Found};
use crate::base::{DbErrorKind, DbResult};
use crate::sql::transaction::SAVEPOINT;
use crate::sql::{Begin, Command, Connection, KeyClaim, Purpose, Session, SqlStore, Transaction, Value};
use crate::store::{Claim, Claimed, Owner, Record, State};

#[derive(Clone, Copy)]
pub(crate) struct ClaimOptions<'a> {
    /// Whether the handler's work may later be undone apart from the claim.
    pub undoable: bool,
    /// Is called if the key is found in another call's open transaction. To find that out, the first try
    /// does not wait in the database.
    pub on_duplicate: Option<&'a (dyn Fn() + Sync)>,
}

impl<C: Connection> SqlStore<C> {
    /// Begins a transaction and claims a key in it, or finds a record in the way.
    pub(crate) async fn begin_and_claim(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        begin: Begin,
        options: ClaimOptions<'_>,
    ) -> DbResult<Claimed<Transaction<C>>> {
        let mut housekeeping =
            Begin::own(Purpose::Write, claim.key().tenant()).idle_at_most(begin.idle_limit());
        housekeeping.queue_timeout = begin.queue_timeout;
        let tries =
            ClaimTries { store: self, claim, begin, housekeeping, options, has_met_duplicate: false.into() };
        let decided = self
            .claim_until_decided(claim, replacing, &tries.housekeeping, |owner| tries.try_claim(owner))
            .await;
        decided.map_err(|error| error.after_earlier_run(tries.has_met_duplicate.load(Relaxed)))
    }

    /// Stores the outcome in the claim, in one batch with the COMMIT, which fails if the claim is gone.
    pub(crate) fn complete_at_commit(&self, tx: &mut Transaction<C>, claim: &Claim, outcome: Bytes) {
        let completion = self.statements.complete_claim.of(claim, &[("payload", Value::Blob(outcome))]);
        tx.queue_completion(completion, claim.key().tenant());
    }
}

/// One call's tries at claiming its key.
struct ClaimTries<'a, C> {
    store: &'a SqlStore<C>,
    claim: &'a Claim,
    /// Begins the handler's transaction.
    begin: Begin,
    /// Begins a transaction of our own, which queues for its connection as the handler's would.
    housekeeping: Begin,
    options: ClaimOptions<'a>,
    /// Whether a try has found the key in another call's open transaction.
    has_met_duplicate: AtomicBool,
}

impl<C: Connection> ClaimTries<'_, C> {
    async fn try_claim(&self, replacing: Option<Owner>) -> DbResult<Claimed<Transaction<C>, Found>> {
        let Self { store, claim, .. } = *self;
        if let Some(owner) = replacing
            && let Claimed::Lost(found) = self.evict(owner).await?
        {
            return Ok(Claimed::Lost(found));
        }
        let has_met_duplicate = self.has_met_duplicate.load(Relaxed);
        if let Some(report) = self.options.on_duplicate.filter(|_| has_met_duplicate) {
            report();
        }
        let permit = if has_met_duplicate { store.lock_waits.permit_or_pause().await } else { None };
        let mut session = store.database.check_out(&self.begin).await?;
        if replacing.is_none()
            && let Some(record) = store.read_if_likely_retry(&mut session, claim).await?
        {
            return Ok(Claimed::Lost(Found::Live(record)));
        }

        // Trying for a named lock costs nothing, so with one, a first try never waits.
        let waits_at_once = C::DIALECT.key_lock.is_none() && self.options.on_duplicate.is_none();
        let permit = permit.or_else(|| waits_at_once.then(|| store.lock_waits.permit())?);
        let may_wait = permit.is_some() || C::DIALECT.single_writer;
        let queued = self.queue_claim(&mut session, replacing, may_wait);
        let sent = session.flush().await;
        drop(permit);
        if !may_wait && sent.as_ref().is_err_and(|error| error.kind == DbErrorKind::Conflict) {
            self.has_met_duplicate.store(true, Relaxed);
        }
        match queued.answer(sent?) {
            Some(Claimed::Won(())) => return Ok(Claimed::Won(Transaction::new(session))),
            // Dropping the session rolls it back, and the caller does not wait for that.
            Some(Claimed::Lost(found)) => return Ok(Claimed::Lost(found)),
            None => {}
        }
        // A statement of its own, to see a duplicate that committed while the claim waited.
        let found = Found::from(session.queue(store.statements.read.of(claim, &[])).roll_back().await?);
        self.has_met_duplicate.fetch_or(matches!(found, Found::Nothing), Relaxed);
        Ok(Claimed::Lost(found))
    }

    /// Queues the BEGIN of the handler's transaction, and the claim.
    fn queue_claim(
        &self,
        session: &mut Session<C>,
        replacing: Option<Owner>,
        may_wait: bool,
    ) -> QueuedClaim<'_> {
        let mut begin = self.begin.clone();
        begin.claim = Some(KeyClaim { id: *self.claim.key().id(), may_wait });
        session.begin(begin);
        if let Some(lock) = C::DIALECT.key_lock.as_ref().filter(|_| may_wait) {
            // As a script it would go with BEGIN, which must be answered at once.
            session.queue(Command::select(lock.wait, &[]));
        }
        let queued = self.store.queue_claim(session, self.claim, replacing, "spent", may_wait);
        if self.options.undoable {
            session.queue(SAVEPOINT);
        }
        queued
    }

    /// Ends the reservation that `owner` left when the method was in reserve mode, so that a
    /// transactional handler can take the key over.
    ///
    /// It is a transaction of its own. Above READ COMMITTED, the handler's would take its snapshot
    /// before waiting for a step that is committing, and then would not see that step.
    async fn evict(&self, owner: Owner) -> DbResult<Claimed<(), Found>> {
        let (claim, statements) = (self.claim, &self.store.statements);
        let evict = statements.evict.of(claim, &[("replacing", Value::blob(owner.as_bytes()))]);
        let mut session = self.store.database.session(self.housekeeping.clone()).await?;
        let output = session.queue(evict).queue(statements.count_steps.of(claim, &[])).flush().await?;
        let spent =
            || Record::new(State::Spent, claim.fingerprint().clone(), owner, Duration::ZERO, claim.ttl());
        let found = match (output.count, output.number()) {
            (1, 0) => return session.commit().await.map(|_| Claimed::Won(())),
            // Part of the effect has committed in steps, and this handler would do all of it again.
            (1, _) => Found::Live(spent()),
            // The record has changed, and the next try will read it.
            _ => Found::Nothing,
        };
        session.roll_back_or_close().await;
        Ok(Claimed::Lost(found))
    }
}
