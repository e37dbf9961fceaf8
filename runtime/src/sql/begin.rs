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
    pub(super) purpose: Purpose,
    pub(super) tenant: Arc<str>,
    pub(super) isolation: Option<Isolation>,
    /// How long it may queue behind other calls for a connection. With none, it skips that queue.
    pub(super) queue_timeout: Option<Duration>,
    /// Present if the transaction is to claim a key, and hold it while a handler runs.
    pub(super) claim: Option<KeyClaim>,
    /// Whether row-level security is to show it the outbox as it does the relay, whatever its purpose.
    pub(super) sees_outbox: bool,
    /// How long a statement may wait for a lock, if that is less than it may run.
    pub(super) lock_limit: Option<Duration>,
    timeout: Option<Instant>,
    idle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A handler or a step will run in it.
    Handler,
    Read,
    Write,
    /// Renews or ends a lease. It must not wait behind new calls, or the lease could lapse.
    LeaseUpdate,
    Sweep,
    /// The outbox's relay or recovery's workers, which see every tenant's calls: only reading, or writing too.
    Poll,
    Relay,
    /// An operator, who sees all that the sweep and the relay do.
    AdminRead,
    AdminWrite,
    Migrate,
}

impl Purpose {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::Poll | Self::AdminRead)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KeyClaim {
    /// The id of the key's record.
    pub id: [u8; 32],
    /// If not, a claim that meets another call's fails at once, or after the shortest wait that the engine has.
    pub may_wait: bool,
}

impl Begin {
    pub(crate) fn for_handler(tenant: Arc<str>, isolation: Option<Isolation>, timeout: Instant) -> Self {
        let (purpose, timeout) = (Purpose::Handler, Some(timeout));
        Self {
            purpose,
            tenant,
            isolation,
            queue_timeout: None,
            claim: None,
            sees_outbox: false,
            lock_limit: None,
            timeout,
            idle: Duration::MAX,
        }
    }

    /// A transaction of our own. Each of its statements must see the latest commit.
    pub(super) fn own(purpose: Purpose, tenant: &str) -> Self {
        let (isolation, idle) = (Some(Isolation::ReadCommitted), Duration::from_secs(30));
        Self {
            purpose,
            tenant: tenant.into(),
            isolation,
            queue_timeout: None,
            claim: None,
            sees_outbox: false,
            lock_limit: None,
            timeout: None,
            idle,
        }
    }

    pub(crate) fn idle_at_most(self, limit: Duration) -> Self {
        Self { idle: self.idle.min(limit), ..self }
    }

    /// Has the database stop any of its statements that runs for longer than `limit`.
    #[cfg(feature = "outbox")]
    pub(super) fn statements_at_most(self, limit: Duration) -> Self {
        Self { timeout: Some(Instant::now() + limit), ..self }
    }

    pub(crate) fn with_queue_timeout(self, queue_timeout: Duration) -> Self {
        Self { queue_timeout: Some(queue_timeout), ..self }
    }

    /// How long one statement may run.
    pub(super) fn statement_limit(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout - Instant::now() + MARGIN)
    }

    /// How long the transaction may go without a statement: how long a frozen process keeps its locks.
    pub(super) fn idle_limit(&self) -> Duration {
        self.statement_limit().map_or(self.idle, |limit| limit.min(self.idle))
    }

    /// How long the server may be blocked writing to a process that has stopped reading. No other limit applies meanwhile.
    /// It leaves TCP the time to send a lost packet again.
    pub(super) fn write_limit(&self) -> Duration {
        self.idle_limit().max(Duration::from_secs(1))
    }

    pub(super) fn isolation_level(&self) -> Option<&'static str> {
        self.isolation.map(|isolation| match isolation {
            Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
            Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        })
    }
}
