//! The SQL that creates and upgrades onceward's tables, for your own migration tool.
//!
//! Each list holds one script for each version of its tables, oldest first, and a later release only adds to the end. Run each
//! in a transaction: first the records', then the outbox's, then recovery's. [`migrate`](crate::RuntimeBuilder::migrate) runs
//! these same ones.
//!
//! On SQLite a script that has run before fails, and changes nothing. On the other engines it can be run again.
//!
//! ```
//! assert!(onceward::migrations::POSTGRES[0].contains("CREATE TABLE IF NOT EXISTS onceward_records"));
//! ```

use super::Engine;

/// Defines the lists of the scripts in one `folder` of each engine's.
macro_rules! scripts {
    ($folder:literal) => {
        /// For PostgreSQL. The tables go in the first schema of the `search_path`.
        pub const POSTGRES: &[&str] = scripts!("postgres", $folder);
        /// For SQLite.
        pub const SQLITE: &[&str] = scripts!("sqlite", $folder);
        /// For MySQL and MariaDB.
        pub const MYSQL: &[&str] = scripts!("mysql", $folder);
    };
    ($engine:literal, $folder:literal) => {
        &[
            include_str!(concat!("../../migrations/", $engine, $folder, "/0001_create_tables.sql")),
            include_str!(concat!("../../migrations/", $engine, $folder, "/0002_format_2.sql")),
        ]
    };
}

scripts!("");

/// The same for the outbox's tables. Only a service that uses the outbox needs them.
pub mod outbox {
    scripts!("/outbox");
}

/// The same for recovery's tables. Only a service with the `recovery` option needs them, and the outbox's with them.
pub mod recovery {
    scripts!("/recovery");
}

/// Tables that are created together, and have a version of their own.
pub(crate) struct TableSet {
    /// What `onceward_schema` calls them.
    pub name: &'static str,
    /// What messages call them, and where their SQL is.
    pub description: &'static str,
    pub scripts_path: &'static str,
    pub tables: &'static [&'static str],
    /// In the order of [`Engine`].
    scripts: [&'static [&'static str]; 3],
}

impl TableSet {
    pub fn scripts(&self, engine: Engine) -> &'static [&'static str] {
        self.scripts[engine as usize]
    }
}

pub(crate) const RECORDS: TableSet = TableSet {
    name: "records",
    description: "onceward's tables",
    scripts_path: "onceward::migrations",
    tables: &["onceward_records", "onceward_steps", "onceward_schema"],
    scripts: [POSTGRES, MYSQL, SQLITE],
};

pub(crate) const OUTBOX: TableSet = TableSet {
    name: "outbox",
    description: "the outbox's tables",
    scripts_path: "onceward::migrations::outbox",
    tables: &["onceward_outbox", "onceward_outbox_orders"],
    scripts: [outbox::POSTGRES, outbox::MYSQL, outbox::SQLITE],
};

pub(crate) const RECOVERY: TableSet = TableSet {
    name: "recovery",
    description: "recovery's tables",
    scripts_path: "onceward::migrations::recovery",
    tables: &["onceward_recovery"],
    scripts: [recovery::POSTGRES, recovery::MYSQL, recovery::SQLITE],
};

/// Each needs those before it.
pub(crate) const ALL_SETS: [&TableSet; 3] = [&RECORDS, &OUTBOX, &RECOVERY];

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;
    use crate::base::Hex;

    /// Users have run these, so a change to the tables is a new script. Only comments and spacing may be edited.
    #[test]
    fn a_released_script_never_changes() {
        let digest = |script: &&str| {
            let lines = script.lines().filter(|line| !line.trim_start().starts_with("--"));
            Hex(&Sha256::digest(lines.flat_map(str::split_whitespace).collect::<String>())[..4]).to_string()
        };
        for (scripts, pinned) in [
            (POSTGRES, ["f4eca788", "7121ac6b"]),
            (SQLITE, ["75ab83aa", "c12b117a"]),
            (MYSQL, ["9d93a1c5", "765d0693"]),
            (outbox::POSTGRES, ["69ae06fd", "b79fbe60"]),
            (outbox::SQLITE, ["5ebe9151", "3b3b0f22"]),
            (outbox::MYSQL, ["dd3392e4", "1f6fe5d4"]),
            (recovery::POSTGRES, ["cda71ccd", "314fe15c"]),
            (recovery::SQLITE, ["15a63fe6", "554c4e0b"]),
            (recovery::MYSQL, ["e40d3108", "56481ce9"]),
        ] {
            assert_eq!(scripts.iter().map(digest).collect::<Vec<_>>(), pinned);
        }
    }
}
