//! Erasing a tenant's records. A record in Redis has no labels, so a tenant is all that it can be erased by.

use super::{RedisStore, scan::Outcomes};
use crate::format::{cipher::layout::code_of_outcome, erased, is_name};
use crate::store::{Erased, StoreError};

impl RedisStore {
    /// Blanks the fingerprint and the outcome of each of the tenant's calls that has ended. **That cannot be undone.** Their keys stay
    /// spent until they expire: a retry of a success gets `RESPONSE_NOT_STORED`, and a retry of an error gets its code.
    ///
    /// A call that is running or has failed may have had part of its effect, so it is left whole and counted. It needs no keyring, and
    /// can be dropped and run again. An `Admin` of a runtime that has this store does it too.
    ///
    /// # Errors
    ///
    /// If Redis fails or does not allow `SCAN`, or `tenant` is not 1 to 255 bytes with no NUL.
    pub async fn erase_tenant(&self, tenant: &str) -> Result<Erased, StoreError> {
        self.erase_all(tenant, true).await
    }

    /// What [`erase_tenant`](Self::erase_tenant) would give just now. It changes nothing.
    ///
    /// # Errors
    ///
    /// The same as that has.
    pub async fn check_erase_tenant(&self, tenant: &str) -> Result<Erased, StoreError> {
        self.erase_all(tenant, false).await
    }

    async fn erase_all(&self, tenant: &str, is_for_real: bool) -> Result<Erased, StoreError> {
        if !is_name(tenant) {
            return Err(StoreError::new("a tenant's name has 1 to 255 bytes, and no NUL"));
        }
        let mut all = Erased::default();
        self.scan(|name| self.erase_one(name, tenant, is_for_real), |one| all += one).await?;
        Ok(all)
    }

    async fn erase_one(&self, name: String, tenant: &str, is_for_real: bool) -> Result<Erased, StoreError> {
        // Only a rekey, or a new call after it has expired, changes a record that has ended. So this does not go round for long.
        while let Some(record) = self.read(&name, Some(tenant), Outcomes::Heads).await? {
            if record.fingerprint == erased::FINGERPRINT || record.state.is_empty() {
                break;
            } else if matches!(&record.state[..], b"reserved" | b"released") {
                return Ok(Erased { unfinished: 1, ..Erased::default() });
            }
            let outcome = erased::outcome(record.outcome.as_deref().and_then(code_of_outcome));
            let fields = [("fingerprint", erased::FINGERPRINT), ("outcome", outcome)];
            if !is_for_real || self.rewrite(&name, &record, &fields).await? {
                return Ok(Erased { calls: 1, ..Erased::default() });
            }
        }
        Ok(Erased::default())
    }
}
