//! Decoding and hashing requests, without stalling other calls or running out of memory.
//!
//! A decoded request can be fifty times the size of its bytes. So it is decoded once to check it and to
//! show it to the authorize hook, and again when its handler starts. In between, a call holds only bytes.

use std::num::NonZero;

use bytes::Bytes;
use prost::Message;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Request, Status};

use crate::exec::{FairQueue, on_blocking_thread};

/// Work on a larger request is done on a blocking thread. At this size it takes a few milliseconds at worst.
const LARGE_REQUEST: usize = 64 << 10;

/// The most bytes of small requests, and as many of large ones, that the authorize hook can have decoded.
const AUTHORIZING: u32 = 16 << 20;

pub(super) struct Decoding {
    threads: FairQueue,
    authorizing_small: FairQueue,
    authorizing_large: FairQueue,
}

impl Default for Decoding {
    fn default() -> Self {
        Self {
            threads: FairQueue::new(std::thread::available_parallelism().map_or(1, NonZero::get)),
            authorizing_small: FairQueue::new(AUTHORIZING as usize),
            authorizing_large: FairQueue::new(AUTHORIZING as usize),
        }
    }
}

impl Decoding {
    /// Does `work` on a request of `size` bytes. Only as many large ones are worked on as there are cores.
    pub async fn run<T: Send + 'static>(
        &self,
        tenant: &str,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if size <= LARGE_REQUEST {
            return work();
        }
        let thread = self.threads.acquire(tenant, 1).await;
        on_blocking_thread(move || {
            let _held_until_done = thread;
            work()
        })
        .await
    }

    /// Waits until a request of `size` bytes may stay decoded while the authorize hook runs.
    pub async fn room_to_authorize(&self, tenant: &str, size: usize) -> OwnedSemaphorePermit {
        let queue = if size <= LARGE_REQUEST { &self.authorizing_small } else { &self.authorizing_large };
        queue.acquire(tenant, AUTHORIZING.min(size.try_into().unwrap_or(u32::MAX))).await
    }
}

/// Fails as tonic would.
pub(super) fn decode<T: Message + Default>(bytes: Bytes) -> Result<T, Status> {
    T::decode(bytes).map_err(|error| Status::internal(error.to_string()))
}

/// Decodes a request whose handler is about to start. It may hold a connection, so it does not queue.
pub(crate) async fn for_handler<T: Message + Default + 'static>(
    request: Request<Bytes>,
) -> Result<Request<T>, Status> {
    let (metadata, extensions, bytes) = request.into_parts();
    let message =
        if bytes.len() <= LARGE_REQUEST { decode(bytes) } else { on_blocking_thread(|| decode(bytes)).await };
    Ok(Request::from_parts(metadata, extensions, message?))
}
