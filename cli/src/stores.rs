//! Every place that holds a service's data: its database, its Redis, or both.

use anyhow::Result;
use onceward::admin::{Admin, Erasure};
#[cfg(feature = "redis")]
use onceward::store::RedisStore;
use onceward::store::{Erased, KeyCount, Rekeyed};

use crate::{advice, args::Global};

#[derive(clap::Args)]
#[group(id = "stores")]
pub struct Options {
    #[cfg(feature = "redis")]
    #[command(flatten)]
    redis: crate::redis::Options,
}

pub enum Stores {
    /// It has the service's Redis too, if one is named.
    Database { admin: Admin, has_redis: bool },
    #[cfg(feature = "redis")]
    Redis(RedisStore),
}

impl Options {
    pub async fn open(&self, global: &Global) -> Result<Stores> {
        #[cfg(feature = "redis")]
        if let Some(redis) = self.redis.store()? {
            if !global.database.is_named() {
                return Ok(Stores::Redis(redis));
            }
            let admin = global.admin_with(onceward::Runtime::builder().store(redis)).await?;
            return Ok(Stores::Database { admin, has_redis: true });
        }
        Ok(Stores::Database { admin: global.admin().await?, has_redis: false })
    }
}

#[cfg_attr(not(feature = "redis"), expect(unused_variables))]
impl Stores {
    /// Says where it looks, since an operator who forgets a store would take the result for the whole.
    pub fn reach(&self) -> &'static str {
        match self {
            Self::Database { has_redis: true, .. } => "This covers the database and Redis.",
            Self::Database { .. } => {
                "This covers the database. If the service keeps records in Redis, pass --redis-url too."
            }
            #[cfg(feature = "redis")]
            Self::Redis(_) => "This covers Redis. If the service has a database, pass --database-url too.",
        }
    }

    pub async fn payloads_by_key(&self, global: &Global) -> Result<Vec<KeyCount>> {
        match self {
            Self::Database { admin, .. } => admin.payloads_by_key().await.map_err(advice::admin),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Ok(redis.payloads_by_key(global.keyring.load()?.as_ref()).await?),
        }
    }

    pub async fn rekey(&self, keyring: &onceward::Keyring) -> Result<Rekeyed> {
        match self {
            Self::Database { admin, .. } => admin.rekey().await.map_err(advice::admin),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Ok(redis.rekey(keyring).await?),
        }
    }

    /// With no `label`, it erases the whole `tenant`.
    pub async fn erase(
        &self,
        tenant: Option<&str>,
        label: Option<&Erasure>,
        is_dry_run: bool,
    ) -> Result<Erased> {
        match self {
            Self::Database { admin, .. } => {
                let (admin, of_tenant) = (
                    tenant.into_iter().fold(admin.clone(), Admin::for_tenant),
                    Erasure::of_tenant(tenant.unwrap_or_default()),
                );
                let erasure = label.unwrap_or(&of_tenant);
                if is_dry_run { admin.check_erase(erasure).await } else { admin.erase(erasure).await }
                    .map_err(advice::admin)
            }
            #[cfg(feature = "redis")]
            Self::Redis(redis) => match tenant.filter(|_| label.is_none()) {
                Some(tenant) if is_dry_run => Ok(redis.check_erase_tenant(tenant).await?),
                Some(tenant) => Ok(redis.erase_tenant(tenant).await?),
                None => anyhow::bail!(
                    "labels are only in the database: pass --database-url, or erase a whole --tenant"
                ),
            },
        }
    }
}
