//! Running on Citus, with our tables distributed by tenant beside the user's. `docs/scaling.md` describes it for users.
//!
//! Every statement about one call names its tenant, so Citus sends it to one worker, and the transaction commits there alone. Work for
//! all tenants goes [one shard at a time](super::shard). What is left for this module is to [`distribute`] the tables, to check their
//! [`layout`], to give a tenant [its column's type](TenantType), and to get our [`settings`] to the workers.

mod distribute;
pub(super) mod layout;
pub(super) mod settings;
mod shards;
mod tenant_type;

use std::sync::Mutex;

pub(crate) use self::distribute::distribute;
pub(crate) use self::tenant_type::TenantType;
use super::Sql;
use crate::base::{DbError, DbErrorKind};

/// The tables that have a tenant, each after those that it refers to.
const DISTRIBUTED_TABLES: [&str; 9] = [
    "onceward_records",
    "onceward_steps",
    "onceward_labels",
    "onceward_history",
    "onceward_outbox",
    "onceward_outbox_orders",
    "onceward_recovery",
    "onceward_events",
    "onceward_operations",
];

/// What start-up has found of a database in which our tables are distributed.
pub(crate) struct Citus {
    pub tenant_type: TenantType,
    /// The pool's own `citus.propagate_set_commands`, which handlers get back.
    propagation: String,
    /// Present from when a read of all shards has failed, until every worker answers.
    outage: Mutex<Option<shards::Outage>>,
}

impl Sql {
    /// On Citus, makes what is in each `/*citus ..*/` comment part of the statement. The schema's name may hold anything.
    pub fn uncomment_for_citus(&self, text: String) -> String {
        if !self.is_distributed() {
            return text;
        }
        let parts = text.split(&self.schema).map(|sql| sql.replace("/*citus ", "").replace("*/", ""));
        parts.collect::<Vec<_>>().join(&self.schema)
    }
}

/// Whether the coordinator has failed to reach a worker. Our own connection is then sound, and other workers may be too.
pub(crate) fn is_of_worker(error: &DbError) -> bool {
    let messages = ["connection to the remote node", "could not establish any connections to the node"];
    error.kind == DbErrorKind::Unavailable && messages.iter().any(|words| error.to_string().contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::{Engine, Query, Value, query};

    #[test]
    fn a_statement_gets_its_comments_and_its_cast_and_leaves_the_schema_alone() {
        let citus = Citus {
            tenant_type: TenantType::Bigint,
            propagation: "none".to_owned(),
            outage: Mutex::default(),
        };
        let sql = Sql { citus: Some(citus), ..Sql::of(Engine::Postgres, "\"/*citus a*/\".") };
        let read: Query = query! { sql, "SELECT tenant/*citus ::text*/ FROM {schema}t WHERE tenant = {tenant}", tenant = "7" };
        assert_eq!(read.text(), "SELECT tenant::text FROM \"/*citus a*/\".t WHERE tenant = ?::bigint");
        assert_eq!(read.statement.values, [Value::Text("7".to_owned())]);
    }
}
