//! The rows that each release wrote for our [`calls`](super::calls), which `tests/fixtures` has for each engine.
//!
//! Never edit one. To add a call, write them again with [`slow::writing`](super::slow).

use std::{fs, path::PathBuf, time::SystemTime};

use super::tables;
use crate::support::prelude::*;

/// What the released server told its callers and its remotes, by name.
pub const CREATE_HEARD: &str = "CREATE TABLE heard (name VARCHAR(255) NOT NULL, v VARCHAR(255) NOT NULL)";

/// Longer than a lease and shorter than a TTL.
const AGE: Duration = Duration::from_secs(120);

/// A dump is named after the release that wrote it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// It has records and steps.
    V0_1_0,
    /// It has the outbox and recovery too.
    V0_1_1,
}

impl Release {
    /// Where its dump is, within a folder of fixtures.
    pub fn file(self, engine: Engine) -> PathBuf {
        let folder = if self == Self::V0_1_0 { "0.1.0" } else { "0.1.1" };
        PathBuf::from(folder).join(format!("{engine:?}.sql").to_lowercase())
    }

    /// A database as it left it.
    pub async fn load(self, engine: Engine) -> Database {
        let dump = fs::read_to_string(PathBuf::from("fixtures").join(self.file(engine))).unwrap();
        self.restore(engine, &dump).await
    }

    /// The same, as if that was [`AGE`] ago.
    pub async fn load_as_recent(self, engine: Engine) -> Database {
        let db = self.load(engine).await;
        self.make_recent(&db).await;
        db
    }

    /// Makes its tables, with the scripts that it had, and fills them.
    pub async fn restore(self, engine: Engine, dump: &str) -> Database {
        let (db, sets) = (tables::empty(engine).await, if self == Self::V0_1_0 { 1 } else { 3 });
        let create: String = tables::scripts(engine)[..sets].iter().map(|scripts| scripts[0]).collect();
        db.execute(&format!("{create} {CREATE_HEARD}; BEGIN; {dump} COMMIT")).await;
        db
    }

    /// Makes the database look as if the release had left it [`AGE`] ago.
    pub async fn make_recent(self, db: &Database) {
        let mut times = vec![("records", "created_at lease_until expires_at sweep_at")];
        if self == Self::V0_1_1 {
            times.push(("recovery", "created_at changed_at due_at park_at"));
            times.push(("outbox", "created_at due_at eligible_at first_effect_at"));
            times.extend(db.engine().is_postgres().then_some(("outbox", "lease_until")));
        }
        make_times_recent(db, times).await;
        if self == Self::V0_1_1 {
            // The longer ago a compensation began, the less often it is looked at.
            db.execute(
                "UPDATE onceward_recovery SET changed_at = changed_at + 3600000 WHERE state = 'compensating'",
            )
            .await;
        }
    }
}

/// Moves the `times`, which are columns of each table, so that the latest call is [`AGE`] old. A time of zero is a mark, and stays.
pub async fn make_times_recent(db: &Database, times: impl IntoIterator<Item = (&str, &str)>) {
    let then = (SystemTime::UNIX_EPOCH.elapsed().unwrap().saturating_sub(AGE)).as_millis();
    let written = db.number("SELECT max(created_at) AS v FROM onceward_records").await;
    let by = i64::try_from(then).unwrap() - written;
    for (table, columns) in times {
        let shift = |time| format!("{time} = CASE WHEN {time} = 0 THEN 0 ELSE {time} + {by} END");
        let moves: Vec<_> = columns.split(' ').map(shift).collect();
        db.execute(&format!("UPDATE onceward_{table} SET {}", moves.join(", "))).await;
    }
}

/// Every row of `db`, for [`Release::restore`].
pub async fn dump(db: &Database) -> String {
    let rows = [tables::rows(db, "effects").await, tables::rows(db, "heard").await, tables::data(db).await];
    rows.concat().join("\n") + "\n"
}
