//! Moving our tables, with all that they hold, to the shards of one of the user's.

use std::sync::Arc;

use super::layout::{Distribution, distribution_of, has_extension, refusal};
use super::{DISTRIBUTED_TABLES, TenantType};
use crate::base::DbResult;
use crate::db::migrations::ALL_SETS;
use crate::db::schema::TAKE_TURN;
use crate::db::{Begin, Command, Database, Permission, Purpose, Query, Session, query, retry_conflicts};
use crate::store::StoreError;

const WIDEN_KEYS: &str = include_str!("../../../migrations/citus/widen_keys.sql");

/// A foreign key can be made only once both of its tables are distributed.
const FOREIGN_KEYS: [(&str, &str); 3] =
    [("onceward_steps", "CASCADE"), ("onceward_recovery", "NO ACTION"), ("onceward_operations", "CASCADE")];

/// These have no tenant, and stay on the coordinator.
const LOCAL_TABLES: [&str; 2] = ["onceward_schema", "onceward_schedules"];

/// Creates all of our tables, and distributes them like the user's `table`, in one transaction. If they are already, it changes nothing.
pub(crate) async fn distribute(database: &Arc<Database>, table: &str) -> Result<(), StoreError> {
    let read = || Begin::own(Purpose::Read, "");
    if database.fetch(read(), has_extension()).await? != [true] {
        return Err(StoreError::new(
            "this database does not have Citus: run `CREATE EXTENSION citus` on every node",
        ));
    }
    let Some(theirs) = database.fetch(read(), distribution_of(&database.sql, table)).await?.pop() else {
        let fix = format!(
            "`{table}` is not a distributed table: call `create_distributed_table` for it, on its tenant's column"
        );
        return Err(StoreError::new(fix));
    };
    let Some(tenant_type) = TenantType::parse(&theirs.column_type) else {
        let why = format!(
            "`{table}` is distributed by a column of type {}, and a tenant must be text, uuid or bigint",
            theirs.column_type
        );
        return Err(StoreError::new(why));
    };
    for set in ALL_SETS {
        database.open_tables(set, database.options.permission.max(Permission::Migrate)).await?;
    }
    Ok(retry_conflicts(|| try_to_distribute(database, table, &theirs, tenant_type)).await?)
}

async fn try_to_distribute(
    database: &Arc<Database>,
    table: &str,
    theirs: &Distribution,
    tenant_type: TenantType,
) -> DbResult<()> {
    let (sql, mut session) = (&database.sql, database.session(Begin::own(Purpose::Migrate, "")).await?);
    session.flush().await?;
    let ours = distribution_of(sql, &database.qualified("onceward_records"));
    match session.queue(Command::script(TAKE_TURN)).fetch(ours).await?.pop() {
        Some(ours) if ours.colocation == theirs.colocation => return session.commit().await.map(drop),
        Some(_) => {
            return Err(refusal(format!(
                "onceward's tables are distributed already, and not with `{table}`"
            )));
        }
        None => {}
    }
    for setting in [
        format!("search_path = {}", sql.schema.trim_end_matches('.')),
        "citus.multi_shard_modify_mode = sequential".to_owned(),
        format!("onceward.tenant_type = '{}'", tenant_type.name()),
        format!("onceward.nobody = '{}'", tenant_type.nobody()),
    ] {
        run(&mut session, format!("SET LOCAL {setting}")).await?;
    }
    // A policy that binds the tables' owner would keep rows from being checked and copied.
    let forced: Query<String> = query! { sql,
        "SELECT relname::text FROM pg_class WHERE relforcerowsecurity AND relnamespace = quote_ident(current_schema())::regnamespace AND relname IN ({names})",
        names = &DISTRIBUTED_TABLES[..],
    };
    let forced = session.fetch(forced).await?;
    run(&mut session, format!("LOCK TABLE {}", DISTRIBUTED_TABLES.join(", "))).await?;
    for name in &forced {
        run(&mut session, format!("ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY")).await?;
    }
    run(&mut session, WIDEN_KEYS.to_owned()).await?;
    for name in DISTRIBUTED_TABLES {
        let beside = format!("colocate_with => {}::regclass::text", theirs.table_id);
        run(&mut session, format!("SELECT create_distributed_table('{name}', 'tenant', {beside})")).await?;
        // The coordinator would otherwise keep a copy that no sweep and no erasure reaches.
        run(&mut session, format!("SELECT truncate_local_data_after_distributing_table('{name}')")).await?;
    }
    for (name, action) in FOREIGN_KEYS {
        let key = format!("(record_id, tenant) REFERENCES onceward_records (id, tenant) ON DELETE {action}");
        run(
            &mut session,
            format!("ALTER TABLE {name} ADD CONSTRAINT {name}_record_id_fkey FOREIGN KEY {key}"),
        )
        .await?;
    }
    for name in &forced {
        run(&mut session, format!("ALTER TABLE {name} FORCE ROW LEVEL SECURITY")).await?;
    }
    for name in LOCAL_TABLES {
        let is_plain = format!("'{name}'::regclass NOT IN (SELECT logicalrelid FROM pg_dist_partition)");
        run(&mut session, format!("SELECT citus_add_local_table_to_metadata('{name}') WHERE {is_plain}"))
            .await?;
    }
    session.commit().await.map(drop)
}

/// Citus sends the workers the whole message that a change to a table came in, so each goes alone.
async fn run(session: &mut Session, statement: String) -> DbResult<()> {
    session.queue(Command::Script(statement.into())).flush().await.map(drop)
}
