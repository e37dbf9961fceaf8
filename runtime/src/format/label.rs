//! A label as it is stored: a name and a value by which operators find a call.

use bytes::Bytes;

use super::hash_parts;

/// How much of a value is kept for operators to read. All of it is hashed, so a longer one is still found, and only by itself.
const SHOWN_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub name: String,
    pub hash: [u8; 32],
    pub shown: Bytes,
}

impl Label {
    pub fn new(name: &str, value: &str) -> Self {
        let shown = &value.as_bytes()[..value.len().min(SHOWN_BYTES)];
        Self { name: name.to_owned(), hash: Self::hash(value), shown: Bytes::copy_from_slice(shown) }
    }

    /// The name is left out, so that a value can be found under any.
    pub fn hash(value: &str) -> [u8; 32] {
        hash_parts("onceward.label.v2", &[value.as_bytes()])
    }

    /// A name has no `=`, so that `name=value` reads in only one way.
    pub fn is_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    }
}

/// A label's name, the field numbers from the request down to its field, and that field's type.
pub type LabelField = (&'static str, &'static [u32], LabelType);

#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "these are protobuf's types")]
pub enum LabelType {
    String,
    Int32,
    Int64,
    Uint32,
    Uint64,
}
