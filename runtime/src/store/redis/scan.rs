//! Going through every record, and rewriting one in place. An erasure and a rekey are made of those two.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::Script;
use tokio::time::Instant;

use super::{RedisStore, client::within};
use crate::format::cipher::layout::HEADER_BYTES;
use crate::store::StoreError;

/// How many records are worked on at once, and how long one step of the scan may take.
const AT_ONCE: usize = 32;
const SCAN_LIMIT: Duration = Duration::from_secs(30);

/// Gives nothing for a record of another tenant than `ARGV[1]`, unless `ARGV[2]` says that any will do. It cuts the outcome at `ARGV[3]`.
static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then return nil end
         local tenant, state, owner, fingerprint = unpack(redis.call('HMGET', KEYS[1], 'tenant', 'state', 'owner', 'fingerprint'))
         if ARGV[2] ~= '1' and tenant ~= ARGV[1] then return nil end
         local outcome = redis.call('HGET', KEYS[1], 'outcome')
         return { state or '', owner or '', fingerprint or '', outcome and outcome:sub(1, tonumber(ARGV[3])) }",
    )
});

/// Sets the fields after the first three arguments, unless the record's state, owner or fingerprint has changed. It keeps its expiry.
static REWRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local state, owner, fingerprint = unpack(redis.call('HMGET', KEYS[1], 'state', 'owner', 'fingerprint'))
         if not state or state ~= ARGV[1] or (owner or '') ~= ARGV[2] or (fingerprint or '') ~= ARGV[3] then return 0 end
         redis.call('HSET', KEYS[1], unpack(ARGV, 4))
         return 1",
    )
});

/// A record as it was read. Its outcome cannot change unless one of its other fields does.
pub(super) struct Scanned {
    pub state: Bytes,
    owner: Bytes,
    pub fingerprint: Bytes,
    pub outcome: Option<Bytes>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcomes {
    Heads,
    #[cfg(feature = "encryption")]
    Whole,
}

impl RedisStore {
    /// Gives `take` the result of `work` for each record's name in Redis. Redis may give a name twice while it resizes its tables, and
    /// a cluster may skip one that is moving to another shard.
    pub(super) async fn scan<T, F>(
        &self,
        work: impl Fn(String) -> F,
        mut take: impl FnMut(T),
    ) -> Result<(), StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let literal: String = self
            .prefix
            .chars()
            .flat_map(|c| ['\\', c].into_iter().skip(usize::from(!"*?[]\\".contains(c))))
            .collect();
        let pattern = format!("{literal}record:{}", "[0-9a-f]".repeat(64));
        let mut connection = self.client.connect_apart().await.map_err(StoreError::unavailable)?;
        let shards = within(Instant::now() + SCAN_LIMIT, connection.shards())
            .await
            .map_err(StoreError::unavailable)?;
        for shard in shards {
            let mut cursor = Some(0_u64);
            while let Some(start) = cursor {
                let scan = redis::cmd("SCAN").arg((start, "MATCH", &pattern, "COUNT", 1000)).clone();
                let page = within(Instant::now() + SCAN_LIMIT, connection.send_to(shard, scan)).await;
                let (next, names): (u64, Vec<String>) = page
                    .and_then(|page| Ok(redis::from_redis_value(page)?))
                    .map_err(StoreError::unavailable)?;
                let results: Vec<T> =
                    stream::iter(names).map(&work).buffer_unordered(AT_ONCE).try_collect().await?;
                results.into_iter().for_each(&mut take);
                cursor = Some(next).filter(|next| *next != 0);
            }
        }
        Ok(())
    }

    /// `None` if the record is gone, or is not of `tenant`.
    pub(super) async fn read(
        &self,
        name: &str,
        tenant: Option<&str>,
        outcomes: Outcomes,
    ) -> Result<Option<Scanned>, StoreError> {
        type Fields = (Vec<u8>, Vec<u8>, Vec<u8>, Option<Vec<u8>>);
        let end = if outcomes == Outcomes::Heads { HEADER_BYTES.cast_signed() } else { -1 };
        let fields: Option<Fields> =
            self.run(READ.key(name).arg((tenant.unwrap_or_default(), tenant.is_none(), end))).await?;
        Ok(fields.map(|(state, owner, fingerprint, outcome)| Scanned {
            state: state.into(),
            owner: owner.into(),
            fingerprint: fingerprint.into(),
            outcome: outcome.map(Into::into),
        }))
    }

    /// Returns `false`, and changes nothing, if the record has changed since it was `read`.
    pub(super) async fn rewrite(
        &self,
        name: &str,
        read: &Scanned,
        fields: &[(&str, Bytes)],
    ) -> Result<bool, StoreError> {
        let mut script = REWRITE.key(name);
        script.arg((&read.state[..], &read.owner[..], &read.fingerprint[..]));
        for (field, value) in fields {
            script.arg((*field, &value[..]));
        }
        self.run(&script).await
    }
}
