//! Checks that each method's options make sense together, and builds the model.
//!
//! An option that cannot apply to a method is passed over if the method inherits it, and is an
//! error if it is written on the method. The model is complete only when no error was reported.

mod dedup;
mod inherited;
mod key;
mod labels;
mod operation;
mod path;
mod recovery;
mod resilience;
mod shape;
mod types;
mod version;

use std::time::Duration;

use prost_reflect::{FileDescriptor, MessageDescriptor, MethodDescriptor, ServiceDescriptor};
use prost_types::method_options::IdempotencyLevel;

use self::inherited::Inherited;
use self::shape::{MapHolders, Shapes};
use crate::diagnostic::{Diagnostic, Diagnostics, Place};
use crate::load::Protos;
use crate::model::{Method, Mode, Service, Switch};
use crate::resolve::{Declared, Policy, Setting};
use crate::value::Value;

pub(crate) fn services(
    protos: &Protos,
    declared: &[Declared],
    diagnostics: &mut Diagnostics,
) -> Vec<Service> {
    let map_holders = MapHolders::of(&protos.pool);
    let services: Vec<_> =
        declared.iter().map(|declared| service(protos, declared, &map_holders, diagnostics)).collect();
    resilience::shared_buckets(&services, diagnostics);
    services
}

/// Keys and fingerprints are read from the request's protobuf bytes, and replies are stored as such.
pub(crate) fn codec(services: &[Service], codec: &str, outbox_calls: bool, diagnostics: &mut Diagnostics) {
    let mut methods = services.iter().flat_map(|service| &service.methods);
    if codec.trim_start_matches("::") != "tonic_prost::ProstCodec"
        && let Some(method) =
            methods.find(|method| method.dedup.is_some() || outbox_calls && method.is_sendable())
    {
        let name = &method.name;
        diagnostics.add(
            &method.place,
            format!("`{name}` is idempotent, which needs protobuf on the wire, but `codec_path` is `{codec}`"),
            "drop `codec_path` or, if that codec does encode through `prost::Message`, say so with `.protobuf_codec()`",
        );
    }
}

fn service(
    protos: &Protos,
    declared: &Declared,
    map_holders: &MapHolders,
    diagnostics: &mut Diagnostics,
) -> Service {
    let file = declared.descriptor.parent_file();
    let mut shapes = Shapes::new(map_holders);
    let mut inherited = Inherited::default();
    let methods = declared.methods.iter().map(|(method, policy)| {
        let place = protos.place(&file, method.path());
        let mut check = Check { method, place: &place, policy, inherited: &mut inherited, diagnostics };
        let dedup = check.dedup(&mut shapes);
        Method {
            name: method.name().to_owned(),
            written_at: written_at(&file, &place),
            streams: check.streams(),
            safe_to_retry: check.level() != IdempotencyLevel::IdempotencyUnknown,
            is_level_idempotent: check.level() == IdempotencyLevel::Idempotent,
            timeout: check.timeout(dedup.is_some()),
            rate_limit: check.switch("rate_limit", Check::rate_limit),
            circuit_breaker: check.switch("circuit_breaker", Check::circuit_breaker),
            retry: check.retry(),
            dedup,
            place,
        }
    });
    let methods: Vec<Method> = methods.collect();
    let idempotent = declared.methods.iter().zip(&methods).filter(|(_, method)| method.dedup.is_some());
    let requests = idempotent.map(|((method, _), _)| method.input()).collect();
    inherited.report(declared.methods.len(), diagnostics);
    Service {
        name: declared.descriptor.full_name().to_owned(),
        written_at: written_at(&file, &protos.place(&file, declared.descriptor.path())),
        methods_module_taken: module_taken(&declared.descriptor, "Methods"),
        calls_module_taken: module_taken(&declared.descriptor, "Calls"),
        methods,
        shapes: shapes.finish(),
        types: types::reachable(&declared.descriptor, requests),
    }
}

/// Whether prost has a use for the name `{service}_{suffix}`: a package, or a message such as
/// `PaymentMethods` with types inside it, beside a service `Payment`.
fn module_taken(service: &ServiceDescriptor, suffix: &str) -> bool {
    let letters = |name: &str| name.replace('_', "").to_lowercase() + ".";
    let ours = letters(&format!("{}{suffix}", service.full_name()));
    let has_module = |message: &MessageDescriptor| {
        message.child_messages().any(|child| !child.is_map_entry())
            || message.child_enums().next().is_some()
            || message.oneofs().any(|oneof| !oneof.is_synthetic())
    };
    service.parent_pool().files().any(|file| {
        letters(file.package_name()).starts_with(&ours)
            || file.package_name() == service.package_name()
                && file.messages().any(|message| letters(message.full_name()) == ours && has_module(&message))
    })
}

