//! The Redis in which a service keeps records. Only `erase`, `rekey` and `status --keys` look there.

use anyhow::{Context, Result};
use onceward::store::RedisStore;

/// It has no `Debug`, since the URL may hold a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Redis")]
#[group(id = "redis")]
#[expect(clippy::struct_field_names, reason = "each is the name of a flag")]
pub struct Options {
    /// The `redis://` or `rediss://` URL of the service's `RedisStore`, if it has one. Under Sentinel, give the primary's
    #[arg(long, value_name = "URL", env = "ONCEWARD_REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,
    /// What that store's keys start with [default: onceward:]
    #[arg(long, value_name = "TEXT", requires = "redis_url")]
    redis_prefix: Option<String>,
    /// The URL is that of a node of a Redis Cluster
    #[arg(long, requires = "redis_url")]
    redis_cluster: bool,
}

impl Options {
    /// It connects on first use.
    pub fn store(&self) -> Result<Option<RedisStore>> {
        let Some(url) = self.redis_url.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
        // It fails only if the program that has called us chose a provider first.
        #[expect(deprecated, reason = "the other provider needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut store = RedisStore::new(url)?;
        if self.redis_cluster {
            store = redis::cluster::ClusterClient::new([url]).context("cannot use that cluster")?.into();
        }
        // This program reserves no key, so how safely Redis keeps them is for the service to check.
        let store = store.allow_eviction().allow_no_aof().timeout(std::time::Duration::from_secs(30))?;
        Ok(Some(self.redis_prefix.iter().fold(store, RedisStore::prefix)))
    }
}
