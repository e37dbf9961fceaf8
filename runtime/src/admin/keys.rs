//! Counting what is stored by its encryption key, and moving it to the current key so that an old one can be retired.

use tokio::time::{Instant, sleep};

use super::sql::InstalledTables;
use super::sql::keys::{Page, Table};
use super::{Admin, AdminError};
use crate::db::{OWN_LIMIT, retry_conflicts};
use crate::exec::within;
use crate::store::key_counts::{Counter, Protection};
use crate::store::{KeyCount, Rekeyed};

impl Admin {
    /// Counts the payloads in the database and in the runtime's `RedisStore`, by the key that each is under. It needs no keyring,
    /// and reads the start of every payload.
    pub async fn payloads_by_key(&self) -> Result<Vec<KeyCount>, AdminError> {
        let in_database = self.with_tables(async move |tables| {
            let mut counter = Counter::default();
            for table in tables.tables_with_payloads().await.map_err(AdminError::Database)? {
                let mut next = Some(None);
                while let Some(after) = next {
                    let page = tables.page_of(table, after).await?;
                    counter.add(page.payloads());
                    next = page.next().map(Some);
                }
            }
            Ok(counter)
        });
        #[cfg_attr(not(feature = "redis"), expect(unused_mut))]
        let mut counter = in_database.await?;
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.redis {
            redis.count_keys(self.tenant.as_deref(), &mut counter).await.map_err(AdminError::Database)?;
        }
        Ok(counter.into_counts(self.records.database.options.cipher.keyring.as_deref()))
    }

    /// Encrypts anew, with the key that the keyring writes with, every payload that is in clear or under another key.
    /// **Every replica must be able to read with that key.**
    ///
    /// The service goes on meanwhile. It works in batches that each commit, so it can be dropped or killed, and run again.
    pub async fn rekey(&self) -> Result<Rekeyed, AdminError> {
        let cipher = &self.records.database.options.cipher;
        let keyring =
            cipher.keyring.as_deref().ok_or(AdminError::NeedsKeyring("a rekey decrypts and encrypts"))?;
        let current = Protection::current(Some(keyring));
        if current == Protection::Clear {
            return Err(AdminError::Refused(
                "the keyring writes in clear, so there is no key to move to".into(),
            ));
        }
        let in_database = self.with_tables(async move |tables| {
            let mut rekeyed = Rekeyed::default();
            for table in tables.tables_with_payloads().await.map_err(AdminError::Database)? {
                let mut next = Some(None);
                while let Some(after) = next {
                    let page = tables.page_of(table, after).await?.up_to_one_batch(current);
                    rekeyed += rekey_page(&tables, table, &page, current).await?;
                    next = page.next().map(Some);
                }
            }
            Ok(rekeyed)
        });
        #[cfg_attr(not(feature = "redis"), expect(unused_mut))]
        let mut rekeyed = in_database.await?;
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.redis {
            rekeyed +=
                redis.rekey_within(self.tenant.as_deref(), keyring).await.map_err(AdminError::Database)?;
        }
        Ok(rekeyed)
    }
}

async fn rekey_page(
    tables: &InstalledTables,
    table: &Table,
    page: &Page,
    current: Protection,
) -> Result<Rekeyed, AdminError> {
    if page.payloads().all(|protection| protection == current) {
        return Ok(Rekeyed::default());
    }
    let started = Instant::now();
    let rekeyed = retry_conflicts(|| within(OWN_LIMIT, tables.rekey_rows(table, page, current))).await?;
    // That leaves half of the database's time to calls.
    sleep(started.elapsed()).await;
    Ok(rekeyed)
}
