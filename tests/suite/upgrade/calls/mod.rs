//! Calls in every state of format 1. In each module `store` has a released server make them, and `finish` has today's take
//! them to their ends, once the tables are upgraded.

pub mod orphans;
pub mod outbox;
pub mod records;
pub mod recovery;

use super::tables;
use crate::support::prelude::*;

/// Those of the outbox come first, since their relay must deliver nothing else. Those of recovery come last, since their
/// workers would resume them.
pub async fn store_all(db: &Database) {
    outbox::store(db).await;
    orphans::store(db).await;
    records::store(db).await;
    recovery::store(db).await;
}

pub async fn finish_all(db: &Database, probe: impl Fn() -> Probe) {
    let probe = || probe().no_migration();
    records::finish(db, probe()).await;
    outbox::finish(db, probe()).await;
    recovery::refused_without_recovery(probe()).await;

    let node = probe().recovery().start().await;
    tokio::join!(recovery::finish(db, &node), orphans::finish(db, &node));
    for left in ["recovery", "outbox", "outbox_orders"].map(|table| format!("onceward_{table}")) {
        eventually(&format!("{left} is empty"), async || tables::count(db, &left).await == 0).await;
    }

    // Format 1 kept the record of a call that recovery had for a hundred years.
    let year = 365 * 24 * HOUR.as_millis();
    let never_swept =
        format!("onceward_records WHERE sweep_at > keep_until OR keep_until > created_at + {year}");
    assert_eq!(tables::count(db, &never_swept).await, 0);
    node.runtime().shutdown(MAX_WAIT).await;
}

/// The labels of the effects that begin with `prefix`, without that.
async fn effects(db: &Database, prefix: &str) -> Vec<String> {
    db.effects().await.iter().filter_map(|label| Some(label.strip_prefix(prefix)?.to_owned())).collect()
}

/// Stores `value` with the dump.
async fn remember(db: &Database, name: &str, value: &str) {
    db.execute(&format!("INSERT INTO heard VALUES ('{name}', '{value}')")).await;
}

async fn recall(db: &Database, name: &str) -> String {
    db.texts(&format!("SELECT v FROM heard WHERE name = '{name}'")).await.remove(0)
}
