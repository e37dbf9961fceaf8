//! Telling a retry from another request under the same key.
//!
//! A fingerprint is a SHA-256 of the request's bytes in a canonical form, itself valid protobuf:
//!
//! - Fields are in order of number. Occurrences of one field keep their order.
//! - A map's entries are in order of their keys' bytes, without a default key or value.
//! - The key field and ignored fields are gone, and so is a parent that held nothing else.
//! - A field that leads to none of those is copied unread, exactly as an unknown field is. So
//!   replicas that know different fields agree, until one of them knows another map or exclusion.
//!
//! Sorting loses which member of a oneof came last. No encoder writes two, and a sender that does can
//! only be replayed its own first reply where it would have been refused.
//!
//! Stored, format 1 is that version byte, the hash, and eight bytes that digest the rules.

use std::ops::Range;

use bytes::Bytes;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use sha2::{Digest, Sha256};

use crate::{
    spec::{Field, Shape},
    wire::{self, Item, Malformed},
};

const VERSION: u8 = 1;

/// prost decodes nothing deeper. Below this a message is copied unread.
const MAX_DEPTH: u32 = 100;

/// Which fields of a method's request are maps or excluded.
#[derive(Clone, Copy)]
pub struct Rules {
    /// The shapes of a service's messages.
    pub shapes: &'static [Shape],
    /// The index of the request's.
    pub root: u32,
}

impl Rules {
    /// Numbers the shapes as it meets them, so that other methods' shapes make no difference.
    pub fn digest(self) -> [u8; 8] {
        let (mut hash, mut met, mut done) = (Sha256::new(), vec![self.root], 0);
        while let Some(&shape) = met.get(done) {
            for &(number, field) in self.shapes[shape as usize] {
                let (kind, target) = match field {
                    Field::Excluded => (1, None),
                    Field::Parent(shape) => (2, Some(shape)),
                    Field::Message(shape) => (3, Some(shape)),
                    Field::Map(shape) => (4, shape),
                };
                met.extend(target.filter(|target| !met.contains(target)));
                let position =
                    met.iter().position(|shape| Some(*shape) == target).map_or(0, |index| index + 1);
                hash.update([kind]);
                hash.update(number.to_be_bytes());
                hash.update((position as u64).to_be_bytes());
            }
            hash.update([0]);
            done += 1;
        }
        let hash = hash.finalize();
        std::array::from_fn(|index| hash[index])
    }

    /// The fingerprint as it is stored.
    ///
    /// # Errors
    ///
    /// If `message` is not protobuf.
    pub fn fingerprint(self, digest: [u8; 8], message: &[u8]) -> Result<Bytes, Malformed> {
        let hash = Sha256::digest(canonical(self, message)?);
        Ok([&[VERSION], hash.as_slice(), &digest].concat().into())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    Same,
    Different,
    /// Unequal, but taken under different rules.
    Unverifiable,
    /// The stored one is corrupt, or in a newer format.
    Unreadable,
}

pub(crate) fn compare(stored: &[u8], ours: &[u8]) -> Likeness {
    const RULES: usize = 1 + 32;
    if stored.len() != ours.len() || stored.first() != Some(&VERSION) {
        Likeness::Unreadable
    } else if stored[..RULES] == ours[..RULES] {
        Likeness::Same
    } else if stored[RULES..] == ours[RULES..] {
        Likeness::Different
    } else {
        Likeness::Unverifiable
    }
}

/// The canonical form of `message`.
///
/// # Errors
///
/// If `message` is not protobuf.
pub fn canonical(rules: Rules, message: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut writer =
        Writer { shapes: rules.shapes, out: Vec::with_capacity(message.len()), pieces: Vec::new(), depth: 0 };
    writer.message(rules.root, message)?;
    Ok(writer.out)
}

struct Writer<'a> {
    shapes: &'static [Shape],
    out: Vec<u8>,
    /// The fields written so far of every message now open, outermost first.
    pieces: Vec<Piece<'a>>,
    depth: u32,
}

/// A stretch of the output, and what it is sorted by: its field number, then its map key.
struct Piece<'a> {
    order: (u32, &'a [u8]),
    bytes: Range<usize>,
}

