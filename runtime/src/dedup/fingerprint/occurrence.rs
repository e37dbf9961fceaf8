//! A field's place in a buffer, for putting fields in order.

use crate::wire::{self, Item, Malformed};

/// One field on the wire. It is kept small, because a request can have one for every two bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Occurrence {
    pub(super) number: u32,
    /// Where its tag is in the buffer.
    pub(super) offset: u32,
}

impl Occurrence {
    /// `item` must be a part of `buffer`.
    pub(super) fn of(item: Item<'_>, buffer: &[u8]) -> Result<Self, Malformed> {
        let offset = item.bytes.as_ptr().addr() - buffer.as_ptr().addr();
        Ok(Self { number: item.number, offset: offset.try_into().or(Err(Malformed))? })
    }

    pub(super) fn item(self, buffer: &[u8]) -> Result<Item<'_>, Malformed> {
        wire::next(&mut &buffer[self.offset as usize..])?.ok_or(Malformed)
    }

    /// The key of a map's entry that we have written, and so comes first. A default key is empty.
    pub(super) fn map_key(self, buffer: &[u8]) -> &[u8] {
        let entry = self.item(buffer).ok().filter(Item::is_nested);
        let first = entry.and_then(|mut entry| wire::next(&mut entry.value).ok()?);
        first.filter(|first| first.number == 1).map_or(&[], |key| key.value)
    }
}
