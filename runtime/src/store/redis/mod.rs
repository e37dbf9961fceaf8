//! Records in Redis or Valkey, for reserve methods without steps.
//!
//! Each operation is one script, so it is one round trip, atomic, and timed by the server's clock
//! alone. A record lasts only as long as Redis keeps it: one that is evicted, or lost in a restart
//! or a failover, lets its key run again.

pub(crate) mod client;
mod durability;
mod erase;
#[cfg(feature = "encryption")]
mod keys;
mod scan;
pub(crate) mod target;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redis::{FromRedisValue, Script, ScriptInvocation};

use self::client::RedisClient;
use self::durability::Allowed;
use self::target::{Target, from_clients};
use super::{Claim, Owner, Record, RecordKey, State, Store, StoreError, StoreErrorKind};
use crate::base::{InvalidSetting, MAX_DURATION};

/// The lowest that `proto-max-bulk-len` can be set.
const LEAST_BULK_LIMIT: usize = 1 << 20;

static OPERATE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("records.lua")));

/// Deletes a record unless it has another owner than `ARGV[1]`, and says whether it is gone.
static DELETE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local owner = redis.pcall('HGET', KEYS[1], 'owner')
         if type(owner) == 'string' and #owner == 16 and owner ~= ARGV[1] then return 0 end
         redis.call('DEL', KEYS[1])
         return 1",
    )
});

/// Says whether a value of `ARGV[1]` + 1 bytes is over `proto-max-bulk-len`. `CONFIG` is often withheld, but `GETBIT` refuses
/// an offset past that limit.
static IS_TOO_LARGE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local bit = redis.pcall('GETBIT', KEYS[1], string.format('%d', ARGV[1] * 8))
         return type(bit) == 'table' and string.find(bit.err, 'out of range') ~= nil",
    )
});

/// A [`Store`] that replicas share through Redis. It connects on first use, and again whenever it
/// has to. Clones share the connection.
///
/// Redis must run with `maxmemory-policy noeviction` and `appendonly yes`. Otherwise the runtime does not build and new
/// keys are refused, unless you [`allow_eviction`](Self::allow_eviction) or [`allow_no_aof`](Self::allow_no_aof).
/// To lose nothing when its machine fails, it also needs `appendfsync always`.
///
/// ```
/// # use onceward::{Runtime, store::RedisStore};
/// let builder = Runtime::builder().single_tenant().store(RedisStore::new("redis://127.0.0.1")?);
/// # Ok::<_, onceward::InvalidSetting>(())
/// ```
///
/// Each new key is checked against those settings, so a failover or a `CONFIG SET` is noticed at once. The check reads `INFO`. If your user cannot
/// have `+info`, check the settings yourself and allow both.
///
/// A record is a hash at `<prefix>record:<id in hex>`, which Redis expires. Erasing and rekeying use `SCAN`, which can skip a record while a cluster
/// moves slots, so do not run them during that.
#[derive(Clone)]
#[must_use]
pub struct RedisStore {
    client: Arc<RedisClient>,
    prefix: String,
    timeout: Duration,
    allowed: Allowed,
}

impl RedisStore {
    /// A store on the server at `url`. For more control, or for Sentinel or Cluster, convert one
    /// of the redis crate's clients instead.
    ///
    /// # Errors
    /// If `url` is not a Redis URL.
    pub fn new(url: &str) -> Result<Self, InvalidSetting> {
        client::open(url).map(Self::from)
    }

    /// What every key starts with. The default is `onceward:`. Changing it hides every record.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The longest that an operation waits for Redis. The default is 2 s. Keep it under a third of
    /// the shortest lease, so that a renewal that meets a dead connection has time for a new one.
    ///
    /// # Errors
    /// If it is under 1 ms or over 10 years.
    pub fn timeout(self, timeout: Duration) -> Result<Self, InvalidSetting> {
        InvalidSetting::check_duration("timeout", timeout)?;
        Ok(Self { timeout, ..self })
    }