fn written_at(file: &FileDescriptor, place: &Place) -> String {
    match place.position {
        Some((line, _)) => format!("{}:{line}", file.name()),
        None => file.name().to_owned(),
    }
}

/// The checks of one method.
struct Check<'a> {
    method: &'a MethodDescriptor,
    place: &'a Place,
    policy: &'a Policy,
    inherited: &'a mut Inherited,
    diagnostics: &'a mut Diagnostics,
}

impl Check<'_> {
    fn streams(&self) -> bool {
        self.method.is_client_streaming() || self.method.is_server_streaming()
    }

    fn level(&self) -> IdempotencyLevel {
        let options = self.method.method_descriptor_proto().options.as_ref();
        options.map_or_else(Default::default, prost_types::MethodOptions::idempotency_level)
    }

    /// An error for an idempotent method whose policy leaves its meaning open. `example` is a policy that
    /// settles it, shown to those who made the method idempotent from `build.rs` and may not own the proto.
    fn unclear(&self, message: String, fix: &str, example: &str) -> Diagnostic {
        let diagnostic = Diagnostic::at(self.place, message);
        let is_overlaid = self.policy.get("idempotent").is_some_and(|it| it.place.file != self.place.file);
        if !is_overlaid {
            return diagnostic.fix(fix);
        }
        let method = self.method.full_name();
        diagnostic.fix(format!("{fix}\n  as an overlay: .policy({method:?}, r#\"{example}\"#)"))
    }

    /// Rules out a group of options that only a reserve method can use. `ability` follows "can".
    fn rule_out_unless_reserve(&mut self, group: Setting, mode: Option<Mode>, ability: &str) {
        let (cause, why, fix) = if self.streams() {
            ("idempotent", format!("only a unary method can {ability}, and it streams"), "remove it")
        } else if mode.is_none() {
            (
                "idempotent",
                "it is not idempotent".to_owned(),
                "set `idempotent` to true and `mode` to MODE_RESERVE on the method, or remove this",
            )
        } else {
            (
                "mode",
                format!("only a call in MODE_RESERVE can {ability}"),
                "set `mode` to MODE_RESERVE, or remove this",
            )
        };
        self.rule_out(Some(group), cause, &why, fix);
    }

    /// Rules out a setting that cannot apply because of the field `cause`. That is no mistake when a
    /// nearer layer set `cause`, and so undid it on purpose.
    fn rule_out(&mut self, setting: Option<Setting>, cause: &str, why: &str, fix: &str) {
        let Some(setting) = setting.filter(|setting| !setting.is_invalid()) else {
            return;
        };
        let excused = |cause: Setting| cause.distance < setting.distance || cause.is_invalid();
        if self.policy.get(cause).is_some_and(excused) {
            return;
        }
        let why = format!("`{}`: {why}", self.method.name());
        if setting.on_method {
            self.diagnostics.add(setting.place, format!("`{}` has no effect on {why}", setting.name), fix);
        } else {
            self.inherited.passed_over(setting, why, fix);
        }
    }

    fn timeout(&mut self, idempotent: bool) -> Option<Switch<Duration>> {
        let policy = self.policy;
        for setting in policy.all("timeout") {
            match setting.value {
                _ if self.streams() && !setting.on_method => break,
                &Value::Duration(timeout) => return Some(Switch::On(timeout)),
                Value::Unlimited if !idempotent => return Some(Switch::Off),
                Value::Unlimited if !setting.on_method => {}
                Value::Unlimited => self.rule_out(
                    Some(setting),
                    "idempotent",
                    r#"an idempotent method cannot have "none", or a stuck call would hold its key for ever"#,
                    r#"give it a generous one, such as "10m""#,
                ),
                _ => break,
            }
        }
        None
    }

    /// A group of options that takes `enabled = false`.
    fn switch<T>(&mut self, group: &str, check: impl FnOnce(&mut Self) -> Option<T>) -> Option<Switch<T>> {
        let (policy, enabled) = (self.policy, format!("{group}.enabled"));
        if policy.flag(&enabled)? {
            return check(self).map(Switch::On);
        }
        for setting in policy.under(group).filter(|s| s.name != enabled) {
            let why = format!("`{enabled}` is false");
            self.rule_out(Some(setting), &enabled, &why, "remove one of the two");
        }
        Some(Switch::Off)
    }
}
