//! Making a change: it is checked, announced and confirmed, in that order. So nobody confirms what would be refused.

use std::io::{IsTerminal, stderr};
use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use onceward::admin::{Admin, AdminError, Bulk, BulkProgress};
use onceward_console::views::change::{Change, Done, Plan, Wording, preview_counts, progress_counts};
use onceward_console::views::fields::{Field, Fields};
use serde_json::{Map, Value, json};

use crate::{advice, args::Global, output, terminal};

fn announce(Plan { summary, effects, risks, .. }: &Plan) {
    terminal::note([summary].into_iter().chain(effects).map(String::as_str).chain(risks.iter().copied()));
}

pub async fn one(change: Change, global: &Global) -> Result<()> {
    let (id, explain): (_, fn(AdminError) -> _) = match &change {
        Change::Call(id, _) => (Some(id.to_string()), advice::admin),
        Change::Outgoing(id, _) => (Some(id.to_string()), advice::outbox),
        Change::Signal(_) | Change::RemoveSchedule(_) => (None, advice::admin),
    };
    let admin = global.admin().await?;
    let plan = change.check(&admin).await.map_err(explain)?;
    announce(&plan);
    terminal::confirm(global.yes)?;
    // With --yes nobody has read the plan, so there is nothing for the call to have moved on from.
    let admin = plan.seen.filter(|_| !global.yes).into_iter().fold(admin, Admin::unless_changed_since);
    let Done { result, sentence } = change.make(&admin).await.map_err(explain)?;
    global.output.either(
        &sentence,
        &id.map_or(json!({ "result": result }), |id| json!({ "id": id, "result": result })),
    )
}

/// The options of an action on every call that a filter finds.
#[derive(clap::Args)]
pub struct BulkOptions {
    /// Only count what it would do
    #[arg(long)]
    dry_run: bool,
    /// Act on at most this many calls in a second
    #[arg(long, value_name = "N", default_value_t = Bulk::DEFAULT_RATE)]
    rate: NonZeroU32,
}

pub async fn all(bulk: Bulk, wording: Wording, options: &BulkOptions, global: &Global) -> Result<()> {
    let preview = bulk.preview().await.map_err(advice::admin)?;
    let (table, counted) = tabulate(preview_counts(&preview));
    if options.dry_run {
        return global.output.either(&table, &json!({ "preview": counted }));
    }
    terminal::note(table.lines());
    let mut progress = BulkProgress::default();
    if preview.safe + preview.risky > 0 {
        announce(&wording.plan_all(&preview));
        terminal::confirm(global.yes)?;
        let (bulk, mut handled) = (bulk.rate(options.rate), 0_u64);
        let report = |latest: BulkProgress| {
            (progress, handled) = (latest, handled + 1);
            terminal::note(
                (handled % 500 == 0 && stderr().is_terminal())
                    .then(|| format!("{} done so far", latest.done)),
            );
        };
        let ran = bulk.run(preview.seen, report).await.map_err(advice::admin);
        ran.with_context(|| format!("it stopped after acting on {} calls", progress.done))?;
    }
    let (table, done) = tabulate(progress_counts(&progress));
    global.output.either(&table, &json!({ "preview": counted, "result": done }))?;
    ensure!(
        progress.failed == 0,
        "the database failed for {} calls: run this again for those that still match",
        progress.failed
    );
    Ok(())
}

pub fn tabulate(counts: [(&'static str, u64, &'static str); 4]) -> (String, Map<String, Value>) {
    let row = |(name, count, meaning): (&str, u64, &str)| -> Fields {
        vec![
            ("calls", Field::plain(count)),
            ("are", Field::plain(name.replace('_', " "))),
            ("meaning", Field::plain(meaning)),
        ]
    };
    (
        output::table(&counts.map(row)),
        counts.into_iter().map(|(name, count, _)| (name.to_owned(), count.into())).collect(),
    )
}
