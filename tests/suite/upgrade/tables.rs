//! Reading a database's tables whole, on any engine.

use onceward::migrations::{self, outbox, recovery};

use crate::support::prelude::*;

/// The scripts of the records, of the outbox and of recovery. Each list has format 1's, and then format 2's.
pub fn scripts(engine: Engine) -> [&'static [&'static str]; 3] {
    match engine {
        Engine::Sqlite => [migrations::SQLITE, outbox::SQLITE, recovery::SQLITE],
        Engine::Postgres | Engine::PgBouncer => [migrations::POSTGRES, outbox::POSTGRES, recovery::POSTGRES],
        Engine::Mariadb | Engine::Mysql => [migrations::MYSQL, outbox::MYSQL, recovery::MYSQL],
    }
}

/// A database with none of onceward's tables, even under `ONCEWARD_PARTITIONED`.
pub async fn empty(engine: Engine) -> Database {
    let db = Database::new(engine).await;
    if engine.is_postgres() {
        db.execute("DROP TABLE IF EXISTS onceward_steps, onceward_records, onceward_schema").await;
    }
    db
}

/// A connection from which our policies for row-level security hide no record, outbox call or row of recovery's.
pub async fn unrestricted(db: &Database) -> Box<dyn Sql> {
    let mut connection = db.connect().await;
    if db.engine().is_postgres() {
        connection.execute("SET onceward.sweep = 'on'; SET onceward.relay = 'on'").await.unwrap();
    }
    connection
}

/// The same as [`Database::count`], on such a connection.
pub async fn count(db: &Database, rows: &str) -> i64 {
    unrestricted(db).await.numbers(&format!("SELECT COUNT(*) AS v FROM {rows}")).await.unwrap()[0]
}

/// Every column, index, constraint and trigger of onceward's.
pub async fn shape(db: &Database) -> Vec<String> {
    let queries: &[&str] = match db.engine() {
        Engine::Sqlite => &["SELECT sql AS v FROM sqlite_master WHERE name LIKE 'onceward%'"],
        Engine::Postgres | Engine::PgBouncer => &[
            "SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default) AS v \
             FROM information_schema.columns WHERE table_name LIKE 'onceward%'",
            "SELECT indexdef AS v FROM pg_indexes WHERE tablename LIKE 'onceward%'",
            "SELECT concat_ws(' ', conrelid::regclass, pg_get_constraintdef(oid)) AS v FROM pg_constraint \
             WHERE conrelid::regclass::text LIKE 'onceward%'",
            "SELECT concat_ws(' ', relname, reloptions) AS v FROM pg_class WHERE relname LIKE 'onceward%'",
        ],
        Engine::Mariadb | Engine::Mysql => &[
            "SELECT CONCAT_WS(' ', table_name, column_name, column_type, collation_name, is_nullable, column_default) AS v \
             FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name LIKE 'onceward%'",
            "SELECT CONCAT_WS(' ', table_name, index_name, non_unique, seq_in_index, column_name) AS v \
             FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name LIKE 'onceward%'",
            "SELECT CONCAT_WS(' ', table_name, referenced_table_name, delete_rule) AS v \
             FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()",
        ],
    };
    let (mut connection, mut shape) = (db.connect().await, Vec::new());
    for query in queries {
        shape.extend(connection.texts(query).await.unwrap());
    }
    assert!(shape.iter().any(|line| line.contains("sweep_at")), "{shape:?}");
    shape.sort();
    shape
}

/// The [`shape`] of a database in which today's code has made every table.
pub async fn fresh_shape(engine: Engine) -> Vec<String> {
    let db = empty(engine).await;
    Probe::on(&db).recovery().start().await;
    shape(&db).await
}

/// An `INSERT` for each row of `table`, in a fixed order. There are none if it is missing.
pub async fn rows(db: &Database, table: &str) -> Vec<String> {
    let literals = match db.engine() {
        Engine::Sqlite => {
            format!("SELECT 'quote(' || name || ')' AS v FROM pragma_table_info('{table}') ORDER BY cid")
        }
        Engine::Postgres | Engine::PgBouncer => format!(
            "SELECT 'quote_nullable(' || column_name || ')' AS v FROM information_schema.columns \
             WHERE table_name = '{table}' ORDER BY ordinal_position"
        ),
        Engine::Mariadb | Engine::Mysql => format!(
            r#"SELECT REPLACE(IF(data_type RLIKE 'binary|blob', 'IF(# IS NULL, "NULL", CONCAT("x", QUOTE(HEX(#))))', 'QUOTE(#)'), '#', column_name) AS v
               FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = '{table}' ORDER BY ordinal_position"#
        ),
    };
    let mut connection = db.connect().await;
    let literals = connection.texts(&literals).await.unwrap().join(", ");
    if literals.is_empty() {
        return Vec::new();
    }
    let mut rows =
        connection.texts(&format!("SELECT concat_ws(', ', {literals}) AS v FROM {table}")).await.unwrap();
    rows.sort();
    rows.iter().map(|values| format!("INSERT INTO {table} VALUES ({values});")).collect()
}

/// The [`rows`] that calls have written, in an order in which they can be inserted.
pub async fn data(db: &Database) -> Vec<String> {
    let mut all = Vec::new();
    for table in ["records", "steps", "outbox", "outbox_orders", "recovery"] {
        all.extend(rows(db, &format!("onceward_{table}")).await);
    }
    all
}

/// All that a migration could change.
pub async fn snapshot(db: &Database) -> Vec<String> {
    [shape(db).await, rows(db, "onceward_schema").await, data(db).await].concat()
}
