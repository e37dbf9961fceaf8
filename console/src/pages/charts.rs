//! The overview's charts. They are SVG whose sizes are percentages, so they fit any width and need no script.

use std::time::Duration;

use askama::Template;
use onceward::admin::{AGE_LIMITS, CallState, Group, OutcomeCount};

use crate::html::colour;
use crate::views::states::{self, Tone};
use crate::views::text::grouped;

/// The stylesheet's class for each part of a column, and its name in the legend.
type Series = &'static [(&'static str, &'static str)];

/// Stacked columns.
#[derive(Template)]
#[template(path = "columns.html")]
pub(super) struct Columns {
    /// For those who cannot see it.
    description: String,
    series: Series,
    blocks: Vec<Block>,
    /// Of the tallest column.
    highest: String,
    /// Under the columns: one for each, or just the two ends.
    axis: Vec<String>,
}

impl askama::filters::HtmlSafe for Columns {}

struct Block {
    class: &'static str,
    title: String,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

#[expect(clippy::cast_precision_loss, reason = "it is drawn to the nearest pixel")]
pub(super) fn percent(part: u64, whole: u64) -> f64 {
    (1000.0 * 100.0 * part as f64 / whole.max(1) as f64).round() / 1000.0
}

impl Columns {
    /// Each column has a name, and a count for each of `series`.
    fn new(series: Series, columns: &[(String, Vec<u64>)], axis: Vec<String>) -> Self {
        let highest = columns.iter().map(|(_, counts)| counts.iter().sum()).max().unwrap_or(0);
        let (mut blocks, pitch) = (Vec::new(), percent(1, columns.len() as u64));
        for (index, (name, counts)) in (0..).zip(columns) {
            let mut y = 100.0;
            for ((class, what), count) in series.iter().zip(counts).filter(|(_, count)| **count > 0) {
                // One call among thousands must still be seen, so the tallest column leaves some room.
                let height = (percent(*count, highest) * 0.92).max(1.5);
                y -= height;
                let title = format!("{name}: {} {what}", grouped(*count));
                blocks.push(Block {
                    class,
                    title,
                    x: pitch * (f64::from(index) + 0.12),
                    y,
                    width: pitch * 0.76,
                    height,
                });
            }
        }
        let total = |index| grouped(columns.iter().map(|(_, counts): &(_, Vec<u64>)| counts[index]).sum());
        let totals: Vec<_> =
            series.iter().enumerate().map(|(index, (_, what))| format!("{} {what}", total(index))).collect();
        Self { description: totals.join(", "), series, blocks, highest: grouped(highest), axis }
    }

    /// How old the backlog is.
    pub fn of_ages(groups: &[Group]) -> Self {
        const SERIES: Series = &[("stuck", "stuck"), ("late", "late"), ("moving", "on their way")];
        const NAMES: [&str; AGE_LIMITS.len() + 1] = ["< 1m", "< 10m", "< 1h", "< 1d", "< 7d", "older"];
        let column = |(age, name): (usize, &&str)| {
            let count = |class| {
                groups
                    .iter()
                    .filter(|group| colour(group.state) == class)
                    .map(|group| group.by_age[age])
                    .sum()
            };
            ((*name).to_owned(), SERIES.iter().map(|(class, _)| count(*class)).collect())
        };
        Self::new(
            SERIES,
            &NAMES.iter().enumerate().map(column).collect::<Vec<_>>(),
            NAMES.map(Into::into).into(),
        )
    }

    /// What has become of recent calls, over the shortest of a few periods that holds them all.
    pub fn of_outcomes(counts: &[OutcomeCount]) -> Self {
        const SERIES: Series = &[
            ("good", "completed"),
            ("ended", "undone or failed"),
            ("moving", "on their way"),
            ("stuck", "stuck or late"),
        ];
        const COLUMNS: u32 = 24;
        let oldest = counts.iter().map(|count| count.age).max().unwrap_or_default();
        let widths = [1, 5, 15, 60].map(|minutes| Duration::from_secs(60 * minutes));
        let width = widths.into_iter().find(|width| *width * COLUMNS > oldest).unwrap_or(widths[3]);
        let series_of = |state: CallState| match states::named(state.as_str()).tone {
            Tone::Succeeded => 0,
            Tone::Ended => 1,
            Tone::Moving => 2,
            Tone::Stuck | Tone::Late => 3,
        };
        let name = |back| {
            if back == 0 {
                "Latest".to_owned()
            } else {
                format!("{} ago", humantime::format_duration(width * back))
            }
        };
        let mut columns: Vec<_> = (0..COLUMNS).map(|back| (name(back), vec![0; SERIES.len()])).collect();
        for count in counts {
            let back = usize::try_from(count.age.as_secs() / width.as_secs())
                .unwrap_or(usize::MAX)
                .min(columns.len() - 1);
            columns[back].1[series_of(count.state)] += count.count;
        }
        columns.reverse();
        Self::new(SERIES, &columns, vec![name(COLUMNS), "now".to_owned()])
    }
}
