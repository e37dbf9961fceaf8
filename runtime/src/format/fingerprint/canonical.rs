//! A request's canonical form: the one encoding that stands for all the encodings of a message.
//!
//! It is what most encoders write, so it nearly always equals the [sorted](super::sorted) form:
//!
//! - Fields are in order of number at every depth, and within an `Any` whose type is known.
//! - What a decoder would overwrite is gone: an earlier value, member of a oneof or entry of a map.
//!   The parts of a message are merged.
//! - A number has its shortest encoding, and a list of them is packed if the schema says so.
//! - A default is left out, unless its field has presence.
//! - The key field and ignored fields are gone, and so is a parent that held nothing else. A parent
//!   that is a member of a oneof stays, since it says which member is set.
//! - An unknown field is copied as it came.

use std::{cmp::Reverse, ops::Range};

use prost::encoding::WireType;

use super::occurrence::Occurrence;
use super::scalar::Value;
use super::types::{Field, FieldType, Kind, Label};
use super::{Rules, Schema, scalar};
use crate::base::wire;
use crate::base::wire::{Frame, Item, MAX_DEPTH, Malformed};

const MANY_FIELDS: usize = 4096;
const ANY_TYPE_URL: u32 = 1;
const ANY_VALUE: u32 = 2;

/// A request in canonical form.
pub struct Canonical {
    /// Valid protobuf.
    pub form: Vec<u8>,
    /// Whether it holds an `Any` or an unknown field that was copied as it came, and may have other encodings.
    pub is_opaque: bool,
    /// Whether it may differ from the sorted form, other than by a member of a oneof that the latter hides.
    pub is_rewritten: bool,
}

/// # Errors
///
/// If `request` is not a message of the schema's root type.
pub fn canonical(rules: Rules, schema: Schema, request: &[u8]) -> Result<Canonical, Malformed> {
    let (out, occurrences) = (Vec::with_capacity(request.len()), Vec::new());
    let mut writer =
        Writer { rules, schema, request, out, occurrences, is_opaque: false, is_rewritten: false };
    writer.message(Message { index: schema.root, shape: Some(rules.root), depth: 0 }, request)?;
    Ok(Canonical { form: writer.out, is_opaque: writer.is_opaque, is_rewritten: writer.is_rewritten })
}

struct Writer<'a> {
    rules: Rules,
    schema: Schema,
    request: &'a [u8],
    out: Vec<u8>,
    /// The fields of every message now open, outermost first.
    occurrences: Vec<Occurrence>,
    is_opaque: bool,
    is_rewritten: bool,
}

/// A message's type and its place in the request.
#[derive(Clone, Copy)]
struct Message {
    index: u32,
    /// Present if it may hold an excluded field.
    shape: Option<u32>,
    depth: u32,
}

impl<'a> Writer<'a> {
    fn message(&mut self, message: Message, bytes: &'a [u8]) -> Result<(), Malformed> {
        let first = self.occurrences.len();
        self.collect(bytes)?;
        self.fields(message, first)
    }

    /// Notes where each field of `bytes` is. They are part of the request.
    fn collect(&mut self, mut bytes: &'a [u8]) -> Result<(), Malformed> {
        while let Some(item) = wire::next(&mut bytes)? {
            if self.occurrences.len() == MANY_FIELDS {
                // Room for as many as there can be. Doubling would end up with more, and copy them.
                self.occurrences.reserve_exact((self.request.len() / 2).saturating_sub(MANY_FIELDS));
            }
            self.occurrences.push(Occurrence::of(item, self.request)?);
        }
        Ok(())
    }

