//! Encrypting the records of any [`Store`]. To a store a fingerprint and an outcome are just bytes, so it needs no change.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Claim, Owner, Record, RecordKey, Store, StoreError};
use crate::format::cipher::{Cipher, layout::OVERHEAD};

pub(crate) struct Encrypted {
    pub store: Arc<dyn Store>,
    pub cipher: Cipher,
}

#[async_trait]
impl Store for Encrypted {
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError> {
        let found = self.store.reserve(&claim.encrypt(&self.cipher), replacing).await?;
        Ok(found.map(|record| record.decrypt(&self.cipher, claim.key().id())))
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.store.renew(&claim.encrypt(&self.cipher)).await
    }

    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError> {
        let outcome = self.cipher.encrypt(("records.outcome", &[claim.key().id()]), &outcome);
        self.store.complete(&claim.encrypt(&self.cipher), outcome).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.store.release(&claim.encrypt(&self.cipher)).await
    }

    async fn free(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.store.free(&claim.encrypt(&self.cipher)).await
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError> {
        Ok(self.store.get(key).await?.map(|record| record.decrypt(&self.cipher, key.id())))
    }

    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        self.store.forget(key).await
    }

    async fn sweep(&self) -> Result<u64, StoreError> {
        self.store.sweep().await
    }

    fn max_outcome_bytes(&self) -> usize {
        self.store.max_outcome_bytes().saturating_sub(OVERHEAD)
    }
}
