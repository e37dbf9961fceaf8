//! A request's sorted form, whose hash every release stores and compares. It can never change.
//!
//! The form is itself valid protobuf:
//!
//! - Fields are in order of number. Occurrences of one field keep their order.
//! - A map's entries are in order of their keys' bytes, without a default key or value.
//! - The key field and ignored fields are gone, and so is a parent that held nothing else.
//! - A field that leads to none of those is copied unread, exactly as an unknown field is. So
//!   replicas that know different fields agree, until one of them knows another map or exclusion.

use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::{
    spec::{Field, Shape},
    wire::{self, Frame, Item, MAX_DEPTH, Malformed},
};

/// Which fields of a method's request are maps or excluded.
#[derive(Clone, Copy)]
pub struct Rules {
    /// The shapes of a service's messages.
    pub shapes: &'static [Shape],
    /// The index of the request's.
    pub root: u32,
}

impl Rules {
    /// What `shape` says of the field `number`, if anything.
    pub(super) fn field(self, shape: u32, number: u32) -> Option<Field> {
        let shape = self.shapes[shape as usize];
        shape.binary_search_by_key(&number, |(number, _)| *number).ok().map(|index| shape[index].1)
    }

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
}

/// The sorted form of `message`.
///
/// # Errors
///
/// If `message` is not protobuf.
pub fn sorted(rules: Rules, message: &[u8]) -> Result<Vec<u8>, Malformed> {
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
        let frame = Frame::open(item, &mut self.out);
        content(self)?;
        Ok(frame.close(&mut self.out))
    }
}
