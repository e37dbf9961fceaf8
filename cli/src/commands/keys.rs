//! `onceward rekey` and `onceward decrypt-log`, and the table of keys that `status` shows.

use std::io::{BufRead, stdin};

use anyhow::{Context, Result};
use onceward::store::KeyCount;
use onceward_console::views::fields::{Field, Fields};
use serde_json::json;

use crate::{Exit, args::Global, stores, terminal};

pub fn row(count: &KeyCount) -> Fields {
    vec![
        ("key", Field::plain(count.key.as_deref().unwrap_or("clear"))),
        ("payloads", Field::plain(count.payloads)),
        ("readable", Field::plain(count.is_readable)),
        ("current", Field::plain(count.is_current)),
    ]
}

pub async fn rekey(stores: stores::Options, global: &Global) -> Result<Exit> {
    let (keyring, stores) = (global.keyring.require()?, stores.open(global).await?);
    terminal::note([
        stores.reach(),
        "This will encrypt every payload with the key that the keyring writes with.",
        "A replica that cannot read with that key will then refuse those calls.",
    ]);
    terminal::confirm(global.yes)?;
    let rekeyed = stores.rekey(&keyring).await?;
    let (moved, busy, unreadable) = (rekeyed.moved, rekeyed.busy, rekeyed.unreadable);
    global.output.either(
        &format!(
            "Moved {moved} payloads. Retire a key only once `onceward status --keys` shows none under it."
        ),
        &json!({ "moved": moved, "busy": busy, "unreadable": unreadable }),
    )?;
    terminal::note((busy > 0).then(|| format!("{busy} were being changed just then: run this again.")));
    terminal::note((unreadable > 0).then(|| {
        format!("{unreadable} cannot be decrypted: the keyring lacks their key, or they are damaged.")
    }));
    Ok(if busy + unreadable == 0 { Exit::Success } else { Exit::LeftToDo })
}

pub fn decrypt_log(global: &Global) -> Result<()> {
    let keyring = global.keyring.require()?;
    for line in stdin().lock().split(b'\n') {
        let line = line.context("cannot read standard input")?;
        terminal::print(&keyring.decrypt_log(&String::from_utf8_lossy(&line)))?;
    }
    Ok(())
}
