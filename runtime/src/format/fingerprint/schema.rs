//! The types of a method's request, and what can be worked out from them once for all its calls.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};

use super::Rules;
use super::types::{Field, FieldType, Kind, Label, MessageType};

const ANY: &str = "google.protobuf.Any";

/// The message types that a method's request can hold.
#[derive(Clone, Copy)]
pub struct Schema {
    /// Those of all of a service's requests, in order of name.
    pub types: &'static [MessageType],
    /// The index of the request's.
    pub root: u32,
}

impl Schema {
    pub(super) fn fields(self, message: u32) -> &'static [FieldType] {
        self.types[message as usize].1
    }

    pub(super) fn is_any(self, message: u32) -> bool {
        self.types[message as usize].0 == ANY
    }

    /// The type that an `Any`'s URL names, if it is one of ours.
    pub(super) fn named_by(self, url: &[u8]) -> Option<u32> {
        let name = url.rsplit(|byte| *byte == b'/').next()?;
        self.types.binary_search_by_key(&name, |(name, _)| name.as_bytes()).ok()?.try_into().ok()
    }

    /// Changes when the canonical form of some request may. It numbers the types as it meets them, so
    /// that their names and other methods' types make no difference, unless an `Any` can name them.
    pub(super) fn digest(self, rules_digest: [u8; 8]) -> [u8; 4] {
        let mut hash = Sha256::new_with_prefix(rules_digest);
        let (mut met, mut positions, mut done) = (vec![self.root], HashMap::from([(self.root, 0)]), 0);
        while let Some(&message) = met.get(done) {
            let mut position = |message: u32| {
                *positions.entry(message).or_insert_with(|| {
                    met.push(message);
                    met.len() as u64 - 1
                })
            };
            for &(number, kind, label) in self.fields(message) {
                let kind = match kind {
                    Kind::Message(message) => [0, position(message)],
                    Kind::Group(message) => [1, position(message)],
                    Kind::Bool => [2, 0],
                    Kind::Int32 => [3, 0],
                    Kind::Uint32 => [4, 0],
                    Kind::Int64 => [5, 0],
                    Kind::Fixed32 => [6, 0],
                    Kind::Fixed64 => [7, 0],
                    Kind::Bytes => [8, 0],
                };
                let label = match label {
                    Label::Implicit => 0,
                    Label::Optional => 1,
                    Label::Repeated => 2,
                    Label::Packed => 3,
                    Label::Map => 4,
                    Label::Oneof(lowest) => 5 + u64::from(lowest),
                };
                for word in [number.into(), kind[0], kind[1], label] {
                    hash.update(word.to_be_bytes());
                }
            }
            if self.is_any(message) {
                for (index, (name, _)) in (0..).zip(self.types) {
                    hash.update(name);
                    hash.update(position(index).to_be_bytes());
                }
            }
            hash.update([0; 8]);
            done += 1;
        }
        let hash = hash.finalize();
        [hash[0], hash[1], hash[2], hash[3]]
    }

    /// Whether `rules` can leave a member of a oneof out of the sorted form.
    pub(super) fn hides_members(self, rules: Rules) -> bool {
        let (mut pending, mut seen) = (vec![(self.root, rules.root)], HashSet::new());
        while let Some((message, shape)) = pending.pop() {
            for &(number, kind, label) in self.fields(message) {
                match (rules.field(shape, number), kind, label) {
                    (Some(Field::Excluded | Field::Parent(_)), _, Label::Oneof(_)) => return true,
                    (
                        Some(Field::Parent(shape) | Field::Message(shape)),
                        Kind::Message(inner) | Kind::Group(inner),
                        _,
                    ) if seen.insert((inner, shape)) => {
                        pending.push((inner, shape));
                    }
                    _ => {}
                }
            }
        }
        false
    }
}
