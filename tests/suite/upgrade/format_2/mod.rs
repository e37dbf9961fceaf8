//! Format 2, as release 0.2.0 writes it: a database with [`calls`] in every state must open, and they must reach their ends.
//!
//! `tests/fixtures/0.2.0` has its rows for each engine, in clear and encrypted. Never edit them or write them again. They were copied from
//! `target/tmp`, where [`writes_format_2`](super::slow) leaves what today's code stores.

mod calls;

use std::{fs, path::Path, path::PathBuf};

use super::{dumps, tables};
use crate::support::prelude::*;

on_each_engine!(its_calls_are_finished, its_encrypted_calls_are_finished);

/// Each table, in an order in which the rows can be inserted, and its columns that hold a time.
const TABLES: [(&str, &str); 10] = [
    ("records", "created_at lease_until keep_until sweep_at retry_until"),
    ("steps", "committed_at"),
    ("labels", "labelled_at sweep_at"),
    ("history", "happened_at sweep_at"),
    ("outbox", "created_at changed_at due_at eligible_at first_effect_at lease_until"),
    ("outbox_orders", ""),
    ("schedules", "handled_until seen_at confirmed_at next_at last_sent_at"),
    ("recovery", "created_at changed_at due_at wait_until cancel_at"),
    ("events", "changed_at keep_until"),
    ("operations", ""),
];

#[derive(Clone, Copy)]
pub enum Payloads {
    Clear,
    Encrypted,
}

impl Payloads {
    fn probe(self, db: &Database) -> Probe {
        let probe = Probe::on(db).names_callers();
        match self {
            Self::Clear => probe.without_keyring(),
            Self::Encrypted => probe.encrypt("a", "a"),
        }
    }

    /// Where the dump is, within a folder of fixtures.
    fn file(self, engine: Engine) -> PathBuf {
        let suffix = if matches!(self, Self::Encrypted) { "-encrypted" } else { "" };
        format!("0.2.0/{engine:?}{suffix}.sql").to_lowercase().into()
    }
}

async fn its_calls_are_finished(engine: Engine) {
    finish(engine, Payloads::Clear, "fixtures").await;
}

async fn its_encrypted_calls_are_finished(engine: Engine) {
    finish(engine, Payloads::Encrypted, "fixtures").await;
}

/// Has today's code store the calls, and dumps them into `folder`.
pub async fn write_dump(engine: Engine, payloads: Payloads, folder: &str) {
    let db = tables::empty(engine).await;
    calls::store(&db, || payloads.probe(&db)).await;
    let mut dump = tables::rows(&db, "effects").await;
    for (table, _) in TABLES {
        let rows = tables::rows(&db, &format!("onceward_{table}")).await;
        assert!(!rows.is_empty(), "no call has written to {table}");
        dump.extend(rows);
    }
    let file = Path::new(folder).join(payloads.file(engine));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, dump.join("\n") + "\n").unwrap();
}

/// Loads the dump in `folder` as if it were recent, and takes its calls to their ends.
pub async fn finish(engine: Engine, payloads: Payloads, folder: &str) {
    let db = tables::empty(engine).await;
    for scripts in tables::scripts(engine) {
        db.execute(&format!("BEGIN; {} COMMIT", scripts[..2].concat())).await;
    }
    let dump = fs::read_to_string(Path::new(folder).join(payloads.file(engine))).unwrap();
    db.execute(&format!("BEGIN; {dump} COMMIT")).await;
    dumps::make_times_recent(&db, TABLES.into_iter().filter(|(_, times)| !times.is_empty())).await;
    // The longer ago a compensation began, the less often it is looked at.
    db.execute("UPDATE onceward_recovery SET changed_at = changed_at + 3600000").await;
    calls::finish(&db, || payloads.probe(&db)).await;
}
