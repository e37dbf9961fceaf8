//! What a database says about itself, read past every proxy.

use onceward_tests::{Database, Engine};

/// Describes each open transaction. Every lock that a server takes belongs to one.
pub async fn open_transactions(database: &Database) -> Vec<String> {
    let query = match database.engine() {
        Engine::Sqlite => {
            // Only an open transaction, reading or writing, keeps the log from being emptied.
            database.execute("PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE)").await;
            let log = std::fs::metadata(format!("{}-wal", database.url())).map_or(0, |log| log.len());
            return Vec::from_iter((log > 0).then(|| "a transaction holds the write-ahead log".to_owned()));
        }
        Engine::Postgres | Engine::PgBouncer => {
            "SELECT state || ': ' || query AS v FROM pg_stat_activity \
             WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid() \
             AND (xact_start IS NOT NULL OR pid IN (SELECT pid FROM pg_locks))"
        }
        Engine::Mariadb | Engine::Mysql => {
            "SELECT CONCAT('a transaction since ', trx_started) AS v FROM information_schema.innodb_trx"
        }
    };
    database.texts(query).await
}

/// Describes what each session of the database's server is doing or waiting for, the longest wait first.
pub async fn sessions(database: &Database) -> anyhow::Result<Vec<String>> {
    let query = match database.engine() {
        Engine::Sqlite => return Ok(Vec::new()),
        Engine::Postgres | Engine::PgBouncer => {
            "SELECT concat_ws(' ', pid, datname, state, 'for', date_trunc('milliseconds', now() - state_change), \
                 'waits for ' || wait_event, 'blocked by ' || nullif(pg_blocking_pids(pid), '{}')::text, \
                 left(regexp_replace(query, '\\s+', ' ', 'g'), 100)) AS v \
             FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid() \
             ORDER BY state_change"
        }
        Engine::Mariadb | Engine::Mysql => {
            "SELECT CONCAT_WS(' ', id, db, command, 'for', time, 's', state, \
                 CONCAT('in a transaction since ', trx_started), LEFT(info, 100)) AS v \
             FROM information_schema.processlist \
             LEFT JOIN information_schema.innodb_trx ON trx_mysql_thread_id = id \
             WHERE db IS NOT NULL AND id <> CONNECTION_ID() ORDER BY time DESC"
        }
    };
    let sessions = database.try_connect().await?.texts(query).await;
    sessions.map_err(|error| anyhow::anyhow!("{error}"))
}

/// The space that onceward's tables and their indexes take.
pub async fn record_bytes(database: &Database) -> i64 {
    let query = match database.engine() {
        Engine::Sqlite => "SELECT SUM(pgsize) AS v FROM dbstat WHERE name LIKE '%onceward%'",
        Engine::Postgres | Engine::PgBouncer => {
            "SELECT pg_total_relation_size('onceward_records') + pg_total_relation_size('onceward_steps') AS v"
        }
        Engine::Mariadb | Engine::Mysql => {
            database.execute("ANALYZE TABLE onceward_records, onceward_steps").await;
            "SELECT CAST(SUM(data_length + index_length) AS SIGNED) AS v FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name LIKE 'onceward%'"
        }
    };
    database.number(query).await
}
