//! Running a step in the database, or finding the result that it has left there.

#[cfg(feature = "recovery")]
mod cancel;
mod order;
mod remote;
mod statements;
#[cfg(feature = "recovery")]
mod wait;
mod watch;

use std::cell::RefCell;
use std::sync::{Arc, atomic::Ordering::SeqCst};

use bytes::Bytes;

use self::order::Earlier;
pub(super) use self::order::StepOrder;
use self::statements::StepRow;
use super::Steps;
use super::names::{self, NameGuard};
use crate::base::{Commit, DbError, DbErrorKind, DbResult, Error, Result, SendFnOnce, lock, outcome_lost};
use crate::crash_points::crash_point;
#[cfg(feature = "crash-test")]
use crate::crash_points::{self, Event, Step};
use crate::db::query::Payload;
use crate::db::{Begin, Connection, Database, Purpose, Query, Transaction, row::FromRow};
use crate::format::Storable;
use crate::format::storable::{self, INTENT, TIMED_OUT, WAITING};
use crate::reserve::lease;
use crate::store::Claim;

/// Every attempt goes through all the steps that its call has had.
const MAX_STEPS: u32 = 10_000;

// Each is set with the address of its `Steps`, since a handler may call another in the same task.
tokio::task_local! {
    /// The name of the step or `remote` whose closure is running.
    static ENCLOSING: (usize, String);
    /// Within `in_any_order`: the new steps whose check is put off.
    static UNCHECKED: (usize, RefCell<Vec<String>>);
}

impl Steps {
    pub fn database(&self) -> Result<&Arc<Database>> {
        Ok(&self.records.as_ref().ok_or_else(|| Error::internal("the reservation has no database"))?.database)
    }

    pub async fn find<T: Storable>(&self, name: &str) -> Result<Option<T>> {
        names::check(name)?;
        let Some(result) =
            self.stored_result(name).await?.filter(|result| ![INTENT, WAITING, TIMED_OUT].contains(result))
        else {
            return Ok(None);
        };
        self.note_asked(name);
        storable::peek(&result).map(Some).map_err(|error| unreadable(name, &error))
    }

    pub async fn run<C: Connection, T: Storable>(
        &self,
        name: &str,
        work: impl for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    ) -> Result<T> {
        let (database, mut guard) = (self.database()?, self.take_name(name)?);
        if let Some(result) = self.ask_for(name).await? {
            return decode(name, &result, &mut guard);
        }
        self.begin_new(name).await?;
        let has_data = size_of::<T>() > 0;
        let mut tx = Transaction::begin_step(database, self.begin.clone(), has_data)
            .await
            .map_err(|error| self.failed(error))?;
        #[cfg(feature = "recovery")]
        {
            tx.step_of = self.compensations.call();
        }
        let worked = self.enclose(name, tx.lend(work)).await;
        let (result, value) = match worked.and_then(|value| self.encode(name, &value)) {
            Ok(encoded) => encoded,
            Err(error) => {
                tx.roll_back().await;
                return Err(match error.database_kind() {
                    Some(kind @ (DbErrorKind::Unavailable | DbErrorKind::Stale)) => {
                        self.failed(DbError::new(kind, error))
                    }
                    _ => error,
                });
            }
        };
        // With no key, a second try could not find out whether this COMMIT took effect.
        guard.keep = self.claim.is_none();
        let commit = self.commit(database, tx, name, Payload { bytes: result.clone(), has_data });
        if let Err(error) = self.record(name, result, commit).await {
            guard.keep &= error.commit == Commit::Unknown;
            return Err(self.failed(error));
        }
        guard.keep = true;
        #[cfg(feature = "longrunning")]
        self.stop_if_cancelled_at_report().await;
        Ok(value)
    }

