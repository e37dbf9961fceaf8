//! What a crash test needs from gRPC: a description of each remote call, and a request turned into a dry run.

use bytes::Bytes;
use prost::encoding::{self, WireType};
use tonic::metadata::MetadataMap;

use crate::base::wire::{self, Item};
use crate::crash_points::{self, Event, RemoteCall};
use crate::format::fingerprint::{Rules, Schema, canonical};
use crate::pipeline::{key::KeyFields, spec::Method};

/// Sets the request's `validate_only`, if it has such a field and a test asks for that.
pub(super) fn dry_run_if_asked(method: Method, request: Bytes) -> Bytes {
    match method.spec().dedup.as_ref().and_then(|dedup| dedup.validate_only) {
        Some(field) if crash_points::wants_dry_run(method.name()) => {
            // The last occurrence of a field is the one that counts.
            let mut request = request.to_vec();
            encoding::bool::encode(field, &true, &mut request);
            request.into()
        }
        _ => request,
    }
}

/// A call of a method that keeps no keys.
pub(super) fn plain_call(method: Method) -> Event<'static> {
    Event::Calling(RemoteCall { method: method.name(), may_write: !method.spec().safe_to_retry, keyed: None })
}

pub(super) fn idempotent_call(method: Method, metadata: &MetadataMap, request: &[u8]) -> Event<'static> {
    let spec = method.spec().dedup.as_ref();
    let Some((spec, Ok(fields))) = spec.map(|spec| (spec, KeyFields::read(spec, request))) else {
        return plain_call(method);
    };
    let rules = Rules { shapes: method.service.shapes, root: spec.shape };
    let canonical =
        canonical(rules, Schema { types: method.service.types, root: spec.request_type }, request);
    let text = to_text(canonical.as_ref().map_or(request, |canonical| &canonical.form));
    let key = fields.key(spec, metadata).ok().flatten().filter(|_| !fields.validate_only);
    let keyed = key.map(|key| (key.escape_ascii().to_string(), text));
    Event::Calling(RemoteCall { method: method.name(), may_write: !fields.validate_only, keyed })
}

/// A message's fields by number, such as `{2: "visa", 3: 2500}`. Generated code does not keep their names.
fn to_text(mut message: &[u8]) -> String {
    let field = |Item { number, wire_type, mut value, .. }| {
        let integer =
            (wire_type == WireType::Varint).then(|| encoding::decode_varint(&mut value).ok()).flatten();
        match integer {
            Some(integer) => format!("{number}: {}", integer.cast_signed()),
            None => format!("{number}: \"{}\"", value.escape_ascii()),
        }
    };
    let fields: Vec<_> = std::iter::from_fn(|| wire::next(&mut message).ok()?).map(field).collect();
    format!("{{{}}}", fields.join(", "))
}
