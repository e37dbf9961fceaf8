//! The place of one connection that we keep for ourselves, for when the pool is busy.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::exec::in_background;

pub(super) struct Spare<T> {
    connection: Arc<Mutex<Option<T>>>,
    is_closed: Arc<AtomicBool>,
}

/// The right to use the spare, which is `None` until someone puts a connection there.
pub(super) struct SpareGuard<T> {
    connection: OwnedMutexGuard<Option<T>>,
    is_closed: Arc<AtomicBool>,
}

impl<T: Send + 'static> Spare<T> {
    pub fn new() -> Self {
        Self { connection: Arc::default(), is_closed: Arc::default() }
    }

    pub async fn lock(&self) -> SpareGuard<T> {
        SpareGuard {
            connection: self.connection.clone().lock_owned().await,
            is_closed: self.is_closed.clone(),
        }
    }

    /// `None` if the spare is in use, or is closed.
    #[cfg(feature = "_blocking")]
    pub fn try_lock(&self) -> Option<SpareGuard<T>> {
        let connection =
            self.connection.clone().try_lock_owned().ok().filter(|_| !self.is_closed.load(SeqCst))?;
        Some(SpareGuard { connection, is_closed: self.is_closed.clone() })
    }

    /// Drops the connection, at once unless it is in use. One that is put here later is dropped after its one use.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        if let Ok(mut unused) = self.connection.try_lock() {
            *unused = None;
        } else {
            // Its user may have looked at the flag just before we set it.
            let connection = self.connection.clone();
            in_background(async move { *connection.lock().await = None });
        }
    }
}

impl<T> Deref for SpareGuard<T> {
    type Target = Option<T>;

    fn deref(&self) -> &Option<T> {
        &self.connection
    }
}

impl<T> DerefMut for SpareGuard<T> {
    fn deref_mut(&mut self) -> &mut Option<T> {
        &mut self.connection
    }
}

impl<T> Drop for SpareGuard<T> {
    fn drop(&mut self) {
        if self.is_closed.load(SeqCst) {
            *self.connection = None;
        }
    }
}
