//! Counting the records' payloads by their encryption key, and moving them to the current one.

use super::RedisStore;
use super::scan::{Outcomes, Scanned};
use crate::format::cipher::Keyring;
use crate::store::key_counts::{Counter, Protection};
use crate::store::{Bytes, KeyCount, Rekeyed, StoreError};

impl Scanned {
    /// Each field that holds a payload.
    fn payloads(&self) -> impl Iterator<Item = (&'static str, &Bytes, Protection)> {
        let fields = [("fingerprint", Some(&self.fingerprint)), ("outcome", self.outcome.as_ref())];
        fields.into_iter().filter_map(|(field, stored)| Some((field, stored?, Protection::of(stored?)?)))
    }
}

impl RedisStore {
    /// Counts the fingerprints and outcomes by the key that each is under. An `Admin` of a runtime that has this store counts them too.
    ///
    /// # Errors
    ///
    /// If Redis fails, or does not allow `SCAN`.
    pub async fn payloads_by_key(&self, keyring: Option<&Keyring>) -> Result<Vec<KeyCount>, StoreError> {
        let mut counter = Counter::default();
        self.count_keys(None, &mut counter).await?;
        Ok(counter.into_counts(keyring))
    }

    /// Encrypts anew, with the key that `keyring` writes with, every fingerprint and outcome that is in clear or under another key.
    /// **Every replica must be able to read with that key.** An `Admin` of a runtime that has this store does it too.
    ///
    /// # Errors
    ///
    /// If Redis fails or does not allow `SCAN`, or the keyring writes in clear.
    pub async fn rekey(&self, keyring: &Keyring) -> Result<Rekeyed, StoreError> {
        self.rekey_within(None, keyring).await
    }

    pub(crate) async fn count_keys(
        &self,
        tenant: Option<&str>,
        counter: &mut Counter,
    ) -> Result<(), StoreError> {
        let read = |name: String| async move { self.read(&name, tenant, Outcomes::Heads).await };
        let count = |record: Option<Scanned>| {
            counter.add(record.iter().flat_map(Scanned::payloads).map(|(.., protection)| protection));
        };
        self.scan(read, count).await
    }

    pub(crate) async fn rekey_within(
        &self,
        tenant: Option<&str>,
        keyring: &Keyring,
    ) -> Result<Rekeyed, StoreError> {
        if keyring.write_key().is_none() {
            return Err(StoreError::new("the keyring writes in clear, so there is no key to move to"));
        }
        let mut all = Rekeyed::default();
        self.scan(|name| self.rekey_one(name, tenant, keyring), |one| all += one).await?;
        Ok(all)
    }

    async fn rekey_one(
        &self,
        name: String,
        tenant: Option<&str>,
        keyring: &Keyring,
    ) -> Result<Rekeyed, StoreError> {
        let Some(record) = self.read(&name, tenant, Outcomes::Whole).await? else {
            return Ok(Rekeyed::default());
        };
        let digits = name.as_bytes().rchunks(2).take(32).rev();
        let id: Vec<u8> =
            digits.filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect();
        let (mut rekeyed, mut fields) = (Rekeyed::default(), Vec::new());
        for (field, stored, protection) in
            record.payloads().filter(|(.., it)| *it != Protection::current(Some(keyring)))
        {
            let place = (&*format!("records.{field}"), &[&id[..]][..]);
            let clear = if protection == Protection::Clear {
                Some(stored.clone())
            } else {
                keyring.decrypt(place, stored).ok()
            };
            match clear.and_then(|clear| keyring.encrypt(place, &clear)) {
                Some(encrypted) => fields.push((field, encrypted)),
                None => rekeyed.unreadable += 1,
            }
        }
        if !fields.is_empty() {
            let is_moved = self.rewrite(&name, &record, &fields).await?;
            *if is_moved { &mut rekeyed.moved } else { &mut rekeyed.busy } += fields.len() as u64;
        }
        Ok(rekeyed)
    }
}
