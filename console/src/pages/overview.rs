//! Whether anything needs a person.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use askama::Template;
use axum::response::Response;
use onceward::admin::{Breakdown, Group, OutcomeCount};

use super::charts::{Columns, percent};
use super::{Frame, Visit, render};
use crate::html::{Span, Table, colour, link, row};
use crate::jobs::lock;
use crate::snapshot::Snapshot;
use crate::views::states::{self, State};
use crate::views::{lists, text::grouped, text::rounded};

const MAX_GROUPS: usize = 25;
const MAX_TENANTS: usize = 256;

/// The latest counts of all tenants, and of each tenant whose own operator has looked.
#[derive(Default)]
pub(super) struct Counts(Mutex<HashMap<Option<String>, Arc<Snapshots>>>);

#[derive(Default)]
struct Snapshots {
    backlog: Snapshot<Breakdown>,
    outcomes: Snapshot<Vec<OutcomeCount>>,
}

impl Counts {
    fn of(&self, tenant: Option<String>) -> Arc<Snapshots> {
        let mut all = lock(&self.0);
        if all.len() >= MAX_TENANTS {
            all.clear();
        }
        all.entry(tenant).or_default().clone()
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Page {
    frame: Frame,
    /// Absent while the first count runs, and if the last one failed.
    backlog: Option<Backlog>,
    outcomes: Option<Columns>,
    /// Why a count failed.
    errors: Vec<String>,
}

struct Backlog {
    counted_ago: String,
    /// How many things need a person, and their states.
    total: u64,
    cards: Vec<Tile>,
    bars: Vec<Tile>,
    ages: Columns,
    groups: Table,
}

#[derive(Clone)]
struct Tile {
    state: State,
    colour: &'static str,
    count: String,
    /// As a percentage of the largest.
    share: f64,
    oldest: String,
    href: String,
}

pub(crate) async fn show(visit: Visit) -> Response {
    let (snapshots, changed_at) =
        (visit.shared.counts.of(visit.access.tenant.clone()), *lock(&visit.shared.changed_at));
    let [for_backlog, for_outcomes] = [(); 2].map(|()| visit.admin.clone());
    let (backlog, outcomes) = tokio::join!(
        snapshots.backlog.get(changed_at, async move { for_backlog.breakdown().await }),
        snapshots.outcomes.get(changed_at, async move { for_outcomes.outcomes().await }),
    );
    let errors = [
        backlog.as_ref().and_then(|it| it.result.as_ref().err()),
        outcomes.as_ref().and_then(|it| it.result.as_ref().err()),
    ];
    let mut errors: Vec<_> = errors.into_iter().flatten().map(|error| visit.explain(error)).collect();
    errors.dedup();
    let is_counting = backlog.is_none() || outcomes.is_none();
    render(&Page {
        frame: Frame { refresh: if is_counting { 1 } else { 5 }, ..visit.frame("overview", "Overview") },
        backlog: backlog.and_then(|counted| {
            Some(Backlog::of(counted.result.as_ref().ok()?, rounded(counted.began.elapsed())))
        }),
        outcomes: outcomes.and_then(|counted| Some(Columns::of_outcomes(counted.result.as_ref().ok()?))),
        errors,
    })
}

impl Backlog {
    fn of(Breakdown { backlog, groups, .. }: &Breakdown, counted_ago: String) -> Self {
        let tallies: Vec<_> = states::ALL
            .iter()
            .filter_map(|state| Some((*state, backlog.tallies().find(|(name, _)| *name == state.name)?.1)))
            .collect();
        let largest = tallies.iter().map(|(_, tally)| tally.count).max().unwrap_or(0);
        let bars: Vec<_> = tallies
            .iter()
            .filter(|(state, tally)| tally.count > 0 || !state.tone.needs_a_person())
            .map(|&(state, tally)| Tile {
                state,
                colour: colour(state.name),
                count: grouped(tally.count),
                share: if tally.count == 0 { 0.0 } else { percent(tally.count, largest).max(1.0) },
                oldest: tally.oldest.map(rounded).unwrap_or_default(),
                href: list_of(state.name, "", ""),
            })
            .collect();
        // A million sleeping calls must not push one parked call off the table.
        let mut shown: Vec<_> = groups.iter().collect();
        shown.sort_by_key(|group| !states::named(group.state).tone.needs_a_person());
        Self {
            counted_ago,
            total: tallies
                .iter()
                .filter(|(state, _)| state.tone.needs_a_person())
                .map(|(_, tally)| tally.count)
                .sum(),
            cards: bars.iter().filter(|tile| tile.state.tone.needs_a_person()).cloned().collect(),
            bars,
            ages: Columns::of_ages(groups),
            groups: Table::new(
                shown.into_iter().take(MAX_GROUPS).map(group_row),
                "Every call has reached its end.",
            ),
        }
    }
}

fn group_row(group: &Group) -> crate::html::Row {
    let mut row = row(&lists::group(group));
    let href = list_of(group.state, &group.method, group.error_code.as_deref().unwrap_or_default());
    row[1].1 = vec![Span::new("strong", &group.method).to(href)];
    row[3].1 = vec![Span::new("", &grouped(group.tally.count))];
    row
}

/// The page that lists what is in a state of the backlog.
fn list_of(state: &str, method: &str, error_code: &str) -> String {
    let page = match state {
        "stopped" => return "schedules".to_owned(),
        "unclaimed" => return "signals".to_owned(),
        "dead" | "stranded" | "undelivered" => "outbox",
        _ => "calls",
    };
    link(page, &[("state", state), ("method", method), ("error", error_code)])
}
