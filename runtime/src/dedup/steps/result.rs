//! A step's result as it is stored: the value, and what kind of value it is.
//!
//! Protobuf's bytes do not name their type: `()` decodes as `0_i64`, and `500_i64` as any message
//! whose first field is a number. So the payload begins with a field that gives the [`Kind`]. Its
//! number is in the range that protobuf reserves, so no message has it, and a replica that does not
//! know it skips it as an unknown field. A result that was stored without it is decoded unchecked.

use std::any::type_name;

use bytes::Bytes;
use prost::Message;

use crate::dedup::outcome::{seal, unseal};

/// The tag of field 19000, as a varint. The kind's number follows it.
const KIND_TAG: [u8; 3] = [0xc0, 0xa3, 0x09];

/// The numbers are stored. All messages are one kind, since a message may be renamed or gain fields.
#[derive(Clone, Copy)]
enum Kind {
    Message = 1,
    Unit = 2,
    Bool = 3,
    I32 = 4,
    I64 = 5,
    U32 = 6,
    U64 = 7,
    F32 = 8,
    F64 = 9,
    String = 10,
    Bytes = 11,
}

impl Kind {
    /// Compares names, because a `TypeId` needs `T: 'static`. Both names come from one compiler.
    fn of<T>() -> Self {
        fn is<T, U>() -> bool {
            [type_name::<U>(), type_name::<Box<U>>()].contains(&type_name::<T>())
        }
        let kinds = [
            (is::<T, ()>(), Self::Unit),
            (is::<T, bool>(), Self::Bool),
            (is::<T, i32>(), Self::I32),
            (is::<T, i64>(), Self::I64),
            (is::<T, u32>(), Self::U32),
            (is::<T, u64>(), Self::U64),
            (is::<T, f32>(), Self::F32),
            (is::<T, f64>(), Self::F64),
            (is::<T, String>(), Self::String),
            (is::<T, Vec<u8>>() || is::<T, Bytes>(), Self::Bytes),
        ];
        kinds.into_iter().find_map(|(matches, kind)| matches.then_some(kind)).unwrap_or(Self::Message)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("it is corrupt, or in a newer format")]
    Corrupt,
    #[error("it is not a `{0}`: the step's type has changed since it committed")]
    OtherType(&'static str),
}

pub(super) fn encode<T: Message>(value: &T) -> Bytes {
    seal(&[&KIND_TAG[..], &[Kind::of::<T>() as u8]].concat(), value)
}

pub(super) fn decode<T: Message + Default>(stored: &Bytes) -> Result<T, Unreadable> {
    let payload = unseal(stored).ok_or(Unreadable::Corrupt)?;
    let other_type = Unreadable::OtherType(type_name::<T>());
    let value = match payload.strip_prefix(&KIND_TAG) {
        None => payload,
        Some([kind, value @ ..]) if *kind == Kind::of::<T>() as u8 => payload.slice_ref(value),
        Some(_) => return Err(other_type),
    };
    T::decode(value).or(Err(other_type))
}

/// Like [`decode`], but `()` reads a result of any kind: it only asks whether there is one.
pub(super) fn peek<T: Message + Default>(stored: &Bytes) -> Result<T, Unreadable> {
    match decode(stored) {
        Err(Unreadable::OtherType(_)) if matches!(Kind::of::<T>(), Kind::Unit) => Ok(T::default()),
        decoded => decoded,
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;

    #[derive(PartialEq, Message)]
    struct Hold {
        #[prost(int64, tag = "1")]
        id: i64,
    }

    /// 0.1.0 stores the bare value, and decodes the whole payload.
    fn check<T: Message + Default + PartialEq + Debug>(value: &T, kind: u8) {
        let payload = unseal(&encode(value)).unwrap();
        assert_eq!(payload, [&[0xc0, 0xa3, 0x09, kind], &*value.encode_to_vec()].concat());
        assert_eq!(&T::decode(payload).unwrap(), value);
        assert_eq!(&decode::<T>(&seal(&[], value)).unwrap(), value);
        assert_eq!(&decode::<T>(&encode(value)).unwrap(), value);
    }

    #[test]
    fn each_kind_is_pinned_and_reads_with_its_number_or_without() {
        check(&Hold { id: 500 }, 1);
        check(&(), 2);
        check(&true, 3);
        check(&-5_i32, 4);
        check(&500_i64, 5);
        check(&5_u32, 6);
        check(&u64::MAX, 7);
        check(&0.5_f32, 8);
        check(&0.5_f64, 9);
        check(&"text".to_owned(), 10);
        check(&vec![0_u8, 255], 11);
    }

    #[test]
    fn a_number_is_not_a_message_that_begins_with_one() {
        assert_eq!(decode::<Hold>(&encode(&500_i64)), Err(Unreadable::OtherType(type_name::<Hold>())));
    }
}
