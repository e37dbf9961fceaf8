//! A request's sorted form, which depends on as little of the schema as it can. Its hash is stored, so it can never change.
//!
//! The form is itself valid protobuf:
//!
//! - Fields are in order of number. Occurrences of one field keep their order.
//! - A map's entries are in order of their keys' bytes, without a default key or value.
//! - The key field and ignored fields are gone, and so is a parent that held nothing else.
//! - A field that leads to none of those is copied unread, exactly as an unknown field is. So
//!   replicas that know different fields agree, until one of them knows another map or exclusion.

use sha2::{Digest, Sha256};

use super::occurrence::Occurrence;
use super::types::{Field, Shape};
use crate::base::wire;
use crate::base::wire::{Frame, Item, MAX_DEPTH, Malformed};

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
        rule(self.shapes[shape as usize], number)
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

fn rule(shape: Shape, number: u32) -> Option<Field> {
    shape.binary_search_by_key(&number, |(number, _)| *number).ok().map(|index| shape[index].1)
}

/// The sorted form of `message`.
///
/// # Errors
///
/// If `message` is not protobuf.
pub fn sorted(rules: Rules, message: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut writer = Writer { shapes: rules.shapes, out: Vec::with_capacity(message.len()), depth: 0 };
    writer.message(rules.root, message)?;
    Ok(writer.out)
}

struct Writer {
    shapes: &'static [Shape],
    out: Vec<u8>,
    depth: u32,
}

impl Writer {
    /// Writes the fields as they come, and moves them only if they came out of order.
    fn message(&mut self, shape: u32, mut message: &[u8]) -> Result<(), Malformed> {
        let shape = if self.depth < MAX_DEPTH { self.shapes[shape as usize] } else { &[] };
        let (start, mut count) = (self.out.len(), 0);
        let (mut previous, mut in_order) = ((0, &[][..]), true);
        self.depth += 1;
        while let Some(item) = wire::next(&mut message)? {
            let at = self.out.len();
            let mut key: &[u8] = &[];
            match rule(shape, item.number) {
                Some(Field::Excluded) => {}
                Some(Field::Parent(shape)) if item.is_nested() => self.nested_unless_empty(shape, item)?,
                Some(Field::Message(shape)) if item.is_nested() => _ = self.nested(shape, item)?,
                Some(Field::Map(values)) if item.is_nested() => key = self.entry(values, item)?,
                _ => self.out.extend_from_slice(item.bytes),
            }
            if self.out.len() > at {
                in_order &= previous <= (item.number, key);
                (previous, count) = ((item.number, key), count + 1);
            }
        }
        self.depth -= 1;
        if in_order { Ok(()) } else { self.sort(shape, start, count) }
    }

    /// Puts the `count` fields that have been written from `start` on in order of number, then of map key.
    fn sort(&mut self, shape: Shape, start: usize, count: usize) -> Result<(), Malformed> {
        let unsorted = self.out[start..].to_vec();
        self.out.truncate(start);
        let (mut rest, mut fields) = (&unsorted[..], Vec::with_capacity(count));
        while let Some(item) = wire::next(&mut rest)? {
            fields.push(Occurrence::of(item, &unsorted)?);
        }
        fields.sort_unstable();
        for run in fields.chunk_by_mut(|one, next| one.number == next.number) {
            if let Some(Field::Map(_)) = rule(shape, run[0].number) {
                run.sort_unstable_by_key(|entry| (entry.map_key(&unsorted), entry.offset));
            }
            for field in run {
                self.out.extend_from_slice(field.item(&unsorted)?.bytes);
            }
        }
        Ok(())
    }

    /// Writes a map entry, and returns its key. Encoders differ on whether to write defaults.
    fn entry<'a>(&mut self, values: Option<u32>, entry: Item<'a>) -> Result<&'a [u8], Malformed> {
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

    fn nested(&mut self, shape: u32, item: Item<'_>) -> Result<usize, Malformed> {
        self.framed(item, |writer| writer.message(shape, item.value))
    }

    fn nested_unless_empty(&mut self, shape: u32, item: Item<'_>) -> Result<(), Malformed> {
        let start = self.out.len();
        if self.nested(shape, item)? == 0 {
            self.out.truncate(start);
        }
        Ok(())
    }

    /// Writes `item`'s tag and framing around new content, and returns the content's length.
    fn framed(
        &mut self,
        item: Item<'_>,
        content: impl FnOnce(&mut Self) -> Result<(), Malformed>,
    ) -> Result<usize, Malformed> {
        let frame = Frame::open(item, &mut self.out);
        content(self)?;
        Ok(frame.close(&mut self.out))
    }
}
