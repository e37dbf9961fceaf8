//! The rules for `idempotent`, `mode`, `isolation` and `dedup`.

use prost_reflect::{FieldDescriptor, Kind};
use prost_types::method_options::IdempotencyLevel;

use super::Check;
use super::path;
use super::shape::Shapes;
use crate::model::{Choice, Dedup, Mode};
use crate::resolve::Setting;

impl Check<'_> {
    pub fn dedup(&mut self, shapes: &mut Shapes) -> Option<Dedup> {
        let policy = self.policy;
        let mode = self.is_idempotent().then(|| self.mode());
        let recovery = self.recovery(mode);
        let version = self.version(mode);
        let operation = self.operation();
        let mode = mode?;
        self.rule_out_by_mode(mode);

        let request = self.method.input();
        let require_key = recovery.is_some() || policy.flag("dedup.require_key") == Some(true);
        let key = self.key_field();
        let fingerprint = policy.flag("dedup.fingerprint").unwrap_or(true);
        let mut excluded = self.ignored_fields(fingerprint);
        self.refuse_hidden_choice(&excluded);
        excluded.extend(key.clone());
        let validate_only = self.validate_only(mode);

        Some(Dedup {
            mode,
            shape: shapes.request(&request, &excluded),
            request_type: request.full_name().to_owned(),
            isolation: policy.choice("isolation").filter(|_| mode != Mode::BestEffort),
            may_set_key_field: key.iter().flatten().all(|field| {
                !field.is_group() && field.containing_oneof().is_none_or(|oneof| oneof.is_synthetic())
            }),
            key_field: key.map(|path| path.iter().map(FieldDescriptor::number).collect()),
            validate_only: validate_only.map(|field| field.number()),
            require_key,
            ttl: policy.duration("dedup.ttl"),
            lease: policy.duration("dedup.lease").filter(|_| mode == Mode::Reserve),
            in_flight: policy
                .choice("dedup.in_flight")
                .filter(|_| mode != Mode::Transactional && operation.is_none()),
            fingerprint,
            record_errors: policy.flag("dedup.record_errors").unwrap_or(false),
            max_response_bytes: policy
                .bytes("dedup.max_response_bytes")
                .filter(|&cap| cap > 0 && operation.is_none()),
            labels: self.labels(mode),
            recovery,
            version,
            operation,
        })
    }

    fn mode(&self) -> Mode {
        match self.policy.choice("mode").as_ref().map(|Choice(mode)| &**mode) {
            Some("RESERVE") => Mode::Reserve,
            Some("BEST_EFFORT") => Mode::BestEffort,
            _ => Mode::Transactional,
        }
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

    /// The field that asks for a dry run, if the request has one and it is honoured.
    fn validate_only(&mut self, mode: Mode) -> Option<FieldDescriptor> {
        const OPTION: &str = "dedup.validate_only";
        let (request, honoured) = (self.method.input(), self.policy.flag(OPTION));
        let field = request.get_field_by_name("validate_only");
        let Some(field) = field.filter(|field| field.kind() == Kind::Bool && !field.is_list()) else {
            // An overlay's `false` is the only way to undo the option in someone else's proto.
            if honoured == Some(false) && self.policy.all(OPTION).count() > 1 {
                return None;
            }
            let why = format!("`{}` has no field `bool validate_only`", request.full_name());
            self.rule_out(self.policy.get(OPTION), OPTION, &why, "add that field, or remove this");
            return None;
        };
        // Only a transactional handler has all of its effects rolled back for it.
        if honoured.is_none() && mode != Mode::Transactional {
            let (effects, condition) = match mode {
                Mode::Reserve => ("makes its remote calls", "under `reservation.validate_only()`"),
                _ => ("has its effects", "when the field is set"),
            };
            self.diagnostics.push(self.unclear(
                format!(
                    "`{}` has a `validate_only` field, and a dry run bypasses dedup: a handler that ignores the field \
                     {effects} on every dry run",
                    self.method.name()
                ),
                &format!(
                    "skip them {condition} and set `{OPTION}` to true, or set it to false if the field does not ask \
                     for a dry run"
                ),
                "dedup { validate_only: true }",
            ));
        }
        (honoured != Some(false)).then_some(field)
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

    /// Outside a oneof, a message that holds only ignored fields counts as not set, so that a trace id's
    /// header may come and go. Two of those side by side are more likely a choice, such as approve or reject.
    fn refuse_hidden_choice(&mut self, ignored: &[Vec<FieldDescriptor>]) {
        let is_hidden = |path: &&[FieldDescriptor]| {
            let Some((parent, Kind::Message(message))) = path.last().map(|field| (field, field.kind()))
            else {
                return false;
            };
            !parent.is_list()
                && !ignored.iter().any(|whole| path.starts_with(whole))
                && parent.containing_oneof().is_none_or(|oneof| oneof.is_synthetic())
                && message.fields().all(|field| ignored.contains(&[path, &[field][..]].concat()))
        };
        let hidden: Vec<_> = ignored.iter().map(|path| &path[..path.len() - 1]).filter(is_hidden).collect();
        let mut pairs = hidden.iter().flat_map(|one| hidden.iter().map(move |other| (one, other)));
        let siblings = pairs.find_map(|(one, other)| {
            let ((one, above), (other, also_above)) = (one.split_last()?, other.split_last()?);
            (above == also_above && one != other).then_some((one.name(), other.name()))
        });
        if let Some((one, other)) = siblings {
            self.diagnostics.add(
                self.place,
                format!(
                    "`{}` ignores all that is in `{one}` and `{other}`: a request with only the one set is replayed \
                     the reply to a request with only the other",
                    self.method.name()
                ),
                "put the two in a oneof, or ignore less of one; or name them whole in `dedup.ignore_fields` if it does \
                 not matter which is set",
            );
        }
    }

    pub(super) fn found(
        &mut self,
        setting: Setting,
        text: &str,
        path: path::Found,
    ) -> Option<Vec<FieldDescriptor>> {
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
