//! A field's place in a buffer, for putting fields in order.

use prost::encoding::{WireType, decode_key};

use crate::base::wire::{self, Item, Malformed};

/// One field on the wire. It is kept small, because a request can have one for every two bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Occurrence {
    pub number: u32,
    /// Where its tag is in the buffer.
    pub offset: u32,
}

impl Occurrence {
    /// `item` must be a part of `buffer`.
    pub fn of(item: Item<'_>, buffer: &[u8]) -> Result<Self, Malformed> {
        let offset = item.bytes.as_ptr().addr() - buffer.as_ptr().addr();
        Ok(Self { number: item.number, offset: offset.try_into().or(Err(Malformed))? })
    }

    pub fn item(self, buffer: &[u8]) -> Result<Item<'_>, Malformed> {
        wire::next(&mut &buffer[self.offset as usize..])?.ok_or(Malformed)
    }

    /// The key of a map's entry that we have written, and so comes first. A default key is empty.
    ///
    /// Sorting calls this for each comparison, so it reads no more of the entry than the key.
    pub fn map_key(self, buffer: &[u8]) -> &[u8] {
        let key = || {
            let mut rest = &buffer[self.offset as usize..];
            let mut fields = match decode_key(&mut rest).ok()? {
                (_, WireType::LengthDelimited) => self.item(buffer).ok()?.value,
                (_, WireType::StartGroup) => rest,
                _ => return None,
            };
            let (1, _) = decode_key(&mut { fields }).ok()? else { return None };
            Some(wire::next(&mut fields).ok()??.value)
        };
        key().unwrap_or_default()
    }
}
