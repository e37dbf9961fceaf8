//! The probe: a real onceward server whose handlers do what each request's [script](crate::script)
//! says. [`Probe`] configures one, and starts it in this process or in a child.

mod child;
mod handlers;
mod interpreter;
mod node;
mod once;
mod outbox;
mod pool;
mod resilience;
pub mod shared_limits;
mod waits;

use std::{net::SocketAddr, path::Path, time::Duration};

use onceward::{BuildError, NoDatabase, RuntimeBuilder};
use onceward_test_protos::probe::Settings;

pub use self::{
    child::{Child, serve_as_child},
    node::{AnyRuntime, Node, listen},
    once::OnceOptions,
    outbox::{AnyOutbox, Publish},
    pool::{AnyPool, PoolKind, Pooled},
};
use crate::{Database, Engine, SyncPoints, keyring};

type Builder = RuntimeBuilder<NoDatabase>;

/// How to set a probe server up.
///
/// By default it migrates, has a deadpool of 4, and takes the tenant from `x-tenant` metadata. With `ONCEWARD_ENCRYPTED` set, it encrypts.
pub struct Probe {
    settings: Settings,
    points: Option<SyncPoints>,
    tunings: Vec<Box<dyn FnOnce(Builder) -> Builder + Send>>,
}

impl Probe {
    /// Serves the `Local` and `Remote` services on `database`, and on SQLite those of
    /// `resilience.proto` too.
    pub fn on(database: &Database) -> Self {
        let mut probe = Self::without_database().url(database.url());
        probe.settings.behind_pooler = database.engine() == Engine::PgBouncer;
        probe
    }

    /// Serves the `Remote` service alone.
    pub fn without_database() -> Self {
        let keyring = std::env::var_os("ONCEWARD_ENCRYPTED").map(|_| keyring("a", "a"));
        Self {
            settings: Settings { pool_size: 4, keyring, ..Settings::default() },
            points: None,
            tunings: Vec::new(),
        }
    }

    /// Reaches the database another way, such as through a proxy.
    pub fn url(self, url: String) -> Self {
        self.set(|settings| settings.database_url = url)
    }

    /// Keeps the `Remote` service's reservations in Redis.
    pub fn redis(self, url: &str) -> Self {
        self.set(|settings| settings.redis_url = Some(url.to_owned()))
    }

    /// Has handlers report to `points`. Without it, they report nothing and every gate is open.
    pub fn sync_points(mut self, points: &SyncPoints) -> Self {
        self.points = Some(points.clone());
        self
    }

    /// Which pool to use.
    pub fn pool(self, kind: PoolKind) -> Self {
        self.set(|settings| {
            [settings.bb8, settings.r2d2, settings.sqlx] =
                [PoolKind::Bb8, PoolKind::R2d2, PoolKind::Sqlx].map(|it| it == kind);
        })
    }

    /// How many connections the pool may hold.
    pub fn pool_size(self, size: u32) -> Self {
        self.set(|settings| settings.pool_size = size)
    }

