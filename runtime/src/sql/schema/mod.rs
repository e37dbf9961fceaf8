//! onceward's tables, as start-up finds them: where they are, at which version ([`migrate`]), and what
//! [`row_security`] hides in them.

mod migrate;
mod row_security;

pub(crate) use self::migrate::Tables;
#[cfg(feature = "outbox")]
pub(super) use self::row_security::TRIAL_TENANT;
#[cfg(feature = "recovery")]
pub(super) use self::row_security::trial_claim;

use std::{sync::Arc, time::Duration};

use super::{BatchOutput, Begin, Column, Connection, Database, Fields, Purpose, Statement, Value};
use crate::base::{DbError, DbResult, InvalidSetting};
use crate::store::{StoreError, StoreErrorKind};

/// What the runtime's builder says about the database.
#[derive(Clone, Default)]
pub(crate) struct SqlOptions {
    pub migrate: bool,
    /// These three are for PostgreSQL alone.
    pub schema: Option<String>,
    pub tenant_setting: Option<String>,
    pub synchronous_replays: bool,
    /// These two are for what the outbox sends.
    pub has_tenants: bool,
    /// The TTLs that the runtime gives methods in place of their protos', by full name. A local job has that one.
    pub local_ttls: Vec<(&'static str, Duration)>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error("cannot use the database: {0}")]
    Database(#[from] DbError),
    #[error(
        "{} are missing or out of date: call `.migrate()` on the builder, or run the SQL in `{}` with your own tool",
        .0.name, .0.scripts
    )]
    Missing(&'static Tables),
    #[error(
        "{} are at version {found}, and this release knows versions up to {known}: \
         upgrade onceward to the release that migrated them",
        .tables.name
    )]
    Newer { tables: &'static Tables, found: usize, known: usize },
    #[error(
        "a write to `{table}` could be lost or kept apart from its transaction, and a call then run twice: {fix}"
    )]
    UnsafeTable { table: &'static str, fix: &'static str },
    /// Row-level security is in the way. It holds the fix.
    #[error("{0}")]
    Hidden(String),
    #[error(
        "the database was not ready after {0:?}: another session may be holding a lock on onceward's tables"
    )]
    TimedOut(Duration),
}

impl SetupError {
    /// The longest that opening the database may take, migrations included.
    const LIMIT: Duration = Duration::from_secs(10 * 60);

    /// Waits for work that checks or migrates tables.
    pub async fn limit<T>(work: impl Future<Output = Result<T, Self>>) -> Result<T, Self> {
        tokio::time::timeout(Self::LIMIT, work).await.unwrap_or(Err(Self::TimedOut(Self::LIMIT)))
    }
}

impl From<SetupError> for StoreError {
    fn from(error: SetupError) -> Self {
        let kind = match &error {
            SetupError::Database(error) => StoreErrorKind::of(error),
            SetupError::Missing(_) => StoreErrorKind::TablesMissing,
            SetupError::Newer { .. } => StoreErrorKind::TablesTooNew,
            SetupError::UnsafeTable { .. } => StoreErrorKind::Other,
            SetupError::Hidden(_) => StoreErrorKind::RowLevelSecurity,
            SetupError::TimedOut(_) => StoreErrorKind::Unavailable,
        };
        Self::new(error).with_kind(kind)
    }
}

impl SqlOptions {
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

pub(super) struct Schema<'a, C> {
    database: &'a Arc<Database<C>>,
    /// What goes before a table's name: nothing, or the schema's quoted name and a dot.
    pub prefix: String,
}

impl<'a, C: Connection> Schema<'a, C> {
    pub fn new(database: &'a Arc<Database<C>>, name: Option<&str>) -> Self {
        Self { database, prefix: name.map(prefix_of).unwrap_or_default() }
    }

    /// The prefix that reaches `table` whatever the `search_path`, which a handler may change in its transaction.
    pub async fn full_prefix(&self, table: &str) -> DbResult<String> {
        let Some(sql) = C::DIALECT.find_schema.filter(|_| self.prefix.is_empty()) else {
            return Ok(self.prefix.clone());
        };
        let name =
            Fields::of(self.read(sql, &[Column::Text], table).await?.into_row().unwrap_or_default()).text();
        Ok(if name.is_empty() { name } else { prefix_of(&name) })
    }

    /// Reads one number, with `name` as the query's `$name`.
    pub async fn number(&self, sql: &str, name: &str) -> DbResult<i64> {
        Ok(self.read(sql, &[Column::Int], name).await?.number())
    }

    async fn read(&self, sql: &str, columns: &'static [Column], name: &str) -> DbResult<BatchOutput> {
        let query = Statement::new(sql, &self.prefix, columns).bind(|_| Value::text(name));
        self.database.limited(self.database.run(Begin::own(Purpose::Read, ""), query)).await
    }

    /// Whether `sql` gives a number above zero for `table`.
    pub async fn holds_for(&self, sql: &str, table: &str) -> DbResult<bool> {
        Ok(self.number(sql, &format!("{}{table}", self.prefix)).await? > 0)
    }
}

fn prefix_of(schema: &str) -> String {
    format!("\"{}\".", schema.replace('"', "\"\""))
}