    pub async fn in_any_order<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let noting = async { Ok::<_, Error>((work.await?, UNCHECKED.with(|(_, names)| names.take()))) };
        let (value, unchecked) = UNCHECKED.scope((self.address(), RefCell::default()), noting).await?;
        for name in unchecked {
            self.check_order(&name).await;
        }
        Ok(value)
    }

    /// A step within another would commit apart from it, and no later attempt would ask for its result.
    fn take_name<'a>(&'a self, name: &'a str) -> Result<NameGuard<'a>> {
        match ENCLOSING.try_with(Clone::clone) {
            Ok((steps, outer)) if steps == self.address() => Err(Error::internal(format!(
                "{name:?} is inside {outer:?}, and a step or a remote cannot hold a step, a remote or a wait: make one after the other"
            ))),
            _ => {
                #[cfg(feature = "recovery")]
                self.waits.check_that_none_is_beside(name)?;
                self.names.take(name)
            }
        }
    }

    fn enclose<F: Future>(&self, name: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
        ENCLOSING.scope((self.address(), name.to_owned()), work)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// What is stored under `name`. From now on that holds up no new step, even if this read fails.
    async fn ask_for(&self, name: &str) -> Result<Option<Bytes>> {
        if self.has_earlier {
            self.order.ask(name);
        }
        Ok(self.stored_result(name).await?.inspect(|_| self.note_asked(name)))
    }

    fn note_asked(&self, name: &str) {
        self.order.ask(name);
        #[cfg(feature = "crash-test")]
        crash_points::note(|| Event::StepFound(Step { claim: self.claim.as_deref(), name }));
    }

    /// It reads in a transaction of its own. In a serializable step, the read would lock the part of
    /// the index where other keys write their steps, and those steps would conflict with this one.
    async fn stored_result(&self, name: &str) -> Result<Option<Bytes>> {
        let known = lock(&self.results).get(name).cloned();
        let Some(claim) =
            self.claim.as_deref().filter(|_| known.as_ref().is_none_or(|known| *known == INTENT))
        else {
            return Ok(known);
        };
        let database = self.database()?;
        let (sql, clear) = (&database.sql, |stored| statements::clear_result(database, claim, name, stored));
        if self.has_earlier {
            self.order.load(|| self.read(claim, statements::list(sql, claim))).await?;
        }
        if self.unconfirmed.load(SeqCst) == 0 {
            match self.order.earlier_result(name) {
                Earlier::NotStored => return Ok(known),
                Earlier::Small(result) => return Ok(Some(clear(result))),
                Earlier::Large => {}
            }
        }
        Ok(self.read(claim, statements::find(sql, claim, name)).await?.pop().map(clear))
    }

    async fn read<R: FromRow>(&self, claim: &Claim, query: Query<R>) -> Result<Vec<R>> {
        let begin =
            Begin { background: self.begin.background, ..Begin::own(Purpose::Read, claim.key().tenant()) };
        self.database()?.fetch(begin, query).await.map_err(|error| self.failed(error.ignoring_commit()))
    }

    /// Comes before any effect of a step that has nothing stored.
    async fn begin_new(&self, name: &str) -> Result<()> {
        self.check_order(name).await;
        if self.last_order.load(SeqCst) >= MAX_STEPS {
            let fix = "a call may have 10,000 steps, remotes and waits: do more in each, or send the rest of the work as another call";
            return Err(Error::database(DbErrorKind::Data, fix));
        }
        self.order.begin(name);
        Ok(())
    }

    async fn check_order(&self, name: &str) {
        let put_off = |(steps, names): &(usize, RefCell<Vec<String>>)| {
            (*steps == self.address()).then(|| names.borrow_mut().push(name.to_owned()))
        };
        if self.has_earlier && UNCHECKED.try_with(put_off).ok().flatten().is_none() {
            self.order.wait_for_turn(name).await;
        }
    }

    /// Gives the bytes to store, and the value as later attempts will read it.
    fn encode<T: Storable>(&self, name: &str, value: &T) -> Result<(Bytes, T)> {
        let (result, value) = storable::encode(value)?;
        if self.claim.is_some() && result.len() > self.database()?.max_payload_bytes() {
            let error = format!("the result of the step {name:?} is too large for the database to store");
            return Err(Error::database(DbErrorKind::Data, error));
        }
        Ok((result, value))
    }

    /// Waits for the COMMIT that stores `result`. One whose fate we never hear, even because this is dropped, stays unconfirmed.
    async fn record(
        &self,
        name: &str,
        result: Bytes,
        commit: impl Future<Output = DbResult<()>>,
    ) -> DbResult<()> {
        self.unconfirmed.fetch_add(1, SeqCst);
        let committed = commit.await;
        match &committed {
            Ok(()) => _ = lock(&self.results).insert(name.to_owned(), result),
            Err(error) if error.commit == Commit::Unknown => return committed,
            Err(_) => {}
        }
        self.unconfirmed.fetch_sub(1, SeqCst);
        committed
    }

    /// It fails with `NoRow` if the reservation is no longer ours. In a dry run it rolls back.
    async fn commit(
        &self,
        database: &Database,
        tx: Transaction,
        name: &str,
        result: Payload,
    ) -> DbResult<()> {
        if self.validate_only {
            tx.roll_back().await;
            return Ok(());
        }
        let committing = async {
            let Some(claim) = &self.claim else { return tx.commit().await };
            let (row, insert) = self.insert(database, claim, name, &result);
            tx.commit_with(statements::guard(&database.sql, claim), insert, claim.key().tenant()).await?;
            self.order.recorded(&row);
            Ok(())
        };
        crash_point!(CommitStep(Step { claim: self.claim.as_deref(), name }), committing).await
    }

    fn insert(&self, database: &Database, claim: &Claim, name: &str, result: &Payload) -> (StepRow, Query) {
        let row = self.order.row(name, self.attempt());
        let order = self.last_order.fetch_add(1, SeqCst).saturating_add(1);
        let insert = statements::insert(database, claim, &row, order, result);
        (row, insert)
    }

    fn failed(&self, error: DbError) -> Error {
        match error.kind {
            DbErrorKind::NoRow => Error::refused(lease::lost(self.operation)),
            _ => Error::of_transaction(error, self.operation),
        }
    }
}

/// Gives the handler a stored result, after which the step's name is spent for this attempt.
fn decode<T: Storable>(name: &str, result: &Bytes, guard: &mut NameGuard<'_>) -> Result<T> {
    let value = storable::decode(result).map_err(|error| unreadable(name, &error))?;
    guard.keep = true;
    Ok(value)
}

fn unreadable(name: &str, error: &storable::Unreadable) -> Error {
    if *error == storable::Unreadable::KeyMissing {
        return Error::refused(crate::base::key_missing());
    }
    tracing::error!(step = name, "a step's stored result cannot be read: {error}");
    Error::refused(outcome_lost())
}