    /// How long any pool but deadpool tries for a connection. It takes that long to report a database that is down.
    pub fn checkout_timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.bb8_timeout_millis = Some(millis(timeout)))
    }

    /// Has sqlx's pool run `sql` on each new connection.
    pub fn on_connect(self, sql: &str) -> Self {
        self.set(|settings| settings.on_connect = Some(sql.to_owned()))
    }

    /// Has the pool lend a connection without trying it first.
    pub fn no_ping(self) -> Self {
        self.set(|settings| settings.no_ping = true)
    }

    /// Reaches PostgreSQL over TLS, and trusts the certificate in the PEM file `root`.
    pub fn tls(self, root: &Path) -> Self {
        self.set(|settings| settings.tls_root = Some(root.display().to_string()))
    }

    /// The runtime's `.synchronous_replays()`.
    pub fn synchronous_replays(self) -> Self {
        self.set(|settings| settings.synchronous_replays = true)
    }

    /// The runtime's `.asynchronous_replays()`.
    pub fn asynchronous_replays(self) -> Self {
        self.set(|settings| settings.asynchronous_replays = true)
    }

    /// The runtime's `.max_in_flight(..)`.
    pub fn max_in_flight(self, calls: usize) -> Self {
        self.set(|settings| settings.max_in_flight = Some(calls as u64))
    }

    /// The runtime's `.max_in_flight_bytes(..)`.
    pub fn max_in_flight_bytes(self, bytes: usize) -> Self {
        self.set(|settings| settings.max_in_flight_bytes = Some(bytes as u64))
    }

    /// The runtime's `.encrypt(..)`, with this [`keyring`].
    pub fn encrypt(self, keys: &str, write: &str) -> Self {
        self.set(|settings| settings.keyring = Some(keyring(keys, write)))
    }

    /// Leaves out `.encrypt(..)`, whatever the environment says.
    pub fn without_keyring(self) -> Self {
        self.set(|settings| settings.keyring = None)
    }

    /// Leaves out `.migrate()`.
    pub fn no_migration(self) -> Self {
        self.set(|settings| settings.no_migration = true)
    }

    /// The runtime's `.upgrade_tables()`.
    pub fn upgrade_tables(self) -> Self {
        self.set(|settings| settings.upgrade_tables = true)
    }

    /// The runtime's `.schema(..)`.
    pub fn schema(self, name: &str) -> Self {
        self.set(|settings| settings.schema = Some(name.to_owned()))
    }

    /// The runtime's `.tenant_setting(..)`.
    pub fn tenant_setting(self, name: &str) -> Self {
        self.set(|settings| settings.tenant_setting = Some(name.to_owned()))
    }

    /// The runtime's `.single_tenant()`.
    pub fn single_tenant(self) -> Self {
        self.set(|settings| settings.single_tenant = true)
    }

    /// Takes the caller from `x-caller` metadata. Without this, callers share their keys.
    pub fn names_callers(self) -> Self {
        self.set(|settings| settings.names_callers = true)
    }

    /// Every method's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeout_millis = Some(millis(timeout)))
    }

    /// Every method's TTL.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.set(|settings| settings.ttl_millis = Some(millis(ttl)))
    }

    /// The runtime's `.retention(..)`.
    pub fn retention(self, period: Duration) -> Self {
        self.set(|settings| settings.retention_millis = Some(millis(period)))
    }

    /// The runtime's `.sweep_every(..)`. Without it, there is no background sweep.
    pub fn sweep_every(self, period: Duration) -> Self {
        self.set(|settings| settings.sweep_millis = Some(millis(period)))
    }

    /// Opens the outbox, which scripts can then send through.
    pub fn outbox(self) -> Self {
        self.set(|settings| settings.outbox = true)
    }

    /// Opens the outbox, and relays `Local` and `Remote` to the probe at `address`, with this limit on an attempt.
    pub fn relay_to(self, address: SocketAddr, timeout: Duration) -> Self {
        self.outbox().set(|settings| {
            settings.relay_url = Some(format!("http://{address}"));
            settings.relay_timeout_millis = Some(millis(timeout));
        })
    }

    /// Serves `Local` and `Remote` [with recovery](onceward_test_protos::recovering). The context that it saves is the
    /// metadata `x-user`, which cannot be restored if it is `unknown` or `panic`.
    pub fn recovery(self) -> Self {
        self.outbox().set(|settings| settings.recovery = true)
    }

    /// The same as [`recovery`](Self::recovery), and serves `Jobs` and `google.longrunning.Operations` too.
    pub fn operations(self) -> Self {
        self.recovery().set(|settings| settings.operations = true)
    }

    /// Declares the schedule "tick". Each occurrence sends `Local.Transact`, which writes that occurrence's Unix time in seconds.
    pub fn schedule(self, expression: &str) -> Self {
        self.outbox().set(|settings| settings.schedule = Some(expression.to_owned()))
    }

    /// Serves the next release of `Local`, and nothing else.
    pub fn next_release(self) -> Self {
        self.set(|settings| settings.next_release = true)
    }

    /// Listens on a [given port](crate::free_port), to take a crashed server's place.
    pub fn port(self, port: u16) -> Self {
        self.set(|settings| settings.port = port.into())
    }

    /// Sets anything else on the runtime. A child process cannot take this.
    pub fn tune(mut self, tuning: impl FnOnce(Builder) -> Builder + Send + 'static) -> Self {
        self.tunings.push(Box::new(tuning));
        self
    }

    /// Serves in this process.
    pub async fn start(self) -> Node {
        self.try_start().await.unwrap_or_else(|error| panic!("the runtime did not build: {error}"))
    }

    /// Serves in this process, if the runtime builds.
    pub async fn try_start(self) -> Result<Node, BuildError> {
        Box::pin(node::start(self)).await
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
