//! Keyrings for tests, and looking for a text in all that a database holds.

use std::fmt::Write;

use crate::{Database, Engine};

/// The text of a keyring that has a key for each letter of `keys`, and writes with the key `write` or in `clear`.
///
/// A letter stands for the same key in every test. A process's log is encrypted by whichever runtime started last.
pub fn keyring(keys: &str, write: &str) -> String {
    let entry = |name: &str, digit: char| format!("{name} = {}A=\n", digit.to_string().repeat(42));
    keys.chars()
        .map(|key| entry(&key.to_string(), key))
        .chain([entry("index", 'I'), format!("write = {write}")])
        .collect()
}

/// `bytes` in lower-case hexadecimal.
pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().fold(String::new(), |mut digits, byte| {
        _ = write!(digits, "{byte:02x}");
        digits
    })
}

impl Database {
    /// Dumps every column of every table of onceward's, and names each that holds one of `texts`, as `table.column` without the prefix.
    pub async fn columns_with(&self, texts: &[&str]) -> Vec<String> {
        let columns = match self.engine() {
            Engine::Sqlite => {
                "SELECT t.name || '.' || c.name AS v FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
            }
            // A partition's rows are read through its parent.
            Engine::Postgres | Engine::PgBouncer => {
                "SELECT table_name || '.' || column_name AS v FROM information_schema.columns WHERE table_schema = 'public' \
                 AND table_name NOT IN (SELECT relname FROM pg_class WHERE relispartition)"
            }
            Engine::Mariadb | Engine::Mysql => {
                "SELECT CONCAT(table_name, '.', column_name) AS v FROM information_schema.columns WHERE table_schema = DATABASE()"
            }
        };
        let (mut connection, mut found) = (self.connect().await, Vec::new());
        let columns = connection.texts(columns).await.expect("the catalogue can be read");
        for name in columns.iter().filter_map(|name| name.strip_prefix("onceward_")) {
            let (table, column) = name.split_once('.').expect("it has both");
            let value = if self.engine().is_postgres() {
                format!("{column}::text")
            } else {
                format!("lower(hex({column}))")
            };
            let dump = format!("SELECT {value} AS v FROM onceward_{table} WHERE {column} IS NOT NULL");
            let dump =
                connection.texts(&dump).await.unwrap_or_else(|error| panic!("{dump}: {error}")).join("\n");
            if texts.iter().any(|text| dump.contains(text) || dump.contains(&hex(text))) {
                found.push(name.to_owned());
            }
        }
        found.sort();
        found
    }

    /// The one value of a binary `column` in `rows`, such as `"onceward_steps WHERE name = 'a'"`.
    pub async fn bytes(&self, column: &str, rows: &str) -> Vec<u8> {
        let digits = if self.engine().is_postgres() {
            format!("encode({column}, 'hex')")
        } else {
            format!("hex({column})")
        };
        let [digits] = &self.texts(&format!("SELECT {digits} AS v FROM {rows}")).await[..] else {
            panic!("{rows} is not one row")
        };
        (0..digits.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).expect("it is hexadecimal"))
            .collect()
    }

    /// Sets a binary `column` in `rows`, which must have a `WHERE`.
    pub async fn set_bytes(&self, column: &str, rows: &str, value: &[u8]) {
        let (table, condition) = rows.split_once(" WHERE ").expect("it has a condition");
        let value = if self.engine().is_postgres() {
            format!("decode('{}', 'hex')", hex(value))
        } else {
            format!("x'{}'", hex(value))
        };
        self.execute(&format!("UPDATE {table} SET {column} = {value} WHERE {condition}")).await;
    }
}
