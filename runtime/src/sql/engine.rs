//! What an engine supplies. Nothing here names diesel, so the protocol builds without it.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{
    Begin,
    pool::Source,
    query::{Query, Row, Value},
};
use crate::base::{BoxError, DbErrorKind};

pub trait Engine: Sized + Send + 'static {
    const DIALECT: &'static Dialect;

    /// Looks at the database once, as the runtime is built.
    fn survey(&mut self) -> impl Future<Output = Result<Capabilities, DbError>> + Send {
        async { Ok(Capabilities::default()) }
    }

    /// Runs `commands` in order, in as few round trips as it can. After one that fails, none of the
    /// others has any effect but to end the transaction.
    fn exchange(
        &mut self,
        commands: Vec<Command>,
        survey: &Capabilities,
        interrupt: &Interrupt,
    ) -> impl Future<Output = Result<Reply, DbError>> + Send;

    /// Deals with a statement that nobody waits for any more, and tells whether the connection can
    /// still be rolled back and used. Without `cancel`, the statement is left to run.
    fn interrupt(&mut self, cancel: Option<Cancel<'_, Self>>) -> impl Future<Output = bool> + Send;

    /// How diesel's transaction manager sees the connection.
    fn depth(&mut self) -> Depth;

    /// Keeps the manager in step with what we send, so that a handler's own transaction nests, and
    /// the pool knows a connection that is not fit to lend.
    fn set_depth(&mut self, depth: Depth);
}

/// What an engine may need to cancel a statement.
#[cfg_attr(not(any(feature = "mysql", feature = "mariadb")), allow(dead_code))]
pub struct Cancel<'a, C> {
    /// Where to get a second connection.
    pub(super) pool: &'a dyn Source<C>,
    /// What the statement's transaction was begun with.
    pub(super) interrupt: &'a Interrupt,
}

/// The words in which engines differ. [`statements`](super::statements) has the sentences.
pub struct Dialect {
    pub(super) migrations: &'static [&'static str],
    /// Whether the whole database takes one write transaction at a time.
    pub(super) single_writer: bool,
    /// Whether there is a network between us and the database, so that a connection can go silent.
    pub(super) is_remote: bool,
    /// Present if rivals for a key meet at a named lock, which BEGIN tries for, and not at its row.
    pub(super) key_lock: Option<KeyLock>,
    /// The time of this statement in Unix milliseconds.
    pub(super) now: &'static str,
    /// What goes around an INSERT's table and values for it to skip a key that is taken.
    pub(super) insert_or_skip: (&'static str, &'static str),
    /// `$id`, once every step that holds [`step_lock`](Self::step_lock) on that record has ended.
    pub(super) id_after_steps: &'static str,
    pub(super) step_lock: &'static str,
    /// What ends a SELECT for it to lock its rows: waiting for other locks, and skipping locked rows.
    pub(super) row_locks: (&'static str, &'static str),
    /// In place of the usual completion of a transactional claim.
    pub(super) complete_claim: Option<&'static str>,
    /// Deletes the records that `{due}` selects and locks, and none that a call has reclaimed since.
    pub(super) sweep: &'static str,
    /// Counts the tables called `$name`.
    pub(super) count_tables: &'static str,
    /// Is 1 if row-level security applies to us on the table `$name`.
    pub(super) row_security: Option<&'static str>,
    /// Counts our user's commits that have waited for a standby for a second or more.
    pub(super) count_waiting_commits: Option<&'static str>,
}

pub(super) struct KeyLock {
    /// A condition that is false if this transaction tried for its key's lock and did not get it.
    pub(super) is_held: &'static str,
    /// Waits for that lock for a while.
    pub(super) wait: &'static str,
}

