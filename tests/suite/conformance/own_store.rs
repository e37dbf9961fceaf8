//! A store of the user's own, behind the public trait.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use onceward::{
    Runtime,
    store::{Bytes, Claim, MemoryStore, Owner, Record, RecordKey, Store, StoreError},
};

use crate::support::prelude::*;

#[derive(Clone, Default)]
struct Own {
    records: MemoryStore,
    down: Arc<AtomicBool>,
    sweeps: Arc<AtomicUsize>,
    large_write_takes: Duration,
}

impl Own {
    fn up(&self) -> Result<&MemoryStore, StoreError> {
        if self.down.load(SeqCst) { Err(StoreError::new("secret-host is down")) } else { Ok(&self.records) }
    }
}

#[onceward::async_trait]
impl Store for Own {
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError> {
        self.up()?.reserve(claim, replacing).await
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.up()?.renew(claim).await
    }

    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError> {
        if outcome.len() > 1000 {
            tokio::time::sleep(self.large_write_takes).await;
        }
        self.up()?.complete(claim, outcome).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.up()?.release(claim).await
    }

    async fn free(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.up()?.free(claim).await
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError> {
        self.up()?.get(key).await
    }

    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        self.up()?.forget(key).await
    }

    async fn sweep(&self) -> Result<u64, StoreError> {
        self.sweeps.fetch_add(1, SeqCst);
        self.up()?.sweep().await
    }
}

#[tokio::test]
async fn while_it_is_down_new_calls_are_refused_and_a_finished_one_is_stored_later() {
    let (store, points) = (Own::default(), SyncPoints::default());
    let theirs = store.clone();
    let node =
        Probe::without_database().sync_points(&points).tune(|builder| builder.store(theirs)).start().await;
    let call = Call::to(RESERVE).key("key").doing([gate("g")]);
    let pending = node.send(&call);
    points.reached("g").await;

    store.down.store(true, SeqCst);
    points.open("g");
    pending.await.refused(Reason::CommitUnknown);
    let refusal = node.send(&call.clone().key("new")).await.refused(Reason::StoreUnavailable);
    assert!(!refusal.to_string().contains("secret"));

    store.down.store(false, SeqCst);
    retry(&node, &call).await.replayed();
    assert_eq!(points.runs(), 1);
}

#[tokio::test]
async fn a_large_reply_is_stored_though_that_takes_half_of_the_lease() {
    let (store, points) = (Own { large_write_takes: LEASE * 3 / 2, ..Own::default() }, SyncPoints::default());
    let node = Probe::without_database()
        .sync_points(&points)
        .tune(|builder| builder.store(store).lease(RESERVE_BRIEF, LEASE * 3))
        .start()
        .await;
    let call = Call::to(RESERVE_BRIEF).key("key").doing([pad(100_000)]);
    node.send(&call).await.refused(Reason::CommitUnknown);
    assert_eq!(retry(&node, &call).await.replayed().padding.len(), 100_000);
    assert_eq!(points.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_sweep_runs_every_fifteen_minutes_even_after_a_failure_unless_it_is_off() {
    let hour = || tokio::time::sleep(Duration::from_secs(3600));
    let (swept, unswept) = (Own { down: Arc::new(true.into()), ..Own::default() }, Own::default());
    let builder = |store: &Own| Runtime::builder().single_tenant().callers_share_keys().store(store.clone());
    let runtime = builder(&swept).build().await.unwrap();
    let _idle = builder(&unswept).no_sweep().build().await.unwrap();
    hour().await;
    assert_eq!((swept.sweeps.load(SeqCst), unswept.sweeps.load(SeqCst)), (4, 0));

    drop(runtime);
    hour().await;
    assert_eq!(swept.sweeps.load(SeqCst), 4, "the sweep ends with its runtime");
}
