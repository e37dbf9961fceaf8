//! How a transaction begins: whose it is, and how long the database should let it last.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

/// The database's limits come this much after ours, so that they matter only if we cannot act.
const MARGIN: Duration = Duration::from_millis(100);

/// A transaction's isolation level. On SQLite, every transaction is serializable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what has committed before it.
    ReadCommitted,
    /// All statements read from one snapshot.
    RepeatableRead,
    /// As if transactions ran one at a time.
    Serializable,
}

#[derive(Clone, Debug)]
pub struct Begin {
    pub(crate) purpose: Purpose,
    pub(crate) tenant: Arc<str>,
    pub(crate) isolation: Option<Isolation>,
    /// How long it may queue behind other calls for a connection. With none, it skips that queue.
    pub(crate) queue_timeout: Option<Duration>,
    /// If no caller waits for it, what it is work for. It then keeps to the pool's budget for background work.
    pub(crate) background: Option<&'static str>,
    /// Present if the transaction is to claim a key, and hold it while a handler runs.
    pub(crate) claim: Option<KeyClaim>,
    /// Whether row-level security is to show it the outbox as it does the relay, whatever its purpose.
    #[cfg(feature = "outbox")]
    pub(crate) sees_outbox: bool,
    /// How long a statement may wait for a lock, if that is less than it may run.
    pub(crate) lock_limit: Option<Duration>,
    /// When the database is to stop any of its statements.
    pub(crate) timeout: Option<Instant>,
    pub(crate) idle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A transactional handler will run in it.
    Handler,
    Step,
    Read,
    Write,
    /// Renews or ends a lease. It must not wait behind new calls, or the lease could lapse.
    LeaseUpdate,
    Sweep,
    /// The outbox's relay or recovery's workers, which see every tenant's calls: only reading, or writing too.
    #[cfg(feature = "outbox")]
    Poll,
    #[cfg(feature = "outbox")]
    Relay,
    /// An operator, who sees all that the sweep and the relay do.
    #[cfg(feature = "outbox")]
    AdminRead,
    #[cfg(feature = "outbox")]
    AdminWrite,
    Migrate,
}

impl Purpose {
    /// Whether the transaction is lent to a user's code.
    pub fn is_for_user(self) -> bool {
        matches!(self, Self::Handler | Self::Step)
    }

    #[cfg(feature = "_diesel-sqlite")]
    pub fn only_reads(self) -> bool {
        #[cfg(feature = "outbox")]
        if matches!(self, Self::Poll | Self::AdminRead) {
            return true;
        }
        self == Self::Read
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyClaim {
    /// The id of the key's record.
    pub id: [u8; 32],
    /// If not, a claim that meets another call's fails at once, or after the shortest wait that the engine has.
    pub may_wait: bool,
}

impl Begin {
    /// A transaction of our own. Each of its statements must see the latest commit.
    pub(crate) fn own(purpose: Purpose, tenant: impl Into<Arc<str>>) -> Self {
        Self {
            purpose,
            tenant: tenant.into(),
            isolation: Some(Isolation::ReadCommitted),
            queue_timeout: None,
            background: None,
            claim: None,
            #[cfg(feature = "outbox")]
            sees_outbox: false,
            lock_limit: None,
            timeout: None,
            idle: Duration::from_secs(30),
        }
    }

    pub(crate) fn for_handler(tenant: Arc<str>, isolation: Option<Isolation>, timeout: Instant) -> Self {
        Self { isolation, timeout: Some(timeout), idle: Duration::MAX, ..Self::own(Purpose::Handler, tenant) }
    }

    /// A transaction of our own for the background work called `name`, which is no one tenant's.
    pub(crate) fn background(purpose: Purpose, name: &'static str) -> Self {
        Self { background: Some(name), ..Self::own(purpose, "") }
    }

    pub(crate) fn idle_at_most(self, limit: Duration) -> Self {
        Self { idle: self.idle.min(limit), ..self }
    }

    /// How long one statement may run.
    pub(super) fn statement_limit(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout - Instant::now() + MARGIN)
    }

    /// How long the transaction may go without a statement: how long a frozen process keeps its locks.
    pub(crate) fn idle_limit(&self) -> Duration {
        self.statement_limit().map_or(self.idle, |limit| limit.min(self.idle))
    }
}
