//! The pieces that pages are made of.
//!
//! Stored text reaches a page only as a [`Span`], which escapes what is not printable, and its template then escapes what is markup.
//! It reaches a link only through [`link`], which encodes it.

use askama::Template;
use onceward::admin::Entry;

use crate::views::fields::{Field, Fields};
use crate::views::states::{self, Tone};
use crate::views::{calls, text::escape};

/// The address of a page, with those of `parameters` that are not empty.
pub(crate) fn link(page: &str, parameters: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    match query.extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty())).finish() {
        query if query.is_empty() => page.to_owned(),
        query => format!("{page}?{query}"),
    }
}

/// The stylesheet's class for the colour of a state.
pub(crate) fn colour(state: &'static str) -> &'static str {
    match states::named(state).tone {
        _ if state == "operator" => "operator",
        Tone::Stuck => "stuck",
        Tone::Late => "late",
        Tone::Moving => "moving",
        Tone::Succeeded => "good",
        Tone::Ended => "ended",
    }
}

/// Some text, which may be a link.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if let Some(href) = href %}<a class="{{ class }}" href="{{ href }}">{{ text }}</a>{% else %}<span class="{{ class }}">{{ text }}</span>{% endif %}"#
)]
pub(crate) struct Span {
    class: String,
    text: String,
    href: Option<String>,
}

impl askama::filters::HtmlSafe for Span {}

impl Span {
    pub fn new(class: &str, text: &str) -> Self {
        Self { class: class.to_owned(), text: escape(text), href: None }
    }

    pub fn to(self, href: String) -> Self {
        Self { href: Some(href), ..self }
    }

    pub fn badge(state: &'static str) -> Self {
        Self::new(&format!("badge {}", colour(state)), state)
    }

    /// Each links to the calls that have it.
    pub fn labels(labels: &[(String, String)]) -> Vec<Self> {
        let chip = |(name, value): &(String, String)| {
            let label = format!("{name}={value}");
            Self::new("chip", &label).to(link("calls", &[("label", &label)]))
        };
        labels.iter().map(chip).collect()
    }

    /// `name` is the field's.
    pub fn of_field(name: &str, field: &Field) -> Vec<Self> {
        let Some(text) = field.text() else { return Vec::new() };
        let span = |class: &str| Self { class: class.to_owned(), text: text.clone(), href: None };
        vec![match field {
            Field::State(state) => Self::badge(state),
            Field::Labels(labels) => return Self::labels(labels),
            Field::Call(_) => span("mono").to(link("call", &[("id", &text)])),
            Field::Outgoing(_) => span("mono").to(link("outgoing", &[("id", &text)])),
            Field::Time(time) => Self::new("nowrap", &utc(*time)),
            Field::Duration(_) => span("nowrap"),
            Field::Payload { content: Some(_), .. } => span("payload"),
            Field::Plain(serde_json::Value::Bool(is_so)) => Self::new("", if *is_so { "yes" } else { "no" }),
            _ if ["key", "event_key", "order_key", "traceparent", "expression"].contains(&name) => {
                span("mono")
            }
            _ => span(""),
        }]
    }
}

fn utc(time: std::time::SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', " UTC")
}

/// A field's name as a heading, such as `Last error`.
pub(crate) fn heading(name: &str) -> String {
    let (first, rest) = name.split_at(1);
    first.to_uppercase() + &rest.replace('_', " ")
}

/// What a row has in each column, by that column's name.
pub(crate) type Row = Vec<(&'static str, Vec<Span>)>;

pub(crate) fn row(fields: &Fields) -> Row {
    fields.iter().map(|(name, field)| (*name, Span::of_field(name, field))).collect()
}

/// On a phone, each row becomes a card.
#[derive(Template)]
#[template(path = "table.html")]
pub(crate) struct Table {
    columns: Vec<String>,
    rows: Vec<Row>,
    if_empty: &'static str,
    /// The address of the next page.
    next: Option<String>,
}

impl askama::filters::HtmlSafe for Table {}

impl Table {
    /// It leaves out each column that has nothing in it, such as the tenants of a service that has none.
    pub fn new(rows: impl IntoIterator<Item = Row>, if_empty: &'static str) -> Self {
        let mut rows: Vec<Row> = rows.into_iter().collect();
        let used: Vec<_> =
            rows.iter().flatten().filter(|(_, spans)| !spans.is_empty()).map(|(name, _)| *name).collect();
        for row in &mut rows {
            row.retain(|(name, _)| used.contains(name));
        }
        let columns = rows.first().into_iter().flatten().map(|(name, _)| heading(name)).collect();
        Self { columns, rows, if_empty, next: None }
    }

    pub fn followed_by(self, next: Option<String>) -> Self {
        Self { next, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

/// The fields that have a value, each under its heading.
pub(crate) fn facts(fields: &Fields) -> Vec<(String, Vec<Span>)> {
    row(fields)
        .into_iter()
        .filter(|(_, spans)| !spans.is_empty())
        .map(|(name, spans)| (heading(name), spans))
        .collect()
}

/// One entry of a timeline.
pub(crate) struct Moment {
    pub colour: &'static str,
    pub time: String,
    pub headline: Span,
    pub details: Vec<Span>,
}

impl Moment {
    pub fn of(entry: &Entry) -> Self {
        let (headline, state) = calls::headline(entry);
        let detail = (!entry.detail.is_empty()).then(|| match entry.outgoing {
            Some(id) => Span::new("detail", &entry.detail).to(link("outgoing", &[("id", &id.to_string())])),
            None => Span::new("detail", &entry.detail),
        });
        let details = detail
            .into_iter()
            .chain(entry.reason.as_deref().map(|reason| Span::new("reason", reason)))
            .collect();
        Self {
            colour: colour(state),
            time: utc(entry.at),
            headline: Span::new("headline", &headline),
            details,
        }
    }
}
