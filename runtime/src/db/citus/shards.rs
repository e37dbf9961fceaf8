//! Asking Citus which shard has a tenant, and which tenants can be reached while a worker is down.

use std::sync::Arc;

use super::Citus;
use crate::base::DbResult;
use crate::db::query::Columns;
use crate::db::shard::Wanted;
use crate::db::{Begin, Database, Purpose, Query, query};

/// The most tenants that are found on one shard. They are drawn at random, so each has its turn.
const TENANTS_OF_A_SHARD: usize = 64;

impl Citus {
    /// Gives each tenant with the id of its shard. The coordinator answers it alone.
    pub(in crate::db) fn shards_of(&self, database: &Database, tenants: &[&str]) -> Query<(String, i64)> {
        query! { database.sql,
            "SELECT name, get_shard_id_for_distribution_column({table}::regclass, name::{tenant_type}) FROM unnest(ARRAY [{names}]) AS name",
            table = database.qualified("onceward_records"), tenant_type = Columns(self.tenant_type.name()), names = tenants,
        }
    }
}

/// Tenants that have `wanted` rows on a shard which answers. Each shard is asked on a new connection, which has none of our settings.
pub(in crate::db) async fn reachable_tenants(
    database: &Arc<Database>,
    wanted: Wanted,
) -> DbResult<Vec<String>> {
    let command = format!(
        "SELECT CASE WHEN set_config('onceward.relay', 'on', true) = set_config('onceward.sweep', 'on', true) THEN \
         (SELECT json_agg(tenant::text) FROM (SELECT tenant FROM %s, (SELECT {} AS now) AS clock WHERE {} \
         GROUP BY tenant ORDER BY random() LIMIT {TENANTS_OF_A_SHARD}) AS tenants) END",
        database.sql.engine.now(),
        wanted.condition,
    );
    let tenants = query! { database.sql,
        "SELECT json_array_elements_text(result::json) FROM run_command_on_shards({table}::regclass, {command}) WHERE success AND result <> ''",
        table = database.qualified(wanted.table), command = command,
    };
    database.fetch(Begin::background(Purpose::Poll, "shards"), tenants).await
}
