//! A runtime's stores, and what is done to their records outside a call.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use tokio::task::AbortHandle;

use crate::{
    Method,
    dispose::Disposable,
    spec::Mode,
    store::{MemoryStore, Record, RecordKey, Store, StoreError},
};

#[derive(Clone, Default)]
pub(super) struct Stores {
    pub(super) database: Option<Arc<dyn Store>>,
    /// The user's choice for reserve methods without steps.
    pub(super) chosen: Option<Arc<dyn Store>>,
    pub(super) memory: Arc<MemoryStore>,
    pub(super) warning: Warning,
}

#[derive(Clone)]
pub(super) struct Warning(Arc<Once>);

impl Default for Warning {
    fn default() -> Self {
        Self(Arc::new(Once::new()))
    }
}

impl Stores {
    pub(super) fn for_reserve(&self, has_steps: bool) -> Arc<dyn Store> {
        let chosen = self.chosen.as_ref().filter(|_| !has_steps);
        chosen.or(self.database.as_ref()).cloned().unwrap_or_else(|| {
            self.warning.0.call_once(|| {
                tracing::warn!(
                    "with no database and no store, reserve methods keep their records in memory: a restart \
                     forgets them, and replicas do not share them"
                );
            });
            self.memory.clone()
        })
    }

    fn all(&self) -> Vec<Arc<dyn Store>> {
        let memory: Arc<dyn Store> = self.memory.clone();
        self.database.iter().chain(&self.chosen).cloned().chain([memory]).collect()
    }

    /// Where `method` may keep records. Only a reserve handler's type says whether it has steps.
    fn of(&self, method: Method) -> Vec<Arc<dyn Store>> {
        match method.spec().dedup.as_ref().map(|dedup| dedup.mode) {
            None => Vec::new(),
            Some(Mode::Transactional) => self.database.iter().cloned().collect(),
            Some(Mode::Reserve) => self.all(),
            Some(Mode::BestEffort) => vec![self.memory.clone()],
        }
    }

    pub(super) fn lookup(
        &self,
        method: Method,
        key: RecordKey,
    ) -> Disposable<Result<Option<Record>, StoreError>> {
        let stores = self.of(method);
        Disposable::new(async move {
            for store in stores {
                if let Some(record) = store.get(&key).await? {
                    return Ok(Some(record));
                }
            }
            Ok(None)
        })
    }

    pub(super) fn forget(&self, method: Method, key: RecordKey) -> Disposable<Result<bool, StoreError>> {
        let stores = self.of(method);
        Disposable::new(async move {
            let mut found = false;
            for store in stores {
                found |= store.forget(&key).await?;
            }
            Ok(found)
        })
    }

    pub(super) fn sweep(&self) -> Disposable<Result<u64, StoreError>> {
        let stores = self.all();
        Disposable::new(async move {
            let mut count = 0;
            for store in stores {
                count += store.sweep().await?;
            }
            Ok(count)
        })
    }
}

/// The background sweep. Dropping it stops it.
pub(super) struct Sweeper(AbortHandle);

impl Sweeper {
    pub(super) fn start(stores: Stores, every: Duration) -> Self {
        let task = tokio::spawn(async move {
            // Replicas that start together should not sweep together.
            tokio::time::sleep(every.mul_f64(fastrand::f64())).await;
            loop {
                match stores.sweep().await {
                    Ok(count) => tracing::debug!(count, "swept expired records"),
                    Err(error) => tracing::warn!(%error, "the sweep failed, and will run again"),
                }
                tokio::time::sleep(every).await;
            }
        });
        Self(task.abort_handle())
    }

    pub(super) fn stop(&self) {
        self.0.abort();
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.stop();
    }
}
