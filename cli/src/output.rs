//! Printing a command's result, which the views give as fields, as a table or as JSON.

use anyhow::Result;
use comfy_table::{Table, presets};
use onceward_console::views::fields::{Field, Fields, object};
use onceward_console::views::text::escape_json;
use serde_json::{Value, json};

use crate::terminal;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON in place of a table
    #[arg(long, global = true)]
    json: bool,
}

impl Output {
    /// Prints one item, a field to a line.
    pub fn item(self, fields: &Fields) -> Result<()> {
        let lines: Vec<_> =
            fields.iter().filter_map(|(name, field)| Some([name.replace('_', " "), text(field)?])).collect();
        self.either(&aligned(lines), &object(fields))
    }

    /// Prints a page of a list of `things`, and the cursor for the next if there may be one.
    pub fn page_of(self, things: &str, rows: &[Fields], next: Option<&str>) -> Result<()> {
        let objects: Vec<_> = rows.iter().map(object).collect();
        let text = if rows.is_empty() { format!("No {things} match.") } else { table(rows) };
        self.either(&text, &json!({ things: objects, "next": next }))?;
        if !self.json {
            terminal::note(next.map(|next| format!("There may be more: repeat this with --after {next}")));
        }
        Ok(())
    }

    /// Prints `text`, which must be escaped, or else `value`.
    pub fn either(self, text: &str, value: &Value) -> Result<()> {
        if self.json { terminal::print(&escape_json(value)) } else { terminal::print(text) }
    }
}

/// `None` if there is nothing to show.
fn text(field: &Field) -> Option<String> {
    if let Field::Rows(rows) = field {
        Some(table(rows)).filter(|text| !text.is_empty())
    } else {
        field.text()
    }
}

/// `rows` under a header. All have the same fields.
pub fn table(rows: &[Fields]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let header = first.iter().map(|(name, _)| name.replace('_', " ").to_uppercase()).collect();
    let cells = |row: &Fields| -> Vec<_> {
        row.iter().map(|(_, field)| text(field).unwrap_or_else(|| "-".to_owned())).collect()
    };
    aligned([header].into_iter().chain(rows.iter().map(cells)))
}

fn aligned(rows: impl IntoIterator<Item = impl Into<comfy_table::Row>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
