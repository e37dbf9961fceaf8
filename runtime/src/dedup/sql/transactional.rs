//! Claiming a key inside the handler's own transaction, and storing its outcome there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;

use super::statements::{self, NewRecord};
use super::{Found, Records};
use crate::base::{DbErrorKind, DbResult};
use crate::db::{Begin, Engine, KeyClaim, Query, SAVEPOINT, Session, Transaction};
use crate::dedup::Attempt;
use crate::format::RecordState;
use crate::store::{Claim, Claimed, Owner, Record, State};

/// On MySQL, waits a while for the lock that is named after the key, if BEGIN has not got it.
const WAIT_FOR_KEY: &str =
    "SET @onceward_has_key = IF(@onceward_has_key, 1, GET_LOCK(@onceward_key, 10) <=> 1)";

impl Records {
    /// Begins a transaction and claims a key in it, or finds a record in the way.
    ///
    /// `on_duplicate` is called if the key is found in another call's open transaction. To find that out, the first try does
    /// not wait in the database.
    pub async fn begin_and_claim(
        &self,
        attempt: &Attempt,
        claim: &Claim,
        replacing: Option<Owner>,
        begin: &Begin,
        on_duplicate: Option<&(dyn Fn() + Sync)>,
    ) -> DbResult<Claimed<Transaction>> {
        let between = attempt.begin_own(2).idle_at_most(begin.idle_limit());
        let is_evicted = match replacing {
            Some(owner) => match self.evict(claim, owner, &between).await? {
                Claimed::Won(is_evicted) => is_evicted,
                Claimed::Lost(spent) => return Ok(Claimed::Lost(spent)),
            },
            None => false,
        };
        let is_undoable = attempt.operation.options.record_errors;
        let tries = Tries {
            records: self,
            claim,
            begin,
            on_duplicate,
            is_evicted,
            is_undoable,
            has_met_duplicate: false.into(),
        };
        let decided = self.claim_until_decided(claim, &between, || tries.try_claim()).await;
        decided.map_err(|error| error.after_earlier_run(tries.has_met_duplicate.load(Relaxed)))
    }

    /// Stores the outcome in the claim, in one batch with the COMMIT, which fails if the claim is gone.
    pub fn complete_at_commit(&self, tx: &mut Transaction, claim: &Claim, outcome: &Bytes) {
        let completion = match self.database.sql.engine {
            Engine::Postgres => statements::complete_or_fail(&self.database, claim, outcome),
            Engine::Mysql | Engine::Sqlite => {
                statements::complete(&self.database, claim, RecordState::Spent, outcome)
            }
        };
        tx.queue_completion(completion, claim.key().tenant());
    }

    /// Takes the record from `owner`, which left it vacant when the method was in reserve mode. Wins with `false` if the record
    /// has changed meanwhile.
    ///
    /// It is a transaction of its own. Above READ COMMITTED, the handler's would take its snapshot
    /// before waiting for a step that is committing, and then would not see that step.
    async fn evict(&self, claim: &Claim, owner: Owner, begin: &Begin) -> DbResult<Claimed<bool>> {
        let (id, cipher) = (claim.key().id(), &self.database.options.cipher);
        let lock = || statements::lock(&self.database.sql, id, claim.key().tenant());
        let mut session = self.database.session(begin.clone()).await?;
        let locked =
            session.queue(lock()).fetch(lock()).await?.pop().filter(|(row, now, ..)| !row.has_expired(*now));
        let found = locked.map(|(row, now, last_step, _)| (row.into_record(now, cipher, id), last_step));
        let is_unchanged = |it: &Record| it.owner == owner && it.state.is_vacant() && !it.is_recovering;
        match found.filter(|(record, _)| is_unchanged(record)) {
            None => Ok(Claimed::Won(false)),
            // Part of the effect has committed in steps, and this handler would do all of it again.
            Some((record, Some(_))) => Ok(Claimed::Lost(Record { state: State::Spent, ..record })),
            Some((_, None)) => {
                session.queue(statements::set_owner(&self.database.sql, claim)).flush().await?;
                session.commit().await.map(|_| Claimed::Won(true))
            }
        }
    }
}

