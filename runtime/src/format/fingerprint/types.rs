//! What the build writes down about a request's messages, so that a fingerprint can be taken without decoding one.

#![allow(missing_docs)]

/// The fields of a message that are maps or excluded from its fingerprint, or lead to one, by number.
pub type Shape = &'static [(u32, Field)];

/// What the fingerprint does with a field. The numbers are indices into the service's shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// The key, or an ignored field.
    Excluded,
    /// A singular message that holds an excluded field. It counts only if something else is in it.
    Parent(u32),
    /// Any other message that holds a map or an excluded field.
    Message(u32),
    /// A map, with the shape of its values if they hold a map in turn.
    Map(Option<u32>),
}

/// A message's full name, and its fields in order of number.
pub type MessageType = (&'static str, &'static [FieldType]);

pub type FieldType = (u32, Kind, Label);

/// A field's type, as far as it decides which encodings are equal. The numbers are indices into the
/// service's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    /// Or an enum.
    Int32,
    /// Or `sint32`.
    Uint32,
    /// Or `uint64`, `sint64`.
    Int64,
    /// Any type of four bytes.
    Fixed32,
    /// Any type of eight bytes.
    Fixed64,
    /// Or a string.
    Bytes,
    Message(u32),
    Group(u32),
}

/// How many values a field has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// One, and its default is the same as its absence. The halves of a map's entry are so too.
    Implicit,
    /// None or one.
    Optional,
    /// None or one among the members of a oneof, of which this is the lowest number.
    Oneof(u32),
    Repeated,
    /// Repeated, and usually encoded as one occurrence.
    Packed,
    /// Its kind is the message of one entry.
    Map,
}
