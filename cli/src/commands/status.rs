//! `onceward status`: the backlog's counts, and whether they are within the operator's limits; or the payloads' by key.

use std::{fmt::Display, time::Duration};

use anyhow::Result;
use onceward::admin::{Backlog, Breakdown, Tally};
use onceward_console::views::fields::{Field, Fields, object};
use onceward_console::views::{lists, text::duration, text::rounded};
use serde_json::{Map, Value, json};

use crate::{Exit, advice, args::Global, output, stores, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 3 if more calls are in a state, as in `parked=0`. May be repeated
    #[arg(long, value_name = "STATE=COUNT", value_parser = |text: &str| limit(text, str::parse::<u64>))]
    max: Vec<(&'static str, u64)>,
    /// Exit with 3 if a call in a state is older, as in `unfinished=1h`. May be repeated
    #[arg(long, value_name = "STATE=AGE", value_parser = |text: &str| limit(text, duration))]
    max_age: Vec<(&'static str, Duration)>,
    /// Count the stored payloads by their encryption key instead. That reads every row
    #[arg(long, conflicts_with_all = ["max", "max_age"])]
    keys: bool,
    #[command(flatten)]
    stores: stores::Options,
}

fn limit<T, E: Display>(text: &str, parse: fn(&str) -> Result<T, E>) -> Result<(&'static str, T), String> {
    let states: Vec<_> = Backlog::default().tallies().map(|(state, _)| state).collect();
    let (name, limit) = text.split_once('=').ok_or("give a state, `=` and its limit")?;
    let state = states.iter().find(|state| state.eq_ignore_ascii_case(name));
    let state = state.ok_or_else(|| format!("the states are {}", states.join(", ")))?;
    Ok((state, parse(limit).map_err(|error| error.to_string())?))
}

pub async fn run(args: Args, global: &Global) -> Result<Exit> {
    if args.keys {
        let stores = args.stores.open(global).await?;
        let rows: Vec<_> = stores.payloads_by_key(global).await?.iter().map(super::keys::row).collect();
        global
            .output
            .either(&output::table(&rows), &json!({ "keys": rows.iter().map(object).collect::<Value>() }))?;
        terminal::note([stores.reach()]);
        return Ok(Exit::Success);
    }
    let Breakdown { backlog, groups, .. } = global.admin().await?.breakdown().await.map_err(advice::admin)?;
    let (mut rows, mut states, mut exceeded) = (Vec::new(), Map::new(), Vec::new());
    for (state, tally) in backlog.tallies() {
        let mut row: Fields =
            vec![("count", Field::plain(tally.count)), ("oldest", Field::duration(tally.oldest))];
        states.insert(state.to_owned(), object(&row));
        row.insert(0, ("state", Field::plain(state)));
        rows.push(row);
        exceeded.extend(args.exceeded(state, tally));
    }
    let (sentences, exceeded): (Vec<_>, Vec<_>) = exceeded.into_iter().unzip();
    let groups: Vec<_> = groups.iter().map(lists::group).collect();
    let value = json!({ "states": Value::Object(states), "groups": groups.iter().map(object).collect::<Value>(), "exceeded": exceeded });
    global
        .output
        .either(format!("{}\n\n{}", output::table(&rows), output::table(&groups)).trim_end(), &value)?;
    terminal::note(&sentences);
    Ok(if exceeded.is_empty() { Exit::Success } else { Exit::LeftToDo })
}

impl Args {
    /// Each limit on `state` that `tally` is over, as a sentence and as JSON.
    fn exceeded(&self, state: &str, Tally { count, oldest, .. }: Tally) -> Vec<(String, Value)> {
        let oldest = oldest.unwrap_or_default();
        let counts = self.max.iter().filter(|(name, max)| *name == state && count > *max).map(|(_, max)| {
            let sentence = format!("{state}: the count is {count}, over the limit of {max}");
            (sentence, json!({ "state": state, "max": max }))
        });
        let ages =
            self.max_age.iter().filter(|(name, max)| *name == state && oldest > *max).map(|(_, max)| {
                let sentence = format!(
                    "{state}: the oldest is {} old, over the limit of {}",
                    rounded(oldest),
                    humantime::format_duration(*max)
                );
                (sentence, json!({ "state": state, "max_age_seconds": max.as_secs() }))
            });
        counts.chain(ages).collect()
    }
}
