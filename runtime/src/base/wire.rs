//! Protobuf as bytes: a message that is its own encoding, and the reading and framing of fields.
//!
//! Dedup works on what the caller sent and on what the handler answered, not on decoded structs,
//! which forget unknown fields and reorder maps.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

/// prost decodes no message that is nested deeper.
pub(crate) const MAX_DEPTH: u32 = 100;

/// A message that keeps the bytes it was decoded from, and encodes to them.
#[derive(Clone, Debug, Default)]
pub struct Wire(pub(crate) Bytes);

impl Message for Wire {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        buf.put_slice(&self.0);
    }

    fn merge(&mut self, mut buf: impl Buf) -> Result<(), DecodeError> {
        let more = buf.copy_to_bytes(buf.remaining());
        self.0 = if self.0.is_empty() { more } else { [&*self.0, &*more].concat().into() };
        Ok(())
    }

    /// Reached only by a codec that decodes field by field, which would lose the bytes.
    fn merge_field(
        &mut self,
        _: u32,
        _: WireType,
        _: &mut impl Buf,
        _: DecodeContext,
    ) -> Result<(), DecodeError> {
        // prost has no public constructor for its error.
        encoding::check_wire_type(WireType::LengthDelimited, WireType::EndGroup)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The bytes are not a protobuf message, or nest deeper than prost would decode.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<DecodeError> for Malformed {
    fn from(_: DecodeError) -> Self {
        Self
    }
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub number: u32,
    pub wire_type: WireType,
    /// The value alone: no tag, no length, no end of group.
    pub value: &'a [u8],
    /// The tag and all that follows it.
    pub bytes: &'a [u8],
}

impl Item<'_> {
    pub fn is_nested(&self) -> bool {
        matches!(self.wire_type, WireType::LengthDelimited | WireType::StartGroup)
    }

    /// Whether this is the value that an encoder may leave out: zero, false or empty.
    pub fn is_default(&self) -> bool {
        match self.wire_type {
            WireType::Varint => self.value.iter().all(|byte| matches!(byte, 0 | 0x80)),
            WireType::ThirtyTwoBit | WireType::SixtyFourBit => self.value.iter().all(|byte| *byte == 0),
            _ => self.value.is_empty(),
        }
    }
}

/// Takes the next field off the front of `message`.
#[inline]
pub(crate) fn next<'a>(message: &mut &'a [u8]) -> Result<Option<Item<'a>>, Malformed> {
    if message.is_empty() {
        return Ok(None);
    }
    let start = *message;
    let (number, wire_type) = encoding::decode_key(message)?;
    let value = match wire_type {
        WireType::LengthDelimited => {
            let length = usize::try_from(encoding::decode_varint(message)?).or(Err(Malformed))?;
            message.split_off(..length).ok_or(Malformed)?
        }
        WireType::StartGroup => group(number, message)?,
        _ => {
            let value = *message;
            encoding::skip_field(wire_type, number, message, DecodeContext::default())?;
            consumed(value, message)
        }
    };
    Ok(Some(Item { number, wire_type, value, bytes: consumed(start, message) }))
}

/// Takes a group's fields and its end off the front of `message`. prost bounds the nesting.
#[cold]
fn group<'a>(number: u32, message: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let start = *message;
    loop {
        let fields = consumed(start, message);
        match encoding::decode_key(message)? {
            (end, WireType::EndGroup) if end == number => return Ok(fields),
            (inner, wire_type) => encoding::skip_field(wire_type, inner, message, DecodeContext::default())?,
        }
    }
}

fn consumed<'a>(start: &'a [u8], rest: &[u8]) -> &'a [u8] {
    &start[..start.len() - rest.len()]
}

/// The field at the end of `path`, as a decoder would see it: the last occurrence wins.
pub(crate) fn find<'a>(mut message: &'a [u8], path: &[u32]) -> Result<Option<Item<'a>>, Malformed> {
    let Some((&number, below)) = path.split_first() else {
        return Ok(None);
    };
    let mut found = None;
    while let Some(item) = next(&mut message)? {
        if item.number != number {
            continue;
        }
        if below.is_empty() {
            found = Some(item);
        } else if item.is_nested() {
            found = find(item.value, below)?.or(found);
        }
    }
    Ok(found)
}

/// A message that holds nothing but `value`, at the end of `path`.
#[cfg(feature = "outbox")]
pub(crate) fn nest(path: &[u32], value: Vec<u8>) -> Vec<u8> {
    path.iter().rfold(value, |inner, &number| {
        let mut outer = Vec::new();
        encoding::bytes::encode(number, &inner, &mut outer);
        outer
    })
}

/// A nested message that is being written anew, and whose length is not yet known.
pub(crate) struct Frame {
    number: u32,
    /// Where the length is in the output. A group has none.
    length: Option<Range<usize>>,
    content: usize,
}

impl Frame {
    /// Writes `item`'s tag. The length seldom changes, so the old one holds its place.
    pub fn open(item: Item<'_>, out: &mut Vec<u8>) -> Self {
        encoding::encode_key(item.number, item.wire_type, out);
        let start = out.len();
        let length = (item.wire_type == WireType::LengthDelimited).then(|| {
            encoding::encode_varint(item.value.len() as u64, out);
            start..out.len()
        });
        Self { number: item.number, length, content: out.len() }
    }

    /// Ends the message, and returns the length of its content.
    pub fn close(self, out: &mut Vec<u8>) -> usize {
        let content = out.len() - self.content;
        let Some(place) = self.length else {
            encoding::encode_key(self.number, WireType::EndGroup, out);
            return content;
        };
        let mut varint = [0; 10];
        encoding::encode_varint(content as u64, &mut varint.as_mut_slice());
        let varint = &varint[..encoding::encoded_len_varint(content as u64)];
        if varint.len() == place.len() {
            out[place].copy_from_slice(varint);
        } else {
            out.splice(place, varint.iter().copied());
        }
        content
    }
}
