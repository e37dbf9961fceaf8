//! A semaphore that tenants take turns at, so that one tenant's backlog does not delay another's calls.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::base::lock;

/// A tenant's calls queue behind one another, and only the first of them waits for the semaphore.
pub(crate) struct FairQueue {
    permits: Arc<Semaphore>,
    /// The queue of each tenant that has a call waiting.
    tenants: Mutex<HashMap<Arc<str>, Arc<tokio::sync::Mutex<()>>>>,
}

impl FairQueue {
    pub(crate) fn new(permits: usize) -> Self {
        Self {
            permits: Semaphore::new(permits.clamp(1, Semaphore::MAX_PERMITS)).into(),
            tenants: Mutex::default(),
        }
    }

    pub(crate) async fn acquire(&self, tenant: &str, count: u32) -> OwnedSemaphorePermit {
        if let Ok(permit) = self.permits.clone().try_acquire_many_owned(count) {
            return permit;
        }
        // Declared first, so that it is dropped after `queue`.
        let _tidy = RemoveIfUnused(self, tenant);
        let queue = lock(&self.tenants).entry(tenant.into()).or_default().clone();
        let _first = queue.lock().await;
        self.permits.clone().acquire_many_owned(count).await.expect("the semaphore is never closed")
    }
}

struct RemoveIfUnused<'a>(&'a FairQueue, &'a str);

impl Drop for RemoveIfUnused<'_> {
    fn drop(&mut self) {
        let mut tenants = lock(&self.0.tenants);
        if tenants.get(self.1).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            tenants.remove(self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn tenants_take_turns_and_leave_nothing_behind() {
        let (queue, order) = (FairQueue::new(1), Mutex::new(String::new()));
        let calls = ["a", "a", "a", "a", "b", "b", "c"].map(async |tenant| {
            let _permit = queue.acquire(tenant, 1).await;
            order.lock().unwrap().push_str(tenant);
            tokio::task::yield_now().await;
        });
        join_all(calls).await;
        assert_eq!(*order.lock().unwrap(), "aabcaba");

        let _held = queue.acquire("a", 1).await;
        assert!(queue.acquire("leaves", 1).now_or_never().is_none());
        assert!(lock(&queue.tenants).is_empty());
    }
}
