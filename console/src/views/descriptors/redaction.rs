//! Which fields a service's protos mark as secret.

use prost_reflect::{DynamicMessage, Kind, Value};

/// Whether a field with these options is to be hidden. Protobuf has two ways to say so: `debug_redact` on the
/// field, or a custom option whose value is an enum value that has `debug_redact`.
pub fn is_redacted(options: &DynamicMessage) -> bool {
    has_debug_redact(options) || holds_marked_value(options)
}

fn has_debug_redact(options: &DynamicMessage) -> bool {
    options.get_field_by_name("debug_redact").is_some_and(|value| value.as_bool() == Some(true))
}

fn holds_marked_value(option: &DynamicMessage) -> bool {
    option.fields().any(|(field, value)| is_marked(&field.kind(), value))
        || option.extensions().any(|(extension, value)| is_marked(&extension.kind(), value))
}

fn is_marked(kind: &Kind, value: &Value) -> bool {
    match (kind, value) {
        (Kind::Enum(values), Value::EnumNumber(number)) => {
            values.values().any(|value| value.number() == *number && has_debug_redact(&value.options()))
        }
        (_, Value::List(items)) => items.iter().any(|item| is_marked(kind, item)),
        (_, Value::Message(option)) => holds_marked_value(option),
        _ => false,
    }
}
