//! Finds the field that holds a method's key, and fails the build where callers may think it is another.
//!
//! A call whose key is not found runs as if it had none, so a field under the wrong name turns dedup off.
//! `require_key` is no cure: a client that makes up a key for each call would pass it, and run twice.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{Check, path};
use crate::diagnostic::Diagnostic;

const DEFAULT_KEY_FIELD: &str = "request_id";

impl Check<'_> {
    pub(super) fn key_field(&mut self) -> Option<Vec<FieldDescriptor>> {
        let request = self.method.input();
        let setting = self.policy.get("dedup.key_field");
        if let Some(setting) = setting {
            let text = setting.texts().next()?;
            let found = self.found(setting, text, path::key(&request, text));
            if found.is_some() || setting.on_method {
                return found;
            }
        }
        if let Some(error) = self.missed_key(&request) {
            match setting {
                Some(setting) => self.inherited.missed_key(setting, error),
                None => self.diagnostics.push(error),
            }
            return None;
        }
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

    /// The error for a request that lacks the default key field, or has a likelier one beside it.
    fn missed_key(&self, request: &MessageDescriptor) -> Option<Diagnostic> {
        let name = self.method.name();
        let example = |field: &str| format!("dedup {{ key_field: {field:?} }}");
        if request.get_field_by_name(DEFAULT_KEY_FIELD).is_some() {
            let other = find_path(request, &["idempot"])?;
            return Some(self.unclear(
                format!("`{name}` would take its key from `{DEFAULT_KEY_FIELD}`, and not from `{other}`"),
                &format!(
                    r#"set `dedup.key_field` to "{other}", or to "{DEFAULT_KEY_FIELD}" if that is meant"#
                ),
                &example(&other),
            ));
        }
        let likely = find_path(request, &["idempot", "requestid", "dedup", "clienttoken", "requesttoken"]);
        let field = match &likely {
            Some(likely) => format!("{likely:?}"),
            None => "the field that holds the key".to_owned(),
        };
        // On the service, "" would also turn off the key field of every method that has one.
        let mut fix =
            format!(r#"on this method, set `dedup.key_field` to {field}, or to "" if metadata is meant"#);
        if self.policy.get("idempotent").is_some_and(|setting| !setting.on_method) {
            fix += "; or set `idempotent` to false if it needs no key";
        }
        Some(self.unclear(
            format!(
                "`{name}` is idempotent, but `{}` has no field `{DEFAULT_KEY_FIELD}`: only a call with \
                 `idempotency-key` metadata would be deduplicated",
                request.full_name()
            ),
            &fix,
            &example(&likely.unwrap_or_default()),
        ))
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
