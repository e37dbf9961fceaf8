//! An async mutex for each key, which exists only while somebody holds it or waits for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use crate::base::lock;

#[derive(Default)]
pub(crate) struct KeyedMutex<K, V>(Mutex<HashMap<K, Arc<tokio::sync::Mutex<V>>>>);

/// Keeps one key's mutex in existence.
pub(crate) struct Entry<'a, K: Hash + Eq, V> {
    table: &'a KeyedMutex<K, V>,
    key: K,
    mutex: Option<Arc<tokio::sync::Mutex<V>>>,
    /// Whether another had the key's entry already.
    pub is_contended: bool,
}

impl<K: Hash + Eq + Clone, V: Default> KeyedMutex<K, V> {
    pub fn entry(&self, key: K) -> Entry<'_, K, V> {
        let mut table = lock(&self.0);
        let mutex = table.entry(key.clone()).or_default();
        Entry { table: self, key, is_contended: Arc::strong_count(mutex) > 1, mutex: Some(mutex.clone()) }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}

impl<K: Hash + Eq, V> Entry<'_, K, V> {
    /// Waits for the key in order of arrival. The guard must be dropped before the entry.
    pub async fn lock(&self) -> tokio::sync::OwnedMutexGuard<V> {
        self.mutex.clone().expect("taken only by the destructor").lock_owned().await
    }
}

impl<K: Hash + Eq, V> Drop for Entry<'_, K, V> {
    fn drop(&mut self) {
        // Under the table's lock, so that the last one to leave knows that it is.
        let mut table = lock(&self.table.0);
        if self.mutex.take().is_some_and(|mutex| Arc::strong_count(&mutex) == 2) {
            table.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_key_goes_with_the_last_that_holds_or_awaits_it() {
        let table = KeyedMutex::<u8, ()>::default();
        let (first, second) = (table.entry(1), table.entry(1));
        let held = first.lock().await;
        assert!(second.lock().now_or_never().is_none() && table.entry(2).lock().now_or_never().is_some());
        drop((held, first));
        assert_eq!(lock(&table.0).len(), 1);
        drop(second);
        assert!(lock(&table.0).is_empty());
    }
}
