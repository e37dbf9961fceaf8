//! Finds the field that holds a method's key, and warns where callers may think it is another.
//!
//! A call whose key is not found runs as if it had none. So a field under the wrong name does not
//! fail: it turns dedup off.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{Check, path};

const DEFAULT_KEY_FIELD: &str = "request_id";

impl Check<'_> {
    pub(super) fn key_field(&mut self, require_key: bool) -> Option<Vec<FieldDescriptor>> {
        let request = self.method.input();
        if let Some(setting) = self.policy.get("dedup.key_field") {
            let text = setting.texts().next()?;
            let found = self.found(setting, text, path::key(&request, text));
            if found.is_some() || setting.on_method {
                return found;
            }
        }
        // Where a key is required, a call whose key is not found is refused, which is loud enough.
        if !require_key {
            self.warn_of_a_missed_key(&request);
        }
        request.get_field_by_name(DEFAULT_KEY_FIELD)?;
        // Callers will take this field for the key, so it must not be passed over in silence.
        let found = path::key(&request, DEFAULT_KEY_FIELD).map_err(|miss| {
            self.diagnostics.add(
                self.place,
                format!("`{}` cannot take its key from `{DEFAULT_KEY_FIELD}`: {}", self.method.name(), miss.why),
                r#"name another field in `dedup.key_field`, or set that to "" to take the key from metadata alone"#,
            );
        });
        found.ok()
    }

    fn warn_of_a_missed_key(&mut self, request: &MessageDescriptor) {
        let name = self.method.name();
        if request.get_field_by_name(DEFAULT_KEY_FIELD).is_some() {
            if let Some(other) = find_path(request, &["idempot"]) {
                self.warn(
                    format!("`{name}` takes its key from `{DEFAULT_KEY_FIELD}`, and not from `{other}`"),
                    format!(
                        r#"set `dedup.key_field` to "{other}", or to "{DEFAULT_KEY_FIELD}" if that is meant"#
                    ),
                );
            }
            return;
        }
        let field =
            match find_path(request, &["idempot", "requestid", "dedup", "clienttoken", "requesttoken"]) {
                Some(likely) => format!(r#""{likely}""#),
                None => "the field that holds the key".to_owned(),
            };
        self.warn(
            format!(
                "`{name}` is idempotent, but `{}` has no field `{DEFAULT_KEY_FIELD}`: only a call with \
                 `idempotency-key` metadata is deduplicated",
                request.full_name()
            ),
            format!(r#"set `dedup.key_field` to {field}, or to "" if metadata is meant; or set `dedup.require_key`"#),
        );
    }
}

/// The path of a field that could hold a key, in the request or one of its messages, whose name has
/// the first of `words` that any has. Case and underscores make no difference.
fn find_path(request: &MessageDescriptor, words: &[&str]) -> Option<String> {
    let nested = request.fields().flat_map(|parent| {
        let Kind::Message(message) = parent.kind() else { return Vec::new() };
        message.fields().map(|field| format!("{}.{}", parent.name(), field.name())).collect()
    });
    let paths = request.fields().map(|field| field.name().to_owned()).chain(nested);
    let paths: Vec<_> = paths.filter(|text| path::key(request, text).is_ok()).collect();
    words
        .iter()
        .find_map(|word| paths.iter().find(|text| text.to_lowercase().replace('_', "").contains(word)))
        .cloned()
}
