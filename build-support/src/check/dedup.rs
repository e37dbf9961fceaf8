//! The rules for `idempotent`, `mode`, `isolation` and `dedup`.

use prost_reflect::{FieldDescriptor, Kind};
use prost_types::method_options::IdempotencyLevel;

use super::Check;
use super::path;
use super::shape::Shapes;
use crate::model::{Choice, Dedup, Mode};
use crate::resolve::Setting;

const DEFAULT_KEY_FIELD: &str = "request_id";

impl Check<'_> {
    pub fn dedup(&mut self, shapes: &mut Shapes) -> Option<Dedup> {
        if !self.is_idempotent() {
            return None;
        }
        let policy = self.policy;
        let mode = match policy.choice("mode").as_ref().map(|Choice(mode)| &**mode) {
            Some("RESERVE") => Mode::Reserve,
            Some("BEST_EFFORT") => Mode::BestEffort,
            _ => Mode::Transactional,
        };
        self.rule_out_by_mode(mode);

        let request = self.method.input();
        let key = self.key_field();
        let fingerprint = policy.flag("dedup.fingerprint").unwrap_or(true);
        let mut excluded = self.ignored_fields(fingerprint);
        excluded.extend(key.clone());
        let validate_only = request.get_field_by_name("validate_only");
        let validate_only = validate_only.filter(|f| f.kind() == Kind::Bool && !f.is_list());

        Some(Dedup {
            mode,
            shape: shapes.request(&request, &excluded),
            request_type: request.full_name().to_owned(),
            isolation: policy.choice("isolation").filter(|_| mode != Mode::BestEffort),
            key_field: key.map(|path| path.iter().map(FieldDescriptor::number).collect()),
            validate_only: validate_only.map(|field| field.number()),
            require_key: policy.flag("dedup.require_key").unwrap_or(false),
            ttl: policy.duration("dedup.ttl"),
            lease: policy.duration("dedup.lease").filter(|_| mode == Mode::Reserve),
            in_flight: policy.choice("dedup.in_flight").filter(|_| mode != Mode::Transactional),
            fingerprint,
            record_errors: policy.flag("dedup.record_errors").unwrap_or(false),
            max_response_bytes: policy.bytes("dedup.max_response_bytes").filter(|&cap| cap > 0),
        })
    }

    fn is_idempotent(&mut self) -> bool {
        let policy = self.policy;
        let asked = policy.get("idempotent").filter(|_| policy.flag("idempotent") == Some(true));
        let on_method = asked.is_some_and(|setting| setting.on_method);
        let (why, fix) = if self.streams() {
            let why = "only a unary method can be deduplicated, and it streams";
            if on_method {
                self.rule_out(asked, "idempotent", why, "remove it, or make the method unary");
                return false;
            }
            (why, "remove it")
        } else if on_method || asked.is_some() && self.level() != IdempotencyLevel::NoSideEffects {
            return true;
        } else {
            ("it is not idempotent", "set `idempotent` to true on the method, or remove this")
        };
        let settings = [policy.get("mode"), policy.get("isolation")];
        for setting in settings.into_iter().chain(policy.under("dedup.").map(Some)) {
            self.rule_out(setting, "idempotent", why, fix);
        }
        false
    }

    fn rule_out_by_mode(&mut self, mode: Mode) {
        let policy = self.policy;
        if mode != Mode::Reserve {
            self.rule_out(
                policy.get("dedup.lease"),
                "mode",
                "only MODE_RESERVE holds a lease",
                "set `mode` to MODE_RESERVE, or remove this",
            );
        }
        if mode == Mode::BestEffort {
            self.rule_out(
                policy.get("isolation"),
                "mode",
                "MODE_BEST_EFFORT opens no transaction",
                "choose another `mode`, or remove this",
            );
        }
        let refuses = policy.choice("dedup.in_flight").is_some_and(|it| it.0 != "WAIT");
        if mode == Mode::Transactional && refuses {
            self.rule_out(
                policy.get("dedup.in_flight"),
                "mode",
                "a duplicate of a transactional call always waits",
                "choose another `mode`, or remove this",
            );
        }
    }

    fn key_field(&mut self) -> Option<Vec<FieldDescriptor>> {
        let request = self.method.input();
        if let Some(setting) = self.policy.get("dedup.key_field") {
            let text = setting.texts().next()?;
            let found = self.found(setting, text, path::key(&request, text));
            if found.is_some() || setting.on_method {
                return found;
            }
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

    fn ignored_fields(&mut self, fingerprint: bool) -> Vec<Vec<FieldDescriptor>> {
        let Some(setting) = self.policy.get("dedup.ignore_fields") else {
            return Vec::new();
        };
        if !fingerprint {
            let why = "`dedup.fingerprint` is false";
            self.rule_out(Some(setting), "dedup.fingerprint", why, "remove one of the two");
            return Vec::new();
        }
        let request = self.method.input();
        let paths = setting.texts();
        paths.filter_map(|text| self.found(setting, text, path::ignored(&request, text))).collect()
    }

    fn found(&mut self, setting: Setting, text: &str, path: path::Found) -> Option<Vec<FieldDescriptor>> {
        let subject = format!("`{}` names {text:?}", setting.name);
        if !setting.on_method {
            self.inherited.followed(setting.place, subject, &path);
        } else if let Err(miss) = &path {
            let message = format!("{subject}, but {}", miss.why);
            self.diagnostics.add(setting.place, message, &miss.fix);
        }
        path.ok()
    }
}
