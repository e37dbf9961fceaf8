//! Idempotency records in the application's database.
//!
//! A key is claimed in one of two ways: in the handler's own transaction ([`transactional`]), or in a
//! transaction that commits before the handler runs ([`reserve`]). Both repeat the loop in [`claim`].

mod claim;
mod found;
mod lock_waits;
mod recent_keys;
mod reserve;
pub(super) mod statements;
mod streak;
mod sweep;
mod transactional;

use std::sync::Arc;

pub(crate) use self::reserve::{AnySqlStore, Phase};
pub(crate) use self::transactional::ClaimOptions;
use self::{lock_waits::LockWaits, recent_keys::RecentKeys, statements::Statements, streak::Streak};
use super::{
    Connection, Database, PoolAdapter, SetupError, SqlOptions,
    own_role::COUNT_LESSER_ROLES,
    schema::{Schema, Tables},
};

const TABLES: Tables = Tables {
    name: "onceward's tables",
    scripts: "onceward::migrations",
    version_table: "onceward_schema",
    oldest_reader: "version",
    others: &["onceward_records", "onceward_steps"],
};

pub(crate) struct SqlStore<C> {
    pub database: Arc<Database<C>>,
    pub(super) statements: Statements,
    /// Its tables need not exist until [`open_outbox`](Self::open_outbox) is called.
    #[cfg(feature = "outbox")]
    pub outbox: Arc<super::outbox::SqlOutbox<C>>,
    lock_waits: LockWaits,
    /// Present if a record can be read with no transaction.
    recent_keys: Option<RecentKeys>,
    streak: Streak,
    pub(super) options: SqlOptions,
    /// Why a sweep would miss records, if it would.
    pub sweep_obstacle: Option<String>,
    /// Whether row-level security may hide a record's steps, with no tenant setting to get past it.
    pub(super) hides_steps: bool,
}

impl<C: Connection> SqlStore<C> {
    /// Creates the tables if `options` ask for that, and checks that they can be used.
    pub async fn open(pool: Arc<dyn PoolAdapter<C>>, options: SqlOptions) -> Result<Self, SetupError> {
        let database = Database::open(&pool, options.tenant_setting.as_deref()).await?;
        let (capabilities, sets_tenant) = (&database.capabilities, database.set_tenant.is_some());
        if options.synchronous_replays && !capabilities.replicates_synchronously {
            tracing::warn!(
                "`synchronous_replays` has no standby to wait for: set `synchronous_standby_names`, and keep \
                 `synchronous_commit` on"
            );
        }
        let schema = Schema::new(&database, options.schema.as_deref());
        schema.bring_up_to_date(&TABLES, C::DIALECT.migrations, options.migrate).await?;
        if let Some(role) = &database.own_role
            && schema.holds_for(COUNT_LESSER_ROLES, "onceward_records").await?
        {
            role.note_risk();
        }
        let statements =
            Statements::new(C::DIALECT, capabilities, &schema.full_prefix("onceward_records").await?);
        Ok(Self {
            sweep_obstacle: schema.sweep_obstacle(&statements).await?,
            hides_steps: !sets_tenant && schema.has_row_security("onceward_steps").await?,
            statements,
            #[cfg(feature = "outbox")]
            outbox: Arc::new(super::outbox::SqlOutbox::new(
                &database,
                &schema.full_prefix("onceward_outbox").await?,
                &options,
            )),
            lock_waits: LockWaits::new(pool.max_size()),
            // Outside a transaction no tenant can be set, a pooler could prepare a query on one server connection
            // and run it on another, and some drivers could not stop a query that waits for a lock.
            recent_keys: (capabilities.caches_statements
                && !sets_tenant
                && !capabilities.cancels_only_in_transaction)
                .then(RecentKeys::new),
            streak: Streak::default(),
            options,
            database: database.clone(),
        })
    }

    pub(super) fn schema(&self) -> Schema<'_, C> {
        Schema::new(&self.database, self.options.schema.as_deref())
    }
}
