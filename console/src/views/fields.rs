//! A thing that is shown, as named values.

use std::time::{Duration, SystemTime};

use onceward::{OutgoingId, admin::CallId};
use serde_json::{Value, json};

use super::text::{escape, escape_json, rounded};

/// In the order of a table's columns.
pub type Fields = Vec<(&'static str, Field)>;

pub enum Field {
    /// Text, a number, a boolean or null.
    Plain(Value),
    /// One of the [`states`](super::states).
    State(&'static str),
    Call(CallId),
    Outgoing(OutgoingId),
    /// In JSON it is a number, and its name ends in `_seconds`.
    Duration(Option<Duration>),
    Time(SystemTime),
    /// Names and values.
    Labels(Vec<(String, String)>),
    Lines(Vec<String>),
    Rows(Vec<Fields>),
    /// A request or a reply, with its content if that could be decoded.
    Payload {
        size: usize,
        content: Option<Value>,
    },
}

impl Field {
    pub const NONE: Self = Self::Plain(Value::Null);

    /// What stands for a payload that the keyring, if there is one, cannot decrypt.
    pub fn undecrypted() -> Self {
        Self::plain("(encrypted)")
    }

    pub fn plain(value: impl Into<Value>) -> Self {
        Self::Plain(value.into())
    }

    pub fn duration(duration: impl Into<Option<Duration>>) -> Self {
        Self::Duration(duration.into())
    }

    /// As escaped text, or `None` if there is nothing to show. Rows have no text of their own.
    pub fn text(&self) -> Option<String> {
        let text = match self {
            Self::Plain(Value::Null) | Self::Rows(_) => return None,
            Self::Plain(Value::String(text)) => escape(text),
            Self::Plain(value) | Self::Payload { content: Some(value), .. } => escape_json(value),
            Self::State(name) => (*name).to_owned(),
            Self::Call(id) => id.to_string(),
            Self::Outgoing(id) => id.to_string(),
            Self::Duration(duration) => rounded((*duration)?),
            Self::Time(time) => humantime::format_rfc3339_millis(*time).to_string(),
            Self::Labels(labels) => labels
                .iter()
                .map(|(name, value)| escape(&format!("{name}={value}")))
                .collect::<Vec<_>>()
                .join(" "),
            Self::Lines(lines) => lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\n"),
            Self::Payload { size, content: None } => format!("{size} bytes"),
        };
        Some(text).filter(|text| !text.is_empty())
    }
}

/// `fields` as a JSON object.
pub fn object(fields: &Fields) -> Value {
    let entry = |(name, field): &(&str, Field)| {
        let value = match field {
            Field::Duration(duration) => {
                return (format!("{name}_seconds"), json!(duration.map(|it| it.as_secs())));
            }
            Field::Plain(value) => value.clone(),
            Field::State(_) | Field::Call(_) | Field::Outgoing(_) | Field::Time(_) => json!(field.text()),
            Field::Labels(labels) => {
                labels.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
            }
            Field::Lines(lines) => json!(lines),
            Field::Rows(rows) => rows.iter().map(object).collect(),
            Field::Payload { size, content } => json!({ "size": size, "content": content }),
        };
        ((*name).to_owned(), value)
    };
    fields.iter().map(entry).collect()
}
