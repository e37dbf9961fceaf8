//! What users and generated code name, whether or not an engine is compiled: a crate of protos often has none.

#[cfg(feature = "_sql")]
use super::{Driver, Engine, IntoAdapter};
use crate::base::InvalidSetting;

/// With no engine, nothing implements this.
#[cfg(not(feature = "_sql"))]
pub trait Driver: Send + 'static {}

#[cfg(not(feature = "_sql"))]
pub trait IntoAdapter: Send + Sync + 'static {}

/// Stands for an expression that needs an engine, in a function that only a [`Connection`] can reach.
#[cfg(feature = "_sql")]
macro_rules! with_database {
    ($work:expr) => {
        $work
    };
}

#[cfg(not(feature = "_sql"))]
macro_rules! with_database {
    ($work:expr) => {
        unreachable!("with no engine, no type is a `Connection`")
    };
}

pub(crate) use with_database;

/// A database connection that onceward can keep its records on, and that handlers take as `tx`.
///
/// | Feature | Connection | Pool |
/// |---|---|---|
/// | `postgres` | `AsyncPgConnection` | diesel-async's, with the feature `deadpool` or `bb8` |
/// | `sqlite`, `sqlite-system` | `SyncConnectionWrapper<SqliteConnection>` | the same |
/// | `mysql` | `AsyncMysqlConnection` | the same |
/// | `mariadb` | `AsyncMariadbConnection` | the same |
/// | `blocking-postgres` | `onceward::Blocking<diesel::PgConnection>` | diesel's `r2d2::Pool` |
/// | `blocking-sqlite`, `blocking-sqlite-system` | `onceward::Blocking<diesel::SqliteConnection>` | the same |
/// | `sqlx-postgres` | `sqlx::PgConnection` | `sqlx::PgPool` |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a database connection that onceward supports",
    note = "for a diesel-async connection, turn on its feature of onceward: `postgres`, `sqlite`, `mysql` or `mariadb`",
    note = "for synchronous diesel, take `&mut onceward::Blocking<_>` and turn on `blocking-postgres` or `blocking-sqlite`",
    note = "for sqlx, take `&mut sqlx::PgConnection` and turn on `sqlx-postgres`"
)]
pub trait Connection: Driver + Sized {
    #[doc(hidden)]
    #[cfg(feature = "_sql")]
    const ENGINE: Engine;
}

/// A [`Connection`] to PostgreSQL, for which the runtime's builder has more settings.
#[diagnostic::on_unimplemented(
    message = "this setting is for PostgreSQL alone, and the runtime has `{Self}`"
)]
pub trait PostgresConnection: Connection {}

/// A pool of [`Connection`]s. The table there has each kind, with its feature.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a pool that onceward can use",
    note = "for diesel-async, turn on onceward's features for the pool (`deadpool` or `bb8`) and the engine",
    note = "for diesel's r2d2 pool, turn on `blocking-postgres` or `blocking-sqlite`; for `sqlx::PgPool`, `sqlx-postgres`"
)]
pub trait Pool: IntoAdapter {
    /// The type of the pool's connections, which is the type that handlers take.
    type Connection: Connection;
}

/// Stands in for the connection type of a runtime with no database, or of a reservation with no steps.
#[derive(Clone, Copy, Debug)]
pub enum NoDatabase {}

/// A handler that names this connection type can run on a runtime whose type is `C`.
pub trait Fits<C>: Send + 'static {
    /// Whether the handler has a use for the runtime's database.
    const USES_DATABASE: bool;
}

impl<C: Connection> Fits<C> for C {
    const USES_DATABASE: bool = true;
}

impl<C> Fits<C> for NoDatabase {
    const USES_DATABASE: bool = false;
}

/// What may be done to tables that are not up to date.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Permission {
    #[default]
    Check,
    Migrate,
    /// Even from format 1, which stops the replicas that are still on it, and cannot be undone.
    Upgrade,
}

/// What the runtime's builder says about the database.
#[derive(Clone, Default)]
pub(crate) struct DatabaseOptions {
    pub permission: Permission,
    /// These three are for PostgreSQL alone.
    pub schema: Option<String>,
    pub tenant_setting: Option<String>,
    /// With `None`, replays wait whenever commits do.
    pub synchronous_replays: Option<bool>,
    /// The user's table to distribute ours with, if they are not yet.
    #[cfg(feature = "citus")]
    pub distribute_with: Option<String>,
    #[cfg(feature = "_diesel-sqlite")]
    pub allows_wal_reset_bug: bool,
    pub cipher: crate::format::cipher::Cipher,
    /// These two are for what the outbox sends.
    #[cfg(feature = "outbox")]
    pub has_tenants: bool,
    /// The TTLs that the runtime gives methods in place of their protos', by full name. A local job has that one.
    #[cfg(feature = "outbox")]
    pub local_ttls: Vec<(&'static str, std::time::Duration)>,
    /// How long the history is kept, and an event once it is decided.
    #[cfg(feature = "admin")]
    pub retention: std::time::Duration,
}

impl DatabaseOptions {
    pub fn check(&self) -> Result<(), InvalidSetting> {
        let is_name = |name: &String| (1..=63).contains(&name.len()) && !name.contains('\0');
        InvalidSetting::unless(self.schema.as_ref().is_none_or(is_name), "schema", "be 1 to 63 bytes")?;
        let is_word = |word: &str| {
            word.starts_with(|c: char| !c.is_ascii_digit())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let is_setting = |name: &String| name.contains('.') && name.split('.').all(is_word);
        let rule = "be a name with a dot in it, such as `app.tenant`";
        InvalidSetting::unless(self.tenant_setting.as_ref().is_none_or(is_setting), "tenant_setting", rule)
    }
}
