//! Asking Citus which shard has a tenant, and which tenants can be reached while a worker is down.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Citus;
use crate::base::{DbErrorKind, DbResult, lock};
use crate::db::query::Columns;
use crate::db::shard::Wanted;
use crate::db::{Begin, Database, Purpose, Query, Shard, query};

/// For how long workers that did not answer are left alone. Asking a silent one takes two seconds.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// How long a poll of all shards may take before we look for a worker that is down. One that has gone silent raises no error
/// on the connections that the coordinator has open to it.
const POLL_LIMIT: Duration = Duration::from_secs(3);

/// The most tenants that are found on one shard. They are drawn at random, so each has its turn.
const TENANTS_OF_A_SHARD: usize = 64;

/// The workers that did not answer when they were last asked, each as its host and port.
#[derive(Clone)]
pub(super) struct Outage {
    workers: Vec<String>,
    asked_at: Instant,
}

impl Citus {
    /// Gives each tenant with the id of its shard. The coordinator answers it alone.
    pub(in crate::db) fn shards_of(&self, database: &Database, tenants: &[&str]) -> Query<(String, i64)> {
        query! { database.sql,
            "SELECT name, get_shard_id_for_distribution_column({table}::regclass, name::{tenant_type}) FROM unnest(ARRAY [{names}]) AS name",
            table = database.qualified("onceward_records"), tenant_type = Columns(self.tenant_type.name()), names = tenants,
        }
    }

    /// See [`Database::across_shards`].
    pub(in crate::db) async fn read_what_answers<T, F>(
        &self,
        database: &Arc<Database>,
        wanted: Wanted,
        read: impl Fn(Shard) -> F,
    ) -> DbResult<T>
    where
        F: Future<Output = DbResult<T>>,
    {
        let known = lock(&self.outage).clone();
        if known.is_none() {
            match read(Shard::any()).await {
                // A silent worker shows only as a time-out, which may be of either kind.
                Err(error) if matches!(error.kind, DbErrorKind::Unavailable | DbErrorKind::Other) => {
                    database.health.worker_failed(&error);
                }
                result => return result,
            }
        }
        let outage = match known.filter(|outage| outage.asked_at.elapsed() < ASK_AGAIN_AFTER) {
            Some(outage) => outage,
            None => Outage { workers: silent_workers(database).await?, asked_at: Instant::now() },
        };
        *lock(&self.outage) = Some(outage.clone());
        let tenants = reachable_tenants(database, wanted, &outage).await?;
        let result = read(Shard::of(&database.sql, tenants.iter().map(String::as_str))).await;
        // Only now, so that a cluster which is merely slow has had one read with no `POLL_LIMIT`.
        if outage.workers.is_empty() {
            *lock(&self.outage) = None;
        }
        result
    }

    /// When the statements of the transaction that `begin` describes are to be stopped.
    pub(in crate::db) fn timeout_of(&self, begin: &Begin) -> Option<Instant> {
        let polls_all = begin.purpose == Purpose::Poll && lock(&self.outage).is_none();
        begin.timeout.into_iter().chain(polls_all.then(|| Instant::now() + POLL_LIMIT)).min()
    }
}

async fn silent_workers(database: &Arc<Database>) -> DbResult<Vec<String>> {
    let silent =
        "SELECT nodename || ':' || nodeport FROM run_command_on_workers('SELECT 1') WHERE NOT success";
    database.fetch(Begin::background(Purpose::Read, "shards"), Query::plain(silent)).await
}

/// Tenants that have `wanted` rows on a shard which answers. Each shard is asked on a new connection, which has none of our settings.
///
/// `run_command_on_shards` would wait for each shard of a silent worker in turn.
async fn reachable_tenants(
    database: &Arc<Database>,
    wanted: Wanted,
    outage: &Outage,
) -> DbResult<Vec<String>> {
    let command = format!(
        "SELECT CASE WHEN set_config('onceward.relay', 'on', true) = set_config('onceward.sweep', 'on', true) THEN \
         (SELECT json_agg(tenant::text) FROM (SELECT tenant FROM %s, (SELECT {} AS now) AS clock WHERE {} \
         GROUP BY tenant ORDER BY random() LIMIT {TENANTS_OF_A_SHARD}) AS tenants) END",
        database.sql.engine.now(),
        wanted.condition,
    );
    let tenants = query! { database.sql,
        "SELECT json_array_elements_text(result::json) FROM (\
            SELECT array_agg(nodename) AS hosts, array_agg(nodeport) AS ports, array_agg(format({command}, shard_name(logicalrelid, shardid))) AS commands \
            FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid) \
            WHERE logicalrelid = {table}::regclass AND nodename || ':' || nodeport <> ALL (string_to_array({silent}, ' '))) AS shards, \
         master_run_on_worker(hosts, ports, commands, true) WHERE success AND result <> ''",
        table = database.qualified(wanted.table), command = command, silent = outage.workers.join(" "),
    };
    database.fetch(Begin::background(Purpose::Read, "shards"), tenants).await
}
