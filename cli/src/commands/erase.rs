//! `onceward erase`: blanking a tenant's data or a customer's, while their keys stay used.

use anyhow::Result;
use clap::ArgGroup;
use onceward::{admin::Erasure, store::Erased};
use onceward_console::views::calls;
use serde_json::json;

use super::change::tabulate;
use crate::{Exit, args::Global, stores, terminal};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("whose").required(true).multiple(true).args(["tenant", "label"])))]
pub struct Args {
    /// Erase all of this tenant's calls, or with --label only those that have the label
    #[arg(long)]
    tenant: Option<String>,
    /// Erase the calls that have this label
    #[arg(long, value_name = "NAME=VALUE", value_parser = calls::label)]
    label: Option<(String, String)>,
    /// The label means the same person in every tenant
    #[arg(long, requires = "label", conflicts_with = "tenant")]
    all_tenants: bool,
    /// Only count what it would do
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    stores: stores::Options,
}

pub async fn run(
    Args { tenant, label, all_tenants, dry_run, stores }: Args,
    global: &Global,
) -> Result<Exit> {
    let label = label.map(|(name, value)| Erasure::of_label(name, value));
    let label = if all_tenants { label.map(Erasure::in_all_tenants) } else { label };
    let stores = stores.open(global).await?;
    let erase = |is_dry_run| stores.erase(tenant.as_deref(), label.as_ref(), is_dry_run);
    terminal::note([stores.reach()]);
    // With --yes nobody would read the counts, which take as long a scan as the erasure does.
    if dry_run || !global.yes {
        let (table, counted) = tabulate(counts(erase(true).await?, "have ended, and would be erased"));
        if dry_run {
            return global.output.either(&table, &json!({ "preview": counted })).map(|()| Exit::Success);
        }
        terminal::note(table.lines().chain([
            "This will blank those calls' replies, fingerprints, step results, errors and history texts, and delete their labels.",
            "That cannot be undone. Their keys stay used, so a retry of a success will get RESPONSE_NOT_STORED.",
        ]));
    }
    terminal::confirm(global.yes)?;
    let erased = erase(false).await?;
    let (table, done) = tabulate(counts(erased, "have been erased"));
    global.output.either(&table, &json!({ "result": done, "is_complete": erased.is_complete() }))?;
    if erased.is_complete() {
        return Ok(Exit::Success);
    }
    terminal::note([
        "Some data is left whole. Finish, compensate or discard what holds it, and run this again.",
    ]);
    Ok(Exit::LeftToDo)
}

fn counts(erased: Erased, meaning: &'static str) -> [(&'static str, u64, &'static str); 4] {
    [
        ("erased", erased.calls, meaning),
        ("unfinished", erased.unfinished, "have not ended, and are left whole: see `calls list`"),
        ("undelivered", erased.undelivered, "are in the outbox, and are left whole: see `outbox list`"),
        (
            "unread",
            erased.unread,
            "are signals that no handler has read, and are left whole until they expire",
        ),
    ]
}