/// What an engine found out at start-up.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a finding of its own")]
pub struct Capabilities {
    /// Whether statements stay prepared on their connection.
    pub(super) caches_statements: bool,
    /// Whether a query sent outside any transaction sees only what has committed, and leaves nothing open.
    pub(super) reads_alone: bool,
    /// Whether a cancel request is unsafe, because a pooler may be there. The driver hangs up as soon
    /// as it has sent one, and that can crash `PgBouncer` 1.18 for all its clients.
    pub(super) cancel_is_unsafe: bool,
    /// Whether MySQL's `GET_LOCK` is unavailable. No statement can then be cancelled safely.
    pub(super) lacks_named_locks: bool,
    /// Whether the server can look for a vanished client in the middle of a statement.
    pub(super) checks_client: bool,
    /// The limits that the connection has already. Ours never loosen them.
    pub(super) statement_limit: Option<Duration>,
    pub(super) idle_limit: Option<Duration>,
    pub(super) lock_limit: Option<Duration>,
    /// Whether a commit waits for a standby.
    pub(super) replicates_synchronously: bool,
    /// Goes before a statement that locks a record, if it would otherwise fail because the record has
    /// changed since its transaction's snapshot.
    pub(super) ignore_snapshot: &'static str,
    /// The most bytes that a statement or a row may have, where the server sets that.
    pub(super) packet_limit: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum Command {
    Begin(Begin),
    /// One statement; or several, if it is alone in its exchange.
    Script(Cow<'static, str>),
    Query(Query),
    /// A write that fails unless it finds its row.
    MustMatch(Query),
    /// Follows a claim that was not allowed to wait, on an engine with no [`KeyLock`].
    RestoreLockTimeout,
    Commit,
    Rollback,
}

/// What an exchange brought back.
#[derive(Debug, Default)]
pub struct Reply {
    /// The rows that its last write matched.
    pub(super) count: usize,
    /// The first row of its last read.
    pub(super) row: Option<Row>,
}

/// What one command brought back.
pub(super) enum Output {
    Nothing,
    Count(usize),
    Row(Option<Row>),
}

impl Reply {
    pub(super) fn add(&mut self, command: &Command, output: Output) -> Result<(), DbError> {
        match (command, output) {
            (Command::MustMatch(_), Output::Count(0)) => {
                return Err(DbError::new(
                    DbErrorKind::Broken,
                    "the claim is gone: its transaction was rolled back",
                ));
            }
            (_, Output::Count(count)) => self.count = count,
            (_, Output::Row(row)) => self.row = row,
            (_, Output::Nothing) => {}
        }
        Ok(())
    }

    /// The number in the row's first column, or zero.
    pub(super) fn number(&self) -> i64 {
        match self.row.as_deref() {
            Some([Some(Value::Int(number)), ..]) => *number,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Idle,
    /// In one transaction, and no savepoint of diesel's.
    Open,
    /// Deeper, or in an error that the manager cannot get out of.
    Unfit,
}

/// Raised when a future that may be running a statement is dropped.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<InterruptState>);

#[derive(Debug, Default)]
struct InterruptState {
    is_raised: AtomicBool,
    #[cfg(any(feature = "mysql", feature = "mariadb"))]
    id: std::sync::OnceLock<uuid::Uuid>,
}

impl Interrupt {
    pub(super) fn is_raised(&self) -> bool {
        self.0.is_raised.load(SeqCst)
    }

    /// Tells this session from every other, on any server.
    #[cfg(any(feature = "mysql", feature = "mariadb"))]
    pub(super) fn id(&self) -> uuid::Uuid {
        *self.0.id.get_or_init(uuid::Uuid::new_v4)
    }

    /// Runs `work`, and is raised just before `work` is dropped unfinished. SQLite's futures wait
    /// for their statement as they are dropped, so it must hear first.
    pub(crate) async fn during<T>(self, work: impl Future<Output = T>) -> T {
        struct Armed(Option<Interrupt>);

        impl Drop for Armed {
            fn drop(&mut self) {
                self.0.iter().for_each(|interrupt| interrupt.0.is_raised.store(true, SeqCst));
            }
        }

        let work = std::pin::pin!(work);
        let mut armed = Armed(Some(self));
        let output = work.await;
        armed.0 = None;
        output
    }
}

/// How long the database may take over a statement that cannot wait for anything, such as BEGIN. After
/// that, the connection is taken to be dead.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// Fails if `work` takes longer than `limit`. It is then dropped, which a statement on SQLite must not be.
pub(super) async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Result<T, DbError> {
    let Some(limit) = limit else { return Ok(work.await) };
    let silent =
        |_| DbError::new(DbErrorKind::Unavailable, format!("the database did not answer in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(silent)
}

#[derive(Debug, thiserror::Error)]
#[error("{source}")]
pub struct DbError {
    pub(crate) fault: DbErrorKind,
    pub(crate) commit: Commit,
    /// Whether another attempt with the key had been seen to have run, or to be running.
    pub(crate) follows_earlier_run: bool,
    source: BoxError,
}

/// What became of the COMMIT of an exchange that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Commit {
    /// None was sent, or a command before it had failed the transaction.
    NotReached,
    /// The database answered it with an error, and rolled back.
    Rejected,
    /// It was sent, and may have taken effect.
    Unknown,
}

impl DbError {
    pub(super) fn new(fault: DbErrorKind, source: impl Into<BoxError>) -> Self {
        Self { fault, commit: Commit::NotReached, follows_earlier_run: false, source: source.into() }
    }

    /// Notes the command that failed.
    pub(super) fn at(self, command: &Command) -> Self {
        let commit = match (command, self.fault) {
            (Command::Commit, DbErrorKind::Unavailable | DbErrorKind::Other) => Commit::Unknown,
            (Command::Commit, DbErrorKind::Conflict | DbErrorKind::Data) => Commit::Rejected,
            _ => Commit::NotReached,
        };
        Self { commit, ..self }
    }

    /// Notes the last command that was sent, without waiting for the answer that failed.
    pub(super) fn ahead_of(self, last: &Command) -> Self {
        match (last, self.commit, self.fault) {
            (Command::Commit, Commit::NotReached, DbErrorKind::Unavailable | DbErrorKind::Other) => {
                Self { commit: Commit::Unknown, ..self }
            }
            _ => self,
        }
    }

    pub(super) fn after_earlier_run(self, known: bool) -> Self {
        Self { follows_earlier_run: self.follows_earlier_run || known, ..self }
    }

    /// For a transaction that wrote nothing, whose COMMIT makes no difference.
    pub(super) fn of_read(self) -> Self {
        Self { commit: Commit::NotReached, ..self }
    }

    pub(crate) fn may_have_committed(&self) -> bool {
        self.commit == Commit::Unknown
    }
}