impl<'a> Writer<'a> {
    /// Writes the fields as they come, and moves them only if they came out of order.
    fn message(&mut self, shape: u32, mut message: &'a [u8]) -> Result<(), Malformed> {
        let shape = if self.depth < MAX_DEPTH { self.shapes[shape as usize] } else { &[] };
        let (start, first) = (self.out.len(), self.pieces.len());
        self.depth += 1;
        while let Some(item) = wire::next(&mut message)? {
            let at = self.out.len();
            let field =
                shape.binary_search_by_key(&item.number, |(number, _)| *number).map(|index| shape[index].1);
            let mut key: &[u8] = &[];
            match field {
                Ok(Field::Excluded) => {}
                Ok(Field::Parent(shape)) if item.is_nested() => self.nested_unless_empty(shape, item)?,
                Ok(Field::Message(shape)) if item.is_nested() => _ = self.nested(shape, item)?,
                Ok(Field::Map(values)) if item.is_nested() => key = self.entry(values, item)?,
                _ => self.out.extend_from_slice(item.bytes),
            }
            let (order, end) = ((item.number, key), self.out.len());
            match self.pieces[first..].last_mut() {
                _ if at == end => {}
                Some(last) if last.order == order => last.bytes.end = end,
                _ => self.pieces.push(Piece { order, bytes: at..end }),
            }
        }
        self.depth -= 1;

        let pieces = &mut self.pieces[first..];
        if !pieces.is_sorted_by_key(|piece| piece.order) {
            pieces.sort_by_key(|piece| piece.order);
            let unsorted = self.out.split_off(start);
            for Piece { bytes, .. } in pieces {
                self.out.extend_from_slice(&unsorted[bytes.start - start..bytes.end - start]);
            }
        }
        self.pieces.truncate(first);
        Ok(())
    }

    /// Writes a map entry, and returns its key. Encoders differ on whether to write defaults.
    fn entry(&mut self, values: Option<u32>, entry: Item<'a>) -> Result<&'a [u8], Malformed> {
        const KEY: u32 = 1;
        const VALUE: u32 = 2;
        let key = wire::find(entry.value, &[KEY])?.filter(|key| !key.is_default());
        self.framed(entry, |writer| {
            writer.out.extend_from_slice(key.map_or(&[], |key| key.bytes));
            let (mut rest, after_key) = (entry.value, writer.out.len());
            while let Some(item) = wire::next(&mut rest)? {
                match (item.number, values) {
                    (KEY, _) => {}
                    (VALUE, Some(shape)) if item.is_nested() => writer.nested_unless_empty(shape, item)?,
                    // After another value, a default overwrites it.
                    (VALUE, _) if item.is_default() && writer.out.len() == after_key => {}
                    _ => writer.out.extend_from_slice(item.bytes),
                }
            }
            Ok(())
        })?;
        Ok(key.map_or(&[], |key| key.value))
    }

    fn nested(&mut self, shape: u32, item: Item<'a>) -> Result<usize, Malformed> {
        self.framed(item, |writer| writer.message(shape, item.value))
    }

    fn nested_unless_empty(&mut self, shape: u32, item: Item<'a>) -> Result<(), Malformed> {
        let start = self.out.len();
        if self.nested(shape, item)? == 0 {
            self.out.truncate(start);
        }
        Ok(())
    }

    /// Writes `item`'s tag and framing around new content, and returns the content's length.
    fn framed(
        &mut self,
        item: Item<'a>,
        content: impl FnOnce(&mut Self) -> Result<(), Malformed>,
    ) -> Result<usize, Malformed> {
        encode_key(item.number, item.wire_type, &mut self.out);
        let prefix = self.out.len();
        if item.wire_type == WireType::LengthDelimited {
            // The length seldom changes, so the old one holds the place.
            encode_varint(item.value.len() as u64, &mut self.out);
        }
        let start = self.out.len();
        content(self)?;
        let length = self.out.len() - start;
        if item.wire_type == WireType::StartGroup {
            encode_key(item.number, WireType::EndGroup, &mut self.out);
        } else if length != item.value.len() {
            let mut varint = [0; 10];
            encode_varint(length as u64, &mut varint.as_mut_slice());
            self.out.splice(prefix..start, varint.into_iter().take(encoded_len_varint(length as u64)));
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests;
