//! Finding a call's key.

use tonic::metadata::{MetadataMap, MetadataValue};

use super::spec::DedupSpec;
use crate::base::wire::Malformed;
use crate::base::{Reason, Refusal, header, wire};
use crate::format::MAX_KEY_BYTES;

/// What a request says about dedup.
pub(crate) struct KeyFields<'a> {
    field: &'a [u8],
    pub validate_only: bool,
}

impl<'a> KeyFields<'a> {
    pub fn read(spec: &DedupSpec, message: &'a [u8]) -> Result<Self, Malformed> {
        Ok(Self {
            field: wire::find(message, spec.key_field)?.map_or(&[], |item| item.value),
            validate_only: wire::find(message, spec.validate_only.as_slice())?
                .is_some_and(|item| !item.is_default()),
        })
    }

    #[cfg(feature = "recovery")]
    pub fn has_key(&self) -> bool {
        !self.field.is_empty()
    }

    /// The one key that the field and the metadata agree on. An empty value is no key.
    pub fn key(&self, spec: &DedupSpec, metadata: &MetadataMap) -> Result<Option<Vec<u8>>, Refusal> {
        let headers = metadata.get_all(header::KEY).iter().map(MetadataValue::as_encoded_bytes);
        let mut keys = headers.chain([self.field]).filter(|key| !key.is_empty());
        match keys.next() {
            None if spec.require_key && !self.validate_only => Err(Refusal::new(
                Reason::KeyRequired,
                "this method needs an idempotency key, in its key field or as `idempotency-key` metadata",
            )),
            None => Ok(None),
            Some(key) if keys.any(|other| other != key) => {
                Err(Refusal::new(Reason::KeyInvalid, "the call carries two different idempotency keys"))
            }
            Some(key) => check(key).map(|()| Some(key.to_vec())),
        }
    }
}

pub(super) fn check(key: &[u8]) -> Result<(), Refusal> {
    match key.len() {
        0 => Err(Refusal::new(Reason::KeyRequired, "the idempotency key is missing or empty")),
        1..=MAX_KEY_BYTES => Ok(()),
        _ => Err(Refusal::new(Reason::KeyInvalid, "the idempotency key is longer than 255 bytes")),
    }
}