/// One call's tries at claiming its key.
struct Tries<'a> {
    records: &'a Records,
    claim: &'a Claim,
    /// Begins the handler's transaction.
    begin: &'a Begin,
    on_duplicate: Option<&'a (dyn Fn() + Sync)>,
    /// Whether the key has a record that we have taken from reserve mode. The claim replaces that, unless it rolls back.
    is_evicted: bool,
    /// Whether the handler's work may later be undone apart from the claim.
    is_undoable: bool,
    /// Whether a try has found the key in another call's open transaction.
    has_met_duplicate: AtomicBool,
}

impl Tries<'_> {
    async fn try_claim(&self) -> DbResult<Claimed<Transaction, Found>> {
        let database = &self.records.database;
        let (budget, engine) = (&database.checkout.budget, database.sql.engine);
        let has_met_duplicate = self.has_met_duplicate.load(Relaxed);
        if let Some(report) = self.on_duplicate.filter(|_| has_met_duplicate) {
            report();
        }
        let permit = if has_met_duplicate { budget.lock_wait_or_pause().await } else { None };
        let mut session = database.check_out(self.begin).await?;

        // Trying for a named lock costs nothing, so on MySQL a first try never waits.
        let waits_at_once = engine != Engine::Mysql && self.on_duplicate.is_none();
        let permit = permit.or_else(|| waits_at_once.then(|| budget.lock_wait())?);
        let may_wait = permit.is_some() || engine == Engine::Sqlite;
        let sent = self.queue_claim(&mut session, may_wait).flush().await;
        drop(permit);
        if !may_wait && sent.as_ref().is_err_and(|error| error.kind == DbErrorKind::Conflict) {
            self.has_met_duplicate.store(true, Relaxed);
        }
        if sent?.count == 1 {
            return Ok(Claimed::Won(Transaction::new(session)));
        }
        let found = self.records.read_winner(&mut session, self.claim).await?;
        self.has_met_duplicate.fetch_or(matches!(found, Found::Nothing), Relaxed);
        Ok(Claimed::Lost(found))
    }

    /// Queues the BEGIN of the handler's transaction, and the claim. That is inserted as spent, so that should it ever commit
    /// without its outcome, the handler still cannot run twice.
    fn queue_claim<'s>(&self, session: &'s mut Session, may_wait: bool) -> &'s mut Session {
        let database = &self.records.database;
        session.begin(Begin {
            claim: Some(KeyClaim { id: *self.claim.key().id(), may_wait }),
            ..self.begin.clone()
        });
        if may_wait && database.sql.engine == Engine::Mysql {
            // As a script it would go with BEGIN, which must be answered at once.
            session.queue(Query::<()>::plain(WAIT_FOR_KEY));
        }
        if self.is_evicted {
            session.queue(statements::delete_own(&database.sql, self.claim));
        }
        #[cfg(feature = "citus")]
        if let Some(citus) = database.sql.citus.as_ref().filter(|_| !may_wait) {
            // Citus takes no `set_config` in a RETURNING, so the handler gets its wait for locks back in a message.
            let limit = database.capabilities.lock_limit.unwrap_or_default().as_millis();
            return session
                .queue(statements::insert(
                    database,
                    self.claim,
                    &NewRecord::new(RecordState::Spent, self.claim),
                ))
                .queue(citus.on_workers_too(&format!(";SET LOCAL lock_timeout={limit}")))
                .queue_all(self.is_undoable.then_some(SAVEPOINT));
        }
        let record = NewRecord { waits_briefly: !may_wait, ..NewRecord::new(RecordState::Spent, self.claim) };
        session
            .queue(statements::insert(database, self.claim, &record))
            .queue_all(self.is_undoable.then_some(SAVEPOINT))
    }
}