    fn on(&self, script: &'static Script, key: &RecordKey) -> ScriptInvocation<'static> {
        let hex: String = key.id().map(|byte| format!("{byte:02x}")).concat();
        script.key(format!("{}record:{hex}", self.prefix))
    }

    fn operation(&self, name: &str, claim: &Claim) -> ScriptInvocation<'static> {
        let millis = |span: Duration| span.min(MAX_DURATION).as_nanos().div_ceil(1_000_000);
        let mut script = self.on(&OPERATE, claim.key());
        script.arg((name, &claim.owner().as_bytes()[..], millis(claim.lease()), millis(claim.ttl())));
        script
    }

    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, StoreError> {
        self.client.run(script, self.timeout).await.map_err(StoreError::unavailable)
    }

    fn on_target(target: Target) -> Self {
        Self {
            client: Arc::new(RedisClient::new(target, "store")),
            prefix: client::PREFIX.to_owned(),
            timeout: Duration::from_secs(2),
            allowed: Allowed::default(),
        }
    }
}

from_clients!(RedisStore);

#[async_trait]
impl Store for RedisStore {
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError> {
        let (key, mut script) = (claim.key(), self.operation("reserve", claim));
        let replacing = replacing.as_ref().map_or(&[][..], |owner| owner.as_bytes());
        script.arg((replacing, &claim.fingerprint()[..], key.tenant(), key.method(), key.key()));
        let row = Option::<Row>::from_redis_value(self.run_checked(&mut script).await?);
        Ok(row.map_err(StoreError::unavailable)?.map(record))
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.run(&self.operation("renew", claim)).await
    }

    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError> {
        // Ask first. Redis would answer a value that is too large by closing the connection, which other calls share.
        if outcome.len() > LEAST_BULK_LIMIT
            && self.run(self.on(&IS_TOO_LARGE, claim.key()).arg(outcome.len() - 1)).await?
        {
            let error = StoreError::new("the outcome is over Redis's `proto-max-bulk-len`");
            return Err(error.with_kind(StoreErrorKind::TooLarge));
        }
        self.run(self.operation("complete", claim).arg(&outcome[..])).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.run(&self.operation("release", claim)).await
    }

    async fn free(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.run(&self.operation("free", claim)).await
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError> {
        Ok(self.run::<Option<Row>>(self.on(&OPERATE, key).arg("get")).await?.map(record))
    }

    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        // A script may be sent twice. The second must spare the record of a call that began in between.
        let Some(record) = self.get(key).await? else { return Ok(false) };
        let is_gone: bool = self.run(self.on(&DELETE, key).arg(&record.owner.as_bytes()[..])).await?;
        is_gone
            .then_some(true)
            .ok_or_else(|| StoreError::unavailable("another call has taken the key meanwhile"))
    }
}

/// State, owner, fingerprint and outcome, then age, lease left and time to expiry in milliseconds.
type Row = (Vec<u8>, Vec<u8>, Vec<u8>, Option<Vec<u8>>, i64, i64, i64);

fn record((state, owner, fingerprint, outcome, age, lease_left, expires_in): Row) -> Record {
    // Redis gives -1 for a key whose expiry someone has removed.
    let span = |millis: i64| millis.try_into().map_or(MAX_DURATION, Duration::from_millis);
    let state = match (&*state, outcome) {
        (b"reserved", _) => State::Reserved { lease_left: span(lease_left) },
        (b"released", _) => State::Released,
        (b"completed", Some(outcome)) => State::Completed { outcome: outcome.into() },
        _ => State::Spent,
    };
    let owner = Owner::from_bytes(owner.try_into().unwrap_or_default());
    Record::new(state, fingerprint.into(), owner, span(age), span(expires_in))
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("allowed", &self.allowed)
            .finish_non_exhaustive()
    }
}
