//! An operator's statements: on [calls], on the [outbox] and on the [history], and the [counts] of the backlog.

pub(super) mod calls;
pub(super) mod counts;
pub(super) mod details;
pub(super) mod erase;
pub(super) mod history;
#[cfg(feature = "encryption")]
pub(super) mod keys;
pub(super) mod labels;
pub(super) mod outbox;

use std::sync::Arc;

pub(crate) use self::labels::LabelSearch;
use crate::base::DbResult;
use crate::db::migrations::{OUTBOX, RECOVERY};
use crate::db::query::has_text;
use crate::db::schema::{Installed, row_security::hidden};
use crate::db::{Begin, IDLE_LIMIT, Permission, Purpose, Query, Session, Sql, query, row::FromRow};
use crate::dedup::Records;
use crate::format::{Time, cipher::Cipher};
use crate::outbox::sql::OutboxTables;
use crate::store::StoreError;

/// A database as an operator sees it, with the optional tables that it was found to have.
#[derive(Clone)]
pub(crate) struct InstalledTables {
    pub records: Arc<Records>,
    pub has_outbox: bool,
    pub has_recovery: bool,
    /// The one tenant that the operator may see, if they are limited. Every statement here adds [`is_in_scope`](Self::is_in_scope).
    pub tenant: Option<Arc<str>>,
    /// Whether no operator waits for it, so that it keeps to the pool's budget.
    pub is_background: bool,
}

impl InstalledTables {
    /// Fails if a table cannot be used, or an operator would not see all of its rows.
    pub async fn check(records: Arc<Records>) -> Result<Self, StoreError> {
        let database = &records.database;
        if let Some(table) = records.hidden_table {
            return Err(hidden(format!(
                "row-level security hides tenants' records. Let operators through with {}, and name the tenant \
                 setting that the other policies read; or use a role that bypasses row-level security",
                database.policy("sweep", table)
            )));
        }
        let installed = Installed::read(database).await?;
        let has_recovery = installed.has(&RECOVERY);
        let has_outbox = has_recovery || installed.has(&OUTBOX);
        if has_outbox {
            OutboxTables(database.clone()).open(Permission::Check).await?;
        }
        if has_recovery {
            #[cfg(feature = "recovery")]
            crate::reserve::recovery::sql::open(database, Purpose::AdminWrite, Permission::Check).await?;
            #[cfg(not(feature = "recovery"))]
            database.open_tables(&RECOVERY, Permission::Check).await?;
        }
        Ok(Self { records, has_outbox, has_recovery, tenant: None, is_background: false })
    }

    pub fn sql(&self) -> &Sql {
        &self.records.database.sql
    }

    pub fn cipher(&self) -> &Cipher {
        &self.records.database.options.cipher
    }

    pub fn outbox(&self) -> OutboxTables {
        OutboxTables(self.records.database.clone())
    }

    /// The condition that the tenant in `column` is one that the operator may see.
    pub fn is_in_scope(&self, column: &'static str) -> Query {
        self.tenant.as_ref().map_or(Query::plain("1 = 1"), |tenant| has_text(self.sql(), column, tenant))
    }

    /// The database's time. A scan takes it as a parameter, since PostgreSQL would work it out again for each row.
    pub async fn now(&self) -> DbResult<Time> {
        Ok(self.read("", query! { self.sql(), "SELECT {now}" }).await?.pop().unwrap_or_default())
    }

    pub async fn read<R: FromRow>(&self, tenant: &str, query: Query<R>) -> DbResult<Vec<R>> {
        let begin = Begin {
            background: self.is_background.then_some("gauges"),
            ..Begin::own(Purpose::AdminRead, tenant)
        };
        self.records.database.fetch(begin, query).await
    }

    /// Begins the transaction of an action on one of `tenant`'s calls.
    pub async fn begin(&self, tenant: &str) -> DbResult<Session> {
        self.records.database.session(Begin::own(Purpose::AdminWrite, tenant).idle_at_most(IDLE_LIMIT)).await
    }
}
