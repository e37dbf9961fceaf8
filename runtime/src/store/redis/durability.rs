//! Refusing a Redis that can lose records, since a key whose record is lost runs again.
//!
//! The script that makes a record reads `INFO` first. So the check is of the very server that would keep that record, through
//! any failover, resharding or `CONFIG SET`, and needs no `CONFIG`, which managed services withhold. `INFO` does not give
//! `appendfsync`, so that is not checked.

use std::{any::Any, sync::Arc};

use redis::{ScriptInvocation, Value};

use super::{OPERATE, RedisStore};
use crate::store::{RecordKey, StoreError, StoreErrorKind};

/// What the user has said that Redis may do.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Allowed {
    eviction: bool,
    no_aof: bool,
}

impl RedisStore {
    /// Accepts a Redis whose `maxmemory-policy` is not `noeviction`. **When its memory is full it drops records**, even of calls
    /// that are running, and their keys run again.
    pub fn allow_eviction(mut self) -> Self {
        self.allowed.eviction = true;
        self
    }

    /// Accepts a Redis without `appendonly yes`. **A restart then loses every record since the last snapshot**, and their keys
    /// run again.
    pub fn allow_no_aof(mut self) -> Self {
        self.allowed.no_aof = true;
        self
    }

    /// `store` as a `RedisStore`, if it is one. Any other wrapper around one is checked only when a key is reserved.
    pub(crate) fn behind(store: &dyn Any) -> Option<Self> {
        store.downcast_ref().or_else(|| store.downcast_ref::<Arc<Self>>().map(Arc::as_ref)).cloned()
    }

    /// Fails if Redis answers, and can lose records. A Redis that is away does not keep a runtime from starting.
    pub(crate) async fn check(&self) -> Result<(), StoreError> {
        let mut script = self.on(&OPERATE, &RecordKey::new("", "onceward", b"check"));
        match self.run_checked(script.arg("check")).await {
            Err(error) if error.kind() != StoreErrorKind::Unavailable => Err(error),
            _ => Ok(()),
        }
    }

    /// Runs an operation that may answer with the number of a flaw, in place of its result.
    pub(super) async fn run_checked(&self, script: &mut ScriptInvocation<'_>) -> Result<Value, StoreError> {
        let fix = match self.run(script.arg((self.allowed.eviction, self.allowed.no_aof))).await? {
            Value::Int(1) => {
                "Redis may evict records, and their keys would run again: set `maxmemory-policy noeviction`, or accept that \
                 with `.allow_eviction()` on the `RedisStore`"
            }
            Value::Int(2) => {
                "Redis keeps no log, so a restart would lose records and their keys would run again: set `appendonly yes`, or \
                 accept that with `.allow_no_aof()` on the `RedisStore`"
            }
            Value::Int(_) => {
                "Redis does not say whether it can lose records: grant its user `+info`, or check its settings yourself and \
                 call `.allow_eviction().allow_no_aof()` on the `RedisStore`"
            }
            result => return Ok(result),
        };
        Err(StoreError::new(fix))
    }
}
