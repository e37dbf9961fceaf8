//! The two services' own tables, read past every proxy.

use onceward_tests::{Database, Engine};

use crate::history::{
    ACCOUNTS_PER_TENANT, Books, Entry, Finding, Key, Notice, OPENING_BALANCE, ORDER_KEYS, Reversal, TENANTS,
};

/// The last release's server writes to `accounts` and `journal`, so it must still find their columns.
/// `replies` is for the wrong service that keeps records of its own.
const BANK_TABLES: &str = "
    CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL, tenant BIGINT NOT NULL);
    CREATE TABLE journal (
        id BIGINT PRIMARY KEY, tenant BIGINT NOT NULL, method BIGINT NOT NULL, number BIGINT NOT NULL,
        attempt BIGINT NOT NULL, account BIGINT NOT NULL, amount BIGINT NOT NULL
    );
    CREATE TABLE reversals (
        tenant BIGINT NOT NULL, method BIGINT NOT NULL, number BIGINT NOT NULL,
        ordinal BIGINT NOT NULL, account BIGINT NOT NULL, amount BIGINT NOT NULL
    );
    CREATE TABLE findings (tenant BIGINT NOT NULL, method BIGINT NOT NULL, number BIGINT NOT NULL, finding BIGINT NOT NULL);
    CREATE INDEX journal_by_number ON journal (number);
    CREATE INDEX reversals_by_number ON reversals (number);
    CREATE TABLE replies (name VARCHAR(64) PRIMARY KEY, reply TEXT NOT NULL)";

/// Both services have these. `ordinals` counts the notices of each order key.
const NOTICE_TABLES: &str = "
    CREATE TABLE notices (
        tenant BIGINT NOT NULL, method BIGINT NOT NULL, number BIGINT NOT NULL,
        debit BIGINT NOT NULL, order_key BIGINT NOT NULL, ordinal BIGINT NOT NULL
    );
    CREATE TABLE ordinals (
        tenant BIGINT NOT NULL, order_key BIGINT NOT NULL, ordinal BIGINT NOT NULL,
        PRIMARY KEY (tenant, order_key)
    )";

pub async fn create(bank: &Database, clearing: &Database) {
    let accounts: Vec<_> = (0..TENANTS * ACCOUNTS_PER_TENANT)
        .map(|id| format!("({id}, {OPENING_BALANCE}, {})", id / ACCOUNTS_PER_TENANT))
        .collect();
    bank.execute(&format!("{BANK_TABLES}; INSERT INTO accounts VALUES {}", accounts.join(", "))).await;

    let of_tenant = |tenant| (1..=ORDER_KEYS).map(move |key| format!("({tenant}, {key}, 0)"));
    let ordinals = (0..TENANTS).flat_map(of_tenant).collect::<Vec<_>>().join(", ");
    for database in [bank, clearing] {
        database.execute(&format!("{NOTICE_TABLES}; INSERT INTO ordinals VALUES {ordinals}")).await;
        if database.engine() == Engine::Sqlite {
            database.execute("PRAGMA journal_mode = WAL").await;
        }
    }
}

/// Distributes both services' tables over Citus, and onceward's with them. The partner's tenants have names, so a tenant is text.
pub async fn distribute(bank: &Database, clearing: &Database) {
    for table in ["accounts", "journal"] {
        bank.execute(&format!(
            "ALTER TABLE {table} DROP CONSTRAINT {table}_pkey, ADD PRIMARY KEY (id, tenant)"
        ))
        .await;
    }
    bank.execute("DROP TABLE replies").await;
    for (database, own) in [(bank, &["accounts", "journal", "reversals", "findings"][..]), (clearing, &[])] {
        database.execute("DROP TABLE effects, counters").await;
        database.add_workers().await;
        for table in own.iter().chain(&["notices", "ordinals"]) {
            database.execute(&format!("ALTER TABLE {table} ALTER tenant TYPE text")).await;
            database.execute(&format!("SELECT create_distributed_table('{table}', 'tenant')")).await;
        }
        database.distribute_with("notices").await.expect("onceward's tables are distributed");
    }
}

pub async fn read(bank: &Database, clearing: &Database) -> Books {
    let balances = "SELECT balance AS v FROM accounts ORDER BY id";
    Books {
        balances: bank.connect().await.numbers(balances).await.expect("the accounts can be read"),
        journal: (rows(bank, "journal", ["id", "attempt", "account", "amount"]).await)
            .map(|(key, [id, attempt, account, change])| Entry { id, key, attempt, account, change })
            .collect(),
        reversals: (rows(bank, "reversals", ["ordinal", "account", "amount"]).await)
            .map(|(key, [ordinal, account, change])| Reversal { key, ordinal, account, change })
            .collect(),
        findings: (rows(bank, "findings", ["finding"]).await)
            .map(|(key, [number])| (key, Finding::ALL[usize::try_from(number).expect("it is an index")]))
            .collect(),
        sent: notices(bank).await,
        cleared: notices(clearing).await,
    }
}

async fn notices(database: &Database) -> Vec<Notice> {
    let rows = rows(database, "notices", ["debit", "order_key", "ordinal"]).await;
    rows.map(|(key, [debit, order_key, ordinal])| Notice { key, debit, order_key, ordinal }).collect()
}

/// Each row's key, with its `columns`.
async fn rows<const N: usize>(
    database: &Database,
    table: &str,
    columns: [&str; N],
) -> impl Iterator<Item = (Key, [i64; N])> {
    let columns = [&["tenant", "method", "number"][..], &columns].concat();
    let row = if database.engine().is_mysql() {
        format!("CONCAT_WS(' ', {})", columns.join(", "))
    } else {
        columns.join(" || ' ' || ")
    };
    database.texts(&format!("SELECT {row} AS v FROM {table}")).await.into_iter().map(|row| {
        let mut numbers = row.split(' ').map(|number| number.parse().expect("the columns are integers"));
        let mut next = || numbers.next().expect("the row has every column");
        (Key { tenant: next(), method: next(), number: next() }, [(); N].map(|()| next()))
    })
}