    fn item(&self, occurrence: usize) -> Result<Item<'a>, Malformed> {
        self.occurrences[occurrence].item(self.request)
    }

    /// Writes the message whose fields have been collected from `first` on.
    fn fields(&mut self, message: Message, first: usize) -> Result<(), Malformed> {
        if message.depth > MAX_DEPTH {
            return Err(Malformed);
        }
        self.occurrences[first..].sort_unstable();
        let (types, all) = (self.schema.fields(message.index), first..self.occurrences.len());
        let mut next = first;
        while next < all.end {
            let number = self.occurrences[next].number;
            let count = self.occurrences[next..].iter().take_while(|other| other.number == number).count();
            let mut run = next..next + count;
            next = run.end;
            let Ok(field) = types.binary_search_by_key(&number, |field| field.0).map(|index| types[index])
            else {
                for occurrence in run {
                    let unknown = self.item(occurrence)?;
                    // It may be a map or a message, whose parts an encoder can write in any order.
                    self.is_opaque |= unknown.is_nested() && (count > 1 || could_be_message(unknown.value));
                    self.out.extend_from_slice(unknown.bytes);
                }
                continue;
            };
            // A member of a oneof replaces every member before it.
            if let Label::Oneof(_) = field.2 {
                let members = types.iter().filter(|other| other.2 == field.2 && other.0 != number);
                let last_of_each = members.filter_map(|member| self.last(all.clone(), member.0));
                let cutoff = last_of_each.map(|member| self.occurrences[member].offset).max();
                run.start += self.occurrences[run.clone()].partition_point(|ours| Some(ours.offset) < cutoff);
            }
            let start = self.out.len();
            if number == ANY_VALUE && self.schema.is_any(message.index) {
                self.any_value(message, self.last(all.clone(), ANY_TYPE_URL), run.end - 1)?;
            } else if !run.is_empty() {
                self.field(message, field, run.clone())?;
            }
            // A message with no shape is compared whole, as a field of its parent.
            self.is_rewritten |= match message.shape.map(|shape| self.rules.field(shape, number)) {
                None | Some(Some(Field::Excluded)) => false,
                Some(None) => !self.is_copy(next - count..next, start),
                Some(Some(Field::Parent(_) | Field::Message(_))) => count > 1 || run.is_empty(),
                Some(Some(Field::Map(_))) => true,
            };
        }
        self.occurrences.truncate(first);
        Ok(())
    }

    /// Whether the output from `start` on is the occurrences in `run`, just as they came.
    fn is_copy(&self, mut run: Range<usize>, start: usize) -> bool {
        run.try_fold(&self.out[start..], |rest, one| rest.strip_prefix(self.item(one).ok()?.bytes))
            == Some(&[])
    }

    /// The last occurrence of the field `number` among one message's.
    fn last(&self, among: Range<usize>, number: u32) -> Option<usize> {
        let after = self.occurrences[among.clone()].partition_point(|other| other.number <= number);
        Some(among.start + after.checked_sub(1)?).filter(|last| self.occurrences[*last].number == number)
    }

    /// Writes one field of `parent`, from all the occurrences in `run`.
    fn field(
        &mut self,
        parent: Message,
        (number, kind, label): FieldType,
        run: Range<usize>,
    ) -> Result<(), Malformed> {
        let rule = parent.shape.and_then(|shape| self.rules.field(shape, number));
        let shape = match rule {
            Some(Field::Excluded) => return Ok(()),
            Some(Field::Parent(shape) | Field::Message(shape)) => Some(shape),
            Some(Field::Map(_)) | None => None,
        };
        let (Kind::Message(index) | Kind::Group(index)) = kind else {
            return self.scalars(kind, label, run);
        };
        let message = Message { index, shape, depth: parent.depth + 1 };
        match label {
            Label::Map => self.map(message, run),
            Label::Repeated | Label::Packed => {
                run.into_iter().try_for_each(|one| self.nested(message, one..one + 1).map(drop))
            }
            Label::Oneof(_) => self.nested(message, run).map(drop),
            Label::Implicit | Label::Optional => {
                let (start, has_presence) = (self.out.len(), label == Label::Optional);
                if self.nested(message, run)? == 0
                    && (!has_presence || matches!(rule, Some(Field::Parent(_))))
                {
                    self.out.truncate(start);
                }
                Ok(())
            }
        }
    }

    /// Writes the one message that `parts` merge into, and returns the length of its content.
    fn nested(&mut self, message: Message, parts: Range<usize>) -> Result<usize, Malformed> {
        let (first, frame) = (self.occurrences.len(), Frame::open(self.item(parts.start)?, &mut self.out));
        for part in parts {
            let part = Some(self.item(part)?).filter(Item::is_nested).ok_or(Malformed)?;
            self.collect(part.value)?;
        }
        self.fields(message, first)?;
        Ok(frame.close(&mut self.out))
    }

    /// Writes the entries as they come, and moves them only if they came out of order.
    fn map(&mut self, entry: Message, run: Range<usize>) -> Result<(), Malformed> {
        let start = self.out.len();
        for one in run.clone() {
            let at = self.out.len() - start;
            self.nested(entry, one..one + 1)?;
            // Its place in the request is not needed again, so this now holds its place in the output.
            self.occurrences[one].offset = at.try_into().or(Err(Malformed))?;
        }
        let entries = &mut self.occurrences[run];
        if entries.iter().map(|entry| entry.map_key(&self.out[start..])).is_sorted_by(|one, next| one < next)
        {
            return Ok(());
        }
        let written = self.out[start..].to_vec();
        self.out.truncate(start);
        entries.sort_unstable_by_key(|entry| (entry.map_key(&written), Reverse(entry.offset)));
        for same_key in entries.chunk_by(|one, next| one.map_key(&written) == next.map_key(&written)) {
            self.out.extend_from_slice(same_key[0].item(&written)?.bytes);
        }
        Ok(())
    }

    /// Writes an `Any`'s value: in canonical form if its type is known and it fits, or else as it came.
    fn any_value(&mut self, any: Message, type_url: Option<usize>, value: usize) -> Result<(), Malformed> {
        let type_url = type_url.map(|occurrence| self.item(occurrence)).transpose()?;
        let index = type_url.and_then(|url| self.schema.named_by(url.value));
        let is_excluded = any.shape.is_some_and(|shape| self.rules.field(shape, ANY_VALUE).is_some());
        if is_excluded || self.item(value)?.is_default() {
            return Ok(());
        }
        let (start, collected) = (self.out.len(), self.occurrences.len());
        let message = index.map(|index| Message { index, shape: None, depth: any.depth + 1 });
        match message.map(|message| self.nested(message, value..value + 1)) {
            Some(Ok(0)) => self.out.truncate(start),
            Some(Ok(_)) => {}
            Some(Err(Malformed)) | None => {
                self.out.truncate(start);
                self.occurrences.truncate(collected);
                self.is_opaque = true;
                self.scalars(Kind::Bytes, Label::Implicit, value..value + 1)?;
            }
        }
        Ok(())
    }

    /// Writes a field of numbers, strings or bytes.
    fn scalars(&mut self, kind: Kind, label: Label, run: Range<usize>) -> Result<(), Malformed> {
        let (start, last) = (self.out.len(), self.item(run.end - 1)?);
        match label {
            Label::Repeated | Label::Map => {
                run.into_iter()
                    .try_for_each(|one| scalar::write_each(kind, self.item(one)?, true, &mut self.out))?;
            }
            Label::Packed => {
                let frame = Frame::open(Item { wire_type: WireType::LengthDelimited, ..last }, &mut self.out);
                run.into_iter()
                    .try_for_each(|one| scalar::write_each(kind, self.item(one)?, false, &mut self.out))?;
                if frame.close(&mut self.out) == 0 {
                    self.out.truncate(start);
                }
            }
            Label::Implicit | Label::Optional | Label::Oneof(_) => {
                if scalar::write_one(kind, last, &mut self.out)? == Value::Default && label == Label::Implicit
                {
                    self.out.truncate(start);
                }
            }
        }
        Ok(())
    }
}

fn could_be_message(mut bytes: &[u8]) -> bool {
    !bytes.is_empty() && std::iter::from_fn(|| wire::next(&mut bytes).transpose()).all(|field| field.is_ok())
}
