//! Which of a runtime's stores keeps a record; and looking up, forgetting and sweeping records in all of them.
//!
//! The stores are asked side by side, so that one's outage does not keep the others from their work.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{MaybeDone, join_all, maybe_done};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::Mode;
use crate::exec::SafeDrop;
use crate::sql::AnySqlStore;
use crate::store::{MemoryStore, Record, RecordKey, Store, StoreError};

/// The longest that a store may take to find or forget a record.
const KEY_LIMIT: Duration = Duration::from_secs(30);

/// How long a look-up waits for the other stores, if one has the record.
const SLOW_STORE: Duration = Duration::from_secs(1);

/// The longest that a sweep of one store may take. The next one goes on with what is left.
const SWEEP_LIMIT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(crate) struct Stores {
    pub database: Option<Arc<dyn AnySqlStore>>,
    /// The user's choice for reserve operations without steps.
    pub chosen: Option<Arc<dyn Store>>,
    pub memory: Arc<MemoryStore>,
    has_warned: OnceLock<()>,
}

/// Where a reservation is kept.
#[derive(Clone)]
pub(super) enum ReserveStore {
    Sql(Arc<dyn AnySqlStore>),
    Other(Arc<dyn Store>),
}

impl ReserveStore {
    pub fn as_store(&self) -> &dyn Store {
        match self {
            Self::Sql(store) => &**store,
            Self::Other(store) => &**store,
        }
    }
}

impl Stores {
    pub(super) fn for_reserve(&self, mode: Mode, has_steps: bool) -> ReserveStore {
        match (&self.chosen, &self.database) {
            _ if mode == Mode::BestEffort => {}
            (Some(chosen), _) if !has_steps => return ReserveStore::Other(chosen.clone()),
            (_, Some(database)) => return ReserveStore::Sql(database.clone()),
            (_, None) => *self.has_warned.get_or_init(|| {
                tracing::warn!(
                    "with no database and no store, reserve methods keep their records in memory: a restart \
                     forgets them, and replicas do not share them"
                );
            }),
        }
        ReserveStore::Other(self.memory.clone())
    }

    /// Where an operation in `mode` may keep records. Only a reserve handler's type says whether it has steps.
    pub fn of(&self, mode: Mode) -> Vec<Arc<dyn Store>> {
        let database = self.database.iter().map(|store| store.clone() as Arc<dyn Store>);
        let memory: Arc<dyn Store> = self.memory.clone();
        match mode {
            Mode::Transactional => database.collect(),
            Mode::Reserve => database.chain(self.chosen.clone()).chain([memory]).collect(),
            Mode::BestEffort => vec![memory],
        }
    }

    fn all(&self) -> Vec<Arc<dyn Store>> {
        self.of(Mode::Reserve)
    }

    pub async fn lookup(&self, mode: Mode, key: RecordKey) -> Result<Option<Record>, StoreError> {
        let get = |store: Arc<dyn Store>| {
            let key = key.clone();
            maybe_done(Box::pin(limited(KEY_LIMIT, async move { store.get(&key).await })))
        };
        let mut reads: Vec<_> = self.of(mode).into_iter().map(get).collect();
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
        let forget = |store: Arc<dyn Store>| {
            let key = key.clone();
            limited(KEY_LIMIT, async move { store.forget(&key).await })
        };
        let answers = join_all(self.of(mode).into_iter().map(forget)).await;
        answers.into_iter().try_fold(false, |found, answer| Ok(answer? || found))
    }

    pub async fn sweep(&self) -> Result<u64, StoreError> {
        join_all(self.all().into_iter().map(sweep)).await.into_iter().sum()
    }
}

async fn sweep(store: Arc<dyn Store>) -> Result<u64, StoreError> {
    limited(SWEEP_LIMIT, async move { store.sweep().await }).await
}

/// Gives up on a store after `limit`.
pub(super) async fn limited<T: 'static>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Result<T, StoreError> {
    let result = timeout(limit, SafeDrop::new(work)).await;
    result.unwrap_or_else(|_| Err(StoreError::unavailable(format!("the store did not finish in {limit:?}"))))
}

/// The background sweep. Dropping it stops it.
pub(super) struct Sweeper(AbortHandle);

impl Sweeper {
    pub fn start(stores: &Stores, every: Duration) -> Self {
        let sweeps = stores.all().into_iter().map(|store| async move {
            // Replicas that start together should not sweep together.
            sleep(every.mul_f64(fastrand::f64())).await;
            loop {
                match sweep(store.clone()).await {
                    Ok(count) => tracing::debug!(count, "swept expired records"),
                    Err(error) => {
                        tracing::warn!(error = error.to_string(), "the sweep failed, and will run again");
                    }
                }
                sleep(every).await;
            }
        });
        Self(tokio::spawn(join_all(sweeps)).abort_handle())
    }

    pub fn stop(&self) {
        self.0.abort();
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.stop();
    }
}
