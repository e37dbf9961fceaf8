//! A decoded message as protobuf's JSON, without its secrets.
//!
//! prost-reflect prints fields that are marked `debug_redact`, and fails a whole message for one part that has no
//! JSON form. So this walks the nested messages itself, and leaves only scalars and well-known types to the library.

use anyhow::{Context, Result, ensure};
use prost_reflect::{DescriptorPool, DynamicMessage, MapKey, ReflectMessage, Value};
use serde_json::{Value as Json, json};

use super::redaction::is_redacted;

const REDACTED: &str = "[REDACTED]";

/// prost bounds the nesting within one encoded message, but each `Any` starts its count again.
const MAX_NESTED_ANYS: u8 = 8;

#[derive(Clone, Copy)]
pub struct Printer {
    show_redacted: bool,
    /// How many `Any`s enclose the message that is being printed.
    enclosing_anys: u8,
}

impl Printer {
    pub fn new(show_redacted: bool) -> Self {
        Self { show_redacted, enclosing_anys: 0 }
    }

    /// A part that cannot be printed becomes an object whose `@error` says why.
    pub fn message(self, message: &DynamicMessage) -> Json {
        match Form::of(message) {
            Form::Any => self.any(message),
            // These hold no redacted field and no `Any`, so their text is safe to show.
            Form::WellKnown => serde_json::to_value(message).unwrap_or_else(
                |error| json!({ "@error": error.to_string(), "@text": message.to_text_format() }),
            ),
            Form::Fields => self.fields(message),
        }
    }

    fn fields(self, message: &DynamicMessage) -> Json {
        let mut scalars = DynamicMessage::new(message.descriptor());
        let mut others = Vec::new();
        for (field, value) in message.fields() {
            match self.field(&field.options(), value) {
                Some(json) => others.push((field.json_name().to_owned(), json)),
                None => scalars.set_field(&field, value.clone()),
            }
        }
        for (extension, value) in message.extensions() {
            match self.field(&extension.options(), value) {
                Some(json) => others.push((extension.json_name().to_owned(), json)),
                None => scalars.set_extension(&extension, value.clone()),
            }
        }
        let mut object = match serde_json::to_value(scalars) {
            Ok(object) => object,
            Err(error) => json!({ "@error": error.to_string() }),
        };
        for (name, json) in others {
            object[name] = json;
        }
        object
    }

    /// `None` for a field that the library may print: one that is not redacted, and holds no messages.
    fn field(self, options: &DynamicMessage, value: &Value) -> Option<Json> {
        if !self.show_redacted && is_redacted(options) {
            return Some(REDACTED.into());
        }
        let nested = |value: &Value| value.as_message().map(|message| self.message(message));
        match value {
            Value::List(items) => items.iter().map(nested).collect(),
            Value::Map(entries) => {
                entries.iter().map(|(key, value)| Some((map_key(key), nested(value)?))).collect()
            }
            value => nested(value),
        }
    }

    fn any(self, any: &DynamicMessage) -> Json {
        let type_url = any.get_field_by_name("type_url");
        let type_url = type_url.as_deref().and_then(Value::as_str).unwrap_or_default();
        let bytes = any.get_field_by_name("value");
        let bytes = bytes.as_deref().and_then(Value::as_bytes).map_or(&[][..], |bytes| bytes);
        let mut object = self
            .unpack(any.descriptor().parent_pool(), type_url, bytes)
            .unwrap_or_else(|error| json!({ "@error": format!("{error:#}"), "@size": bytes.len() }));
        object["@type"] = type_url.into();
        object
    }

    /// The content of an `Any`, always as an object.
    fn unpack(self, pool: &DescriptorPool, type_url: &str, bytes: &[u8]) -> Result<Json> {
        ensure!(self.enclosing_anys < MAX_NESTED_ANYS, "it is nested too deeply");
        let name = type_url.rsplit_once('/').map_or(type_url, |(_, name)| name);
        // A service can pack a well-known type that its protos never import.
        let found =
            pool.get_message_by_name(name).or_else(|| DescriptorPool::global().get_message_by_name(name));
        let message = super::decode(&found.context("the descriptor set does not have this type")?, bytes)?;
        let content = Self { enclosing_anys: self.enclosing_anys + 1, ..self }.message(&message);
        Ok(match Form::of(&message) {
            Form::Fields => content,
            Form::Any | Form::WellKnown => json!({ "value": content }),
        })
    }
}

/// How protobuf's JSON writes a message.
enum Form {
    Any,
    /// In a way of its own, as a `Timestamp` is written as a string.
    WellKnown,
    Fields,
}

impl Form {
    fn of(message: &DynamicMessage) -> Self {
        match message.descriptor().full_name().strip_prefix("google.protobuf.") {
            Some("Any") => Self::Any,
            Some(
                "Timestamp" | "Duration" | "FieldMask" | "Empty" | "Struct" | "ListValue" | "Value"
                | "BoolValue" | "StringValue" | "BytesValue" | "FloatValue" | "DoubleValue" | "Int32Value"
                | "Int64Value" | "UInt32Value" | "UInt64Value",
            ) => Self::WellKnown,
            _ => Self::Fields,
        }
    }
}

fn map_key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
