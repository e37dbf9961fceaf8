//! Which of a runtime's stores keeps a record; and looking up, forgetting and sweeping records in all of them.
//!
//! The stores are asked side by side, so that one's outage does not keep the others from their work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{MaybeDone, join_all, maybe_done};

use tokio::time::{sleep, timeout};

use crate::base::{Reason, Refusal};
use crate::db::with_database;
use crate::dedup::{Mode, Records};
use crate::exec::{SafeDrop, Tasks, within};
use crate::reserve::LeaseStore;
use crate::store::{MemoryStore, Record, RecordKey, Store, StoreError};

/// The longest that a store may take to find or forget a record.
const KEY_LIMIT: Duration = Duration::from_secs(30);

/// How long a look-up waits for the other stores, if one has the record.
const SLOW_STORE: Duration = Duration::from_secs(1);

/// The longest that a sweep of one store may take. The next one goes on with what is left.
const SWEEP_LIMIT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(crate) struct Stores {
    pub database: Option<Arc<Records>>,
    /// The user's choice for reserve operations without steps.
    pub chosen: Option<Arc<dyn Store>>,
    /// The same store, if it is Redis, whose settings start-up checks.
    #[cfg(feature = "redis")]
    pub redis: Option<crate::store::RedisStore>,
    /// It keeps the keyring in use for the log, even if the runtime has neither of the above.
    #[cfg(feature = "encryption")]
    pub cipher: crate::format::cipher::Cipher,
    /// For best-effort operations. They never leave the process, and so are not encrypted.
    pub memory: Arc<MemoryStore>,
}

#[derive(Clone)]
pub(crate) enum AnyStore {
    Database(Arc<Records>),
    Other(Arc<dyn Store>),
}

impl AnyStore {
    pub fn leases(self) -> Arc<dyn LeaseStore> {
        match self {
            Self::Database(records) => with_database!(Arc::new(crate::reserve::sql::SqlLeases::new(records))),
            Self::Other(store) => Arc::new(store),
        }
    }

    async fn get(self, key: RecordKey) -> Result<Option<Record>, StoreError> {
        match self {
            Self::Database(records) => with_database!(Ok(records.get(&key).await?)),
            Self::Other(it) => within(KEY_LIMIT, SafeDrop::new(async move { it.get(&key).await })).await,
        }
    }

    async fn forget(self, key: RecordKey) -> Result<bool, StoreError> {
        match self {
            Self::Database(records) => with_database!(records.forget(&key).await),
            Self::Other(it) => within(KEY_LIMIT, SafeDrop::new(async move { it.forget(&key).await })).await,
        }
    }

    async fn sweep(self) -> Result<u64, StoreError> {
        match self {
            Self::Database(records) => with_database!(within(SWEEP_LIMIT, records.sweep()).await),
            Self::Other(it) => within(SWEEP_LIMIT, SafeDrop::new(async move { it.sweep().await })).await,
        }
    }
}

impl Stores {
    /// Where a reserve operation keeps its records. A runtime is built before it is given any method, so the lack of a store
    /// first shows here.
    pub fn for_reserve(&self, has_steps: bool) -> Result<AnyStore, Refusal> {
        let chosen = self.chosen.clone().filter(|_| !has_steps).map(AnyStore::Other);
        chosen.or_else(|| self.database.clone().map(AnyStore::Database)).ok_or_else(|| {
            let fix = "a reserve method has nowhere to keep its records: give the runtime a `.database(..)` or a `.store(..)`. \
                       `.store(MemoryStore::default())` will do if a restart may forget them, and there is one replica";
            tracing::error!("{fix}");
            Refusal::new(Reason::StoreUnavailable, fix)
        })
    }

    /// Where an operation in `mode` may keep records. Only a reserve handler's type says whether it has steps.
    pub fn of(&self, mode: Mode) -> Vec<AnyStore> {
        let (database, memory) =
            (self.database.iter().cloned().map(AnyStore::Database), AnyStore::Other(self.memory.clone()));
        match mode {
            Mode::Transactional => database.collect(),
            Mode::Reserve => {
                database.chain(self.chosen.clone().map(AnyStore::Other)).chain([memory]).collect()
            }
            Mode::BestEffort => vec![memory],
        }
    }

    pub async fn lookup(&self, mode: Mode, key: RecordKey) -> Result<Option<Record>, StoreError> {
        let mut reads: Vec<_> =
            self.of(mode).into_iter().map(|store| maybe_done(Box::pin(store.get(key.clone())))).collect();
        let has_record = |read: &mut MaybeDone<_>| matches!(read, MaybeDone::Done(Ok(Some(_))));
        while timeout(SLOW_STORE, join_all(&mut reads)).await.is_err() && !reads.iter_mut().any(has_record) {}

        let mut result = Ok(None);
        for read in reads {
            match read {
                MaybeDone::Done(Ok(Some(record))) => return Ok(Some(record)),
                MaybeDone::Done(Err(error)) => result = Err(error),
                _ => {}
            }
        }
        result
    }

    pub async fn forget(&self, mode: Mode, key: RecordKey) -> Result<bool, StoreError> {
        let answers = join_all(self.of(mode).into_iter().map(|store| store.forget(key.clone()))).await;
        answers.into_iter().try_fold(false, |found, answer| Ok(answer? || found))
    }

    pub async fn sweep(&self) -> Result<u64, StoreError> {
        join_all(self.of(Mode::Reserve).into_iter().map(AnyStore::sweep)).await.into_iter().sum()
    }

    pub(super) fn keep_sweeping(&self, tasks: &Tasks, every: Duration) {
        for store in self.of(Mode::Reserve) {
            tasks.spawn(async move {
                // Replicas that start together should not sweep together.
                sleep(every.mul_f64(fastrand::f64())).await;
                loop {
                    match store.clone().sweep().await {
                        Ok(count) => tracing::debug!(count, "swept expired records"),
                        Err(error) => {
                            tracing::warn!(error = error.to_string(), "the sweep failed, and will run again");
                        }
                    }
                    sleep(every).await;
                }
            });
        }
    }
}
