//! The application's database, and the transactions that we begin in it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Begin, Connection, DbError, Transaction,
    begin::Purpose,
    checkout::Checkout,
    engine::{Capabilities, Command, Reply, within},
    health::Health,
    lock_waits::LockWaits,
    query::{Statement, Value},
    recent::Recent,
    session::Session,
    statements::Statements,
    transaction::MARK,
};
use crate::store::Claim;

/// How long a transaction of our own may take, with its wait for a connection, if no call's deadline ends it.
const OWN_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Database<C> {
    pub(super) checkout: Checkout<C>,
    pub(super) health: Arc<Health<C>>,
    pub(super) lock_waits: LockWaits,
    pub(super) statements: Arc<Statements>,
    pub(super) survey: Capabilities,
    /// Puts `$tenant` where row-level security looks for it.
    pub(super) set_tenant: Option<Arc<Statement>>,
    /// Present if a record can be read with no transaction.
    pub(super) recent: Option<Recent>,
    /// Whether a call's outcome is given to a retry only once it has been replicated.
    pub(super) synchronous_replays: bool,
    /// Why a sweep would miss records, if it would.
    pub(crate) sweep_obstacle: Option<String>,
    /// Whether row-level security may hide a record's steps, with no `set_tenant` to get past it.
    pub(super) hides_steps: bool,
}

impl<C: Connection> Database<C> {
    /// A connection, and the commands that begin a transaction on it, for the caller to add to.
    pub(super) async fn session(&self, begin: Begin) -> Result<(Session<C>, Vec<Command>), DbError> {
        Ok((self.check_out(&begin).await?, self.opening(begin)))
    }

    pub(super) async fn check_out(&self, begin: &Begin) -> Result<Session<C>, DbError> {
        let (borrowed, turn) = self.checkout.get(begin).await?;
        Session::new(borrowed, turn, self.survey.clone(), self.health.clone())
    }

    /// The commands that begin a transaction.
    pub(super) fn opening(&self, begin: Begin) -> Vec<Command> {
        let tell_tenant = self.tell_tenant(&begin.tenant);
        [Command::Begin(begin)].into_iter().chain(tell_tenant).collect()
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
    ) -> Result<Reply, DbError> {
        let (mut session, mut all) = self.session(begin).await?;
        all.extend(commands);
        all.push(Command::Commit);
        session.exchange(all).await
    }

    /// Gives up on `work` after [`OWN_LIMIT`]. SQLite cannot go silent, so its work is left to end.
    pub(super) async fn limited<T>(work: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        within(C::DIALECT.is_remote.then_some(OWN_LIMIT), work).await?
    }

    /// Begins a transaction that claims no key.
    pub(crate) async fn begin(&self, begin: Begin) -> Result<Transaction<C>, DbError> {
        let (mut session, mut commands) = self.session(begin).await?;
        commands.push(MARK);
        session.exchange(commands).await?;
        Ok(Transaction::new(session, self.statements.clone()))
    }

    /// The stored result of a step.
    ///
    /// It is read in a transaction of its own. In a serializable step, the read would lock the part of
    /// the index where other keys write their steps, and those steps would conflict with this one.
    pub(crate) async fn find_step(&self, claim: &Claim, name: &str) -> Result<Option<Bytes>, DbError> {
        let find = Command::Query(self.statements.find_step.of(claim, &[("name", Value::text(name))]));
        let found = self.run(Begin::own(Purpose::Read, claim.key().tenant()), [find]).await;
        let row = found.map_err(DbError::of_read)?.row;
        Ok(row.map(
            |mut row| if let Some(Some(Value::Blob(result))) = row.pop() { result } else { Bytes::new() },
        ))
    }
}
