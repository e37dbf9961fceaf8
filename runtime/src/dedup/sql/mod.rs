//! Idempotency records in the application's database.
//!
//! A key is claimed in one of two ways: in the handler's own transaction ([`transactional`]), or by reserve mode, in a
//! transaction that commits before the handler runs. Both repeat the loop in [`claim`].

#[cfg(feature = "admin")]
pub(crate) mod annotations;
mod claim;
mod record;
pub(crate) mod statements;
mod sweep;
#[cfg(feature = "citus")]
mod sweep_shards;
mod transactional;

use std::sync::{Arc, atomic::AtomicBool};
use std::time::Duration;

use bytes::Bytes;

pub(crate) use self::record::{Found, RecordRow};
use self::statements::NewRecord;
use crate::base::DbResult;
use crate::db::migrations::RECORDS;
use crate::db::schema::row_security::{TRIAL_TENANT, hidden};
use crate::db::{Begin, Database, DatabaseOptions, PoolAdapter, Purpose};
use crate::format::{RecordKey, RecordState};
use crate::store::{Claim, Record, StoreError, StoreErrorKind};

pub(crate) struct Records {
    pub database: Arc<Database>,
    /// A table in which row-level security hides other tenants' rows from the sweep, and from operators.
    pub hidden_table: Option<&'static str>,
    /// Whether row-level security may hide a record's steps, with no tenant setting to get past it.
    #[cfg(feature = "admin")]
    pub hides_steps: bool,
    /// Whether commits waited for a standby when a claim last met a record. Cluster managers change that as standbys come and go.
    has_standby: AtomicBool,
}

impl Records {
    /// Creates the tables if `options` ask for that, and checks that they can be used.
    pub async fn open(pool: Arc<dyn PoolAdapter>, options: DatabaseOptions) -> Result<Self, StoreError> {
        #[cfg(feature = "citus")]
        if let Some(table) = &options.distribute_with {
            crate::db::citus::distribute(&Database::open(&pool, &options).await?, table).await?;
        }
        let database = Database::open(&pool, &options).await?;
        database.open_tables(&RECORDS, options.permission).await?;
        database.check_layout().await?;
        database.look_for_lesser_roles("onceward_records").await?;
        let is_hidden =
            database.has_row_security("onceward_records").await? && !sweep_reaches_tenants(&database).await?;
        let hidden_table = is_hidden.then_some("onceward_records");
        #[cfg(feature = "admin")]
        let hidden_table = hidden_table.or(annotations::check(&database).await?);
        Ok(Self {
            hidden_table,
            #[cfg(feature = "admin")]
            hides_steps: options.tenant_setting.is_none()
                && database.has_row_security("onceward_steps").await?,
            database,
            has_standby: false.into(),
        })
    }

    /// Fails, with the fix, if a sweep would miss records.
    pub fn check_sweep(&self) -> Result<(), StoreError> {
        let Some(table) = self.hidden_table else { return Ok(()) };
        Err(hidden(format!(
            "row-level security hides other tenants' records from the sweep. Let it through with {}, or call \
             `.no_sweep()` and sweep from a runtime whose role bypasses row-level security",
            self.database.policy("sweep", table)
        )))
    }

    pub async fn get(&self, key: &RecordKey) -> DbResult<Option<Record>> {
        let read = statements::read(&self.database, key);
        let rows = self.database.fetch(Begin::own(Purpose::Read, key.tenant()), read).await?;
        let found = Found::of(rows, &self.database.options.cipher, key.id());
        Ok(if let Found::Live(record) = found { Some(record) } else { None })
    }

    pub async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        let forget = statements::forget(&self.database.sql, key);
        let was_there = self.database.execute(Begin::own(Purpose::Write, key.tenant()), forget).await? == 1;
        if !was_there && self.get(key).await?.is_some_and(|record| record.is_recovering) {
            let why = "recovery owns the call: its request is stored, or its compensations are not delivered";
            return Err(StoreError::new(why).with_kind(StoreErrorKind::HeldByRecovery));
        }
        Ok(was_there)
    }
}

/// A claim to a key that nobody has, with which start-up tries what row-level security allows.
pub(crate) fn trial_claim() -> Claim {
    let key = RecordKey::new(TRIAL_TENANT, "onceward", uuid::Uuid::new_v4().as_bytes());
    Claim::new(key, Bytes::new(), Duration::ZERO, Duration::from_secs(60))
}

async fn sweep_reaches_tenants(database: &Arc<Database>) -> DbResult<bool> {
    let (sql, claim) = (&database.sql, trial_claim());
    let insert = statements::insert(database, &claim, &NewRecord::new(RecordState::Reserved, &claim));
    // The sweep locks its rows before it deletes them, which takes the right to update.
    let writes = vec![
        statements::postpone_sweep(sql, claim.key().id(), TRIAL_TENANT),
        statements::delete_own(sql, &claim),
    ];
    database.reaches_tenants(Purpose::Sweep, vec![insert], writes).await
}
