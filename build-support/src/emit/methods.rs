//! `{service}_methods`: the policies as constant data, and a constant that names each rpc.
//!
//! Only what a layer sets is written out. The defaults belong to the runtime.

use std::time::Duration;

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::names::Names;
use crate::model::{
    Choice, CircuitBreaker, Dedup, Field, Kind, Label, LabelField, MessageType, Method, Mode, RateLimit,
    Retry, Service, Shape, Switch, Version,
};

pub(super) fn module(names: &Names) -> TokenStream {
    let (module, service) = (names.methods_module(), &names.model.name);
    let docs = format!(" The methods of `{service}`, for overriding their policies at run time.");
    let constants = names.rpcs.iter().enumerate().map(|(index, rpc)| {
        let (constant, index) = (&rpc.constant, Literal::usize_unsuffixed(index));
        let docs = format!(" `{service}.{}`", rpc.model.name);
        quote! {
            #[doc = #docs]
            pub const #constant: ::onceward::Method = __::method(&__SERVICE, #index);
        }
    });
    let specs = names.model.methods.iter().map(|method| spec(names.model, method));
    let shapes = names.model.shapes.iter().map(shape);
    let (types, release) = (names.model.types.iter().map(message_type), env!("CARGO_PKG_VERSION"));
    let needs_resilience =
        |it: &Method| it.rate_limit.is_some() || it.circuit_breaker.is_some() || it.retry.is_some();
    let fix = "the options `rate_limit`, `circuit_breaker` and `retry` need onceward's feature `resilience`: turn it on in Cargo.toml";
    let require =
        names.model.methods.iter().any(needs_resilience).then(|| quote!(__::require_resilience!(#fix);));
    let has_labels = |it: &Method| it.dedup.as_ref().is_some_and(|dedup| !dedup.labels.is_empty());
    let fix = "the option `dedup.labels` needs onceward's feature `admin`: turn it on in Cargo.toml";
    let require_admin = names.model.methods.iter().any(has_labels).then(|| quote!(__::require_admin!(#fix);));
    quote! {
        #[doc = #docs]
        pub mod #module {
            #![allow(dead_code, clippy::unreadable_literal)]
            use ::onceward::__private as __;

            __::onceward_and_onceward_build_must_be_the_same_release!(#release);
            #require
            #require_admin

            #(#constants)*

            static __SERVICE: __::ServiceSpec =
                __::ServiceSpec::of(&[#(#specs),*], &[#(#shapes),*], &[#(#types),*]);
        }
    }
}

fn spec(service: &Service, method: &Method) -> TokenStream {
    let name = format!("{}.{}", service.name, method.name);
    let start = if method.streams {
        quote!(__::MethodSpec::stream(#name))
    } else {
        quote!(__::MethodSpec::unary(#name))
    };
    Chain(start)
        .switch("timeout", method.timeout.as_ref(), |&timeout| duration(timeout))
        .flag("safe_to_retry", method.safe_to_retry)
        .set("dedup", method.dedup.as_ref().map(|it| dedup(it, &service.types)))
        .switch("rate_limit", method.rate_limit.as_ref(), rate_limit)
        .switch("circuit_breaker", method.circuit_breaker.as_ref(), circuit_breaker)
        .switch("retry", method.retry.as_ref(), retry)
        .0
}

fn dedup(dedup: &Dedup, types: &[MessageType]) -> TokenStream {
    let mode = match dedup.mode {
        Mode::Transactional => quote!(Transactional),
        Mode::Reserve => quote!(Reserve),
        Mode::BestEffort => quote!(BestEffort),
    };
    let shape = Literal::usize_unsuffixed(dedup.shape);
    let request_type = types.partition_point(|other| other.name < dedup.request_type);
    let key_field = dedup.key_field.as_ref().map(|path| {
        let numbers = path.iter().copied().map(integer);
        quote!(&[#(#numbers),*])
    });
    let labels = dedup.labels.iter().map(|LabelField { name, path, type_name }| {
        let (numbers, label_type) = (path.iter().copied().map(integer), format_ident!("{type_name}"));
        quote!((#name, &[#(#numbers),*], __::LabelType::#label_type))
    });
    let isolation = dedup.isolation.as_ref().map(variant);
    let in_flight = dedup.in_flight.as_ref().map(variant);
    let recovery = dedup.recovery.as_ref();
    let version = dedup.version.map(|Version { current, oldest }| {
        let numbers = [current, oldest].map(integer);
        quote!(#(#numbers),*)
    });
    Chain(quote!(__::DedupSpec::new(__::Mode::#mode, #shape)))
        .set("request_type", Some(integer(request_type as u64)))
        .set("isolation", isolation.map(|it| quote!(__::Isolation::#it)))
        .set("key_field", key_field)
        .set("validate_only", dedup.validate_only.map(integer))
        .flag("require_key", dedup.require_key)
        .flag("recovery", recovery.is_some())
        .set("resume_after", recovery.and_then(|it| it.after).map(duration))
        .set("max_attempts", recovery.and_then(|it| it.max_attempts).map(integer))
        .flag("cancellable", recovery.is_some_and(|it| it.cancellable))
        .set("cancel_after", recovery.and_then(|it| it.cancel_after).map(duration))
        .set("version", version)
        .set("ttl", dedup.ttl.map(duration))
        .set("lease", dedup.lease.map(duration))
        .set("in_flight", in_flight.map(|it| quote!(__::InFlight::#it)))
        .flag("no_fingerprint", !dedup.fingerprint)
        .flag("record_errors", dedup.record_errors)
        .set("max_response_bytes", dedup.max_response_bytes.map(integer))
        .set("labels", (!dedup.labels.is_empty()).then(|| quote!(&[#(#labels),*])))
        .0
}

fn rate_limit(limit: &RateLimit) -> TokenStream {
    let (requests, per) = (integer(limit.requests), duration(limit.per));
    let algorithm = limit.algorithm.as_ref().map(variant);
    Chain(quote!(::onceward::limit::RateLimit::new(#requests, #per)))
        .set("burst", limit.burst.map(integer))
        .set("algorithm", algorithm.map(|it| quote!(::onceward::limit::Algorithm::#it)))
        .set("per_tenant", limit.per_tenant.then(|| quote!(true)))
        .set("bucket", limit.bucket.as_ref().map(|name| quote!(#name)))
        .0
}

fn circuit_breaker(breaker: &CircuitBreaker) -> TokenStream {
    Chain(quote!(::onceward::breaker::CircuitBreaker::new()))
        .set("consecutive_failures", breaker.consecutive_failures.map(integer))
        .set("failure_rate", breaker.failure_rate.map(float))
        .set("window", breaker.window.map(duration))
        .set("minimum_calls", breaker.minimum_calls.map(integer))
        .set("open_for", breaker.open_for.map(duration))
        .set("half_open_calls", breaker.half_open_calls.map(integer))
        .set("codes", codes(&breaker.codes))
        .0
}

fn retry(retry: &Retry) -> TokenStream {
    Chain(quote!(::onceward::retry::Retry::new()))
        .set("max_attempts", retry.max_attempts.map(integer))
        .set("initial_backoff", retry.initial_backoff.map(duration))
        .set("max_backoff", retry.max_backoff.map(duration))
        .set("multiplier", retry.multiplier.map(float))
        .set("jitter", retry.jitter.map(float))
        .set("attempt_timeout", retry.attempt_timeout.map(duration))
        .set("codes", codes(&retry.codes))
        .0
}

fn shape(shape: &Shape) -> TokenStream {
    let fields = shape.iter().map(|&(number, field)| {
        let (number, index) = (integer(number), Literal::usize_unsuffixed);
        let (variant, inside) = match field {
            Field::Excluded => return quote!((#number, __::Field::Excluded)),
            Field::Map(None) => return quote!((#number, __::Field::Map(None))),
            Field::Map(Some(value)) => {
                let value = index(value);
                return quote!((#number, __::Field::Map(Some(#value))));
            }
            Field::Parent(shape) => (quote!(Parent), index(shape)),
            Field::Message(shape) => (quote!(Message), index(shape)),
        };
        quote!((#number, __::Field::#variant(#inside)))
    });
    quote!(&[#(#fields),*])
}

fn message_type(MessageType { name, fields }: &MessageType) -> TokenStream {
    let fields = fields.iter().map(|&(number, kind, label)| {
        let number = integer(number);
        let kind = match kind {
            Kind::Message(index) => with_number("Message", index as u64),
            Kind::Group(index) => with_number("Group", index as u64),
            plain => format_ident!("{}", format!("{plain:?}")).into_token_stream(),
        };
        let label = match label {
            Label::Oneof(lowest) => with_number("Oneof", lowest.into()),
            plain => format_ident!("{}", format!("{plain:?}")).into_token_stream(),
        };
        quote!((#number, __::Kind::#kind, __::Label::#label))
    });
    quote!((#name, &[#(#fields),*]))
}

fn with_number(variant: &str, number: u64) -> TokenStream {
    let (variant, number) = (format_ident!("{variant}"), integer(number));
    quote!(#variant(#number))
}

/// A constructor and the setters called on it.
struct Chain(TokenStream);

impl Chain {
    fn set(mut self, setter: &str, argument: Option<TokenStream>) -> Self {
        if let Some(argument) = argument {
            let setter = format_ident!("{setter}");
            self.0.extend(quote!(.#setter(#argument)));
        }
        self
    }

    fn flag(self, setter: &str, on: bool) -> Self {
        self.set(setter, on.then(TokenStream::new))
    }

    fn switch<T>(self, name: &str, switch: Option<&Switch<T>>, on: fn(&T) -> TokenStream) -> Self {
        match switch {
            Some(Switch::On(value)) => self.set(name, Some(on(value))),
            Some(Switch::Off) => self.flag(&format!("no_{name}"), true),
            None => self,
        }
    }
}

fn integer(number: impl Into<u64>) -> TokenStream {
    let number = Literal::u64_unsuffixed(number.into());
    quote!(#number)
}

fn float(number: f64) -> TokenStream {
    let number = Literal::f64_unsuffixed(number);
    quote!(#number)
}

pub(super) fn duration(duration: Duration) -> TokenStream {
    let (seconds, nanos) = (integer(duration.as_secs()), integer(duration.subsec_nanos()));
    quote!(__::Duration::new(#seconds, #nanos))
}

fn codes(codes: &[Choice]) -> Option<TokenStream> {
    let variants = codes.iter().map(variant);
    (!codes.is_empty()).then(|| quote!(&[#(__::Code::#variants),*]))
}

/// `READ_COMMITTED` is the runtime's `ReadCommitted`.
fn variant(Choice(name): &Choice) -> Ident {
    let words = name.split('_').map(|word| word[..1].to_owned() + &word[1..].to_lowercase());
    format_ident!("{}", words.collect::<String>())
}
