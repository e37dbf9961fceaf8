//! The bank's tables, and what the database says about itself, read past every proxy.

use onceward_tests::{Database, Engine};

use crate::history::{ACCOUNTS_PER_TENANT, Entry, Key, OPENING_BALANCE, TENANTS};

/// `replies` is for the wrong service that keeps records of its own.
const TABLES: &str = "
    CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL);
    CREATE TABLE journal (
        id BIGINT PRIMARY KEY, tenant BIGINT NOT NULL, method BIGINT NOT NULL, number BIGINT NOT NULL,
        attempt BIGINT NOT NULL, account BIGINT NOT NULL, amount BIGINT NOT NULL
    );
    CREATE TABLE replies (name VARCHAR(64) PRIMARY KEY, reply TEXT NOT NULL)";

pub async fn create(database: &Database) {
    database.execute(TABLES).await;
    let accounts: Vec<_> =
        (0..TENANTS * ACCOUNTS_PER_TENANT).map(|id| format!("({id}, {OPENING_BALANCE})")).collect();
    database.execute(&format!("INSERT INTO accounts VALUES {}", accounts.join(", "))).await;
    if database.engine() == Engine::Sqlite {
        database.execute("PRAGMA journal_mode = WAL").await;
    }
}

pub async fn balances(database: &Database) -> Vec<i64> {
    let query = "SELECT balance AS v FROM accounts ORDER BY id";
    database.connect().await.numbers(query).await.expect("the accounts can be read")
}

pub async fn journal(database: &Database) -> Vec<Entry> {
    let columns = ["id", "tenant", "method", "number", "attempt", "account", "amount"];
    let row = if database.engine().is_mysql() {
        format!("CONCAT_WS(' ', {})", columns.join(", "))
    } else {
        columns.join(" || ' ' || ")
    };
    let rows = database.texts(&format!("SELECT {row} AS v FROM journal")).await;
    let parse = |row: &String| {
        let mut numbers = row.split(' ').map(|number| number.parse().expect("the columns are integers"));
        let [id, tenant, method, number, attempt, account, change] =
            columns.map(|_| numbers.next().expect("the row has every column"));
        Entry { id, key: Key { tenant, method, number }, attempt, account, change }
    };
    rows.iter().map(parse).collect()
}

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
             WHERE usename = current_user AND pid <> pg_backend_pid() \
             AND (xact_start IS NOT NULL OR pid IN (SELECT pid FROM pg_locks))"
        }
        Engine::Mariadb | Engine::Mysql => {
            "SELECT CONCAT('a transaction since ', trx_started) AS v FROM information_schema.innodb_trx"
        }
    };
    database.texts(query).await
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
