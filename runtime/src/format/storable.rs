//! The result of a step or of `once` as it is stored: the value, and what kind of value it is.
//!
//! Protobuf's bytes do not name their type: `()` decodes as `0_i64`, and `500_i64` as any message
//! whose first field is a number. So the payload begins with a field that gives the [`Kind`].  Its
//! number is in the range that protobuf reserves, so no message has it. A result that was stored without it, as 0.1.0
//! stored them, is decoded unchecked.

use std::any::type_name;

use bytes::Bytes;
use prost::Message;

use super::outcome::{seal, unseal};
use crate::base::{BoxError, DbErrorKind, Error, Result};

/// What a step or [`once`](crate::Runtime::once) can give, and store for retries: any prost message, `()`,
/// `bool`, a number of 32 or 64 bits, `String` or bytes. With the feature `serde`, also `Json` of any serde type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored for a retry",
    note = "give a prost message or a scalar, or wrap a serde type in `onceward::Json`, from the feature `serde`"
)]
pub trait Storable: Codec + Send {}

/// The part of [`Storable`] that users cannot name, and so cannot implement.
pub trait Codec: Sized {
    /// What it is stored as.
    type Proto: Message + Default;

    fn kind() -> Kind;

    fn with_proto<R>(&self, then: impl FnOnce(&Self::Proto) -> R) -> Result<R>;

    fn from_proto(proto: Self::Proto) -> Result<Self, BoxError>;
}

#[diagnostic::do_not_recommend]
impl<T: Message + Default> Storable for T {}

impl<T: Message + Default> Codec for T {
    type Proto = T;

    fn kind() -> Kind {
        Kind::of::<T>()
    }

    fn with_proto<R>(&self, then: impl FnOnce(&T) -> R) -> Result<R> {
        Ok(then(self))
    }

    fn from_proto(proto: T) -> Result<T, BoxError> {
        Ok(proto)
    }
}

/// What a `remote` has stored in place of its result until it has one. No result is this, since no format has the version zero.
pub(crate) const INTENT: Bytes = Bytes::from_static(&[0]);

/// What a wait has stored until it is over, and what it stores if its event has not come.
#[cfg(any(feature = "steps", feature = "admin"))]
pub(crate) const WAITING: Bytes = Bytes::from_static(&[0, 1]);
#[cfg(any(feature = "steps", feature = "admin"))]
pub(crate) const TIMED_OUT: Bytes = Bytes::from_static(&[0, 2]);

/// The tag of field 19000, as a varint. The kind's number follows it.
const KIND_TAG: [u8; 3] = [0xc0, 0xa3, 0x09];

/// The numbers are stored. All messages are one kind, since a message may be renamed or gain fields.
#[derive(Clone, Copy)]
pub enum Kind {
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
    /// Its text, in field 1.
    #[cfg(any(feature = "serde", feature = "recovery"))]
    Json = 12,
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

/// What an operator calls the kind with this number.
#[cfg(feature = "recovery")]
pub(crate) fn kind_name(number: u32) -> &'static str {
    let names = [
        (Kind::Message, "message"),
        (Kind::Unit, "unit"),
        (Kind::Bool, "bool"),
        (Kind::I32, "i32"),
        (Kind::I64, "i64"),
        (Kind::U32, "u32"),
        (Kind::U64, "u64"),
        (Kind::F32, "f32"),
        (Kind::F64, "f64"),
        (Kind::String, "string"),
        (Kind::Bytes, "bytes"),
        (Kind::Json, "json"),
    ];
    names.into_iter().find(|(kind, _)| *kind as u32 == number).map_or("unknown", |(_, name)| name)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it is corrupt, or in a newer format")]
    Corrupt,
    #[error("it is not a `{0}`: its type has changed since it committed, or it was signalled as another")]
    OtherType(&'static str),
    #[cfg(feature = "steps")]
    #[error("it is encrypted with a key that is not in this replica's keyring")]
    KeyMissing,
}

/// Gives the bytes to store, and the value as every retry will read it from those.
///
/// It fails for a value that does not read back, such as a message that is nested deeper than prost will decode.
pub(crate) fn encode<T: Storable>(value: &T) -> Result<(Bytes, T)> {
    let (stored, length) = value.with_proto(|proto| {
        (seal(&[&KIND_TAG[..], &[T::kind() as u8]].concat(), proto), proto.encoded_len())
    })?;
    // A caller may have chosen the value, so like one that the database turns down it must not open a breaker.
    let unfit = |error| {
        let why = format!("a retry could not read this `{}` back: {error}", type_name::<T>());
        Error::database(DbErrorKind::Data, why)
    };
    let value = read(stored.slice(stored.len() - length..)).map_err(unfit)?;
    Ok((stored, value))
}

pub(crate) fn decode<T: Storable>(stored: &Bytes) -> Result<T, Unreadable> {
    #[cfg(feature = "steps")]
    if stored.starts_with(&[super::cipher::ENCRYPTED]) {
        return Err(Unreadable::KeyMissing);
    }
    let payload = unseal(stored).ok_or(Unreadable::Corrupt)?;
    let other_type = Unreadable::OtherType(type_name::<T>());
    let value = match payload.strip_prefix(&KIND_TAG) {
        None => payload,
        Some([kind, value @ ..]) if *kind == T::kind() as u8 => payload.slice_ref(value),
        Some(_) => return Err(other_type),
    };
    read(value).map_err(|_| other_type)
}

fn read<T: Storable>(value: Bytes) -> Result<T, BoxError> {
    T::from_proto(T::Proto::decode(value)?)
}

/// Like [`decode`], but `()` reads a result of any kind: it only asks whether there is one.
#[cfg(feature = "steps")]
pub(crate) fn peek<T: Storable>(stored: &Bytes) -> Result<T, Unreadable> {
    match decode(stored) {
        Err(error @ Unreadable::OtherType(_)) if matches!(T::kind(), Kind::Unit) => {
            T::from_proto(T::Proto::default()).map_err(|_| error)
        }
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

    /// 0.1.0 stored the bare value.
    fn check<T: Message + Default + PartialEq + Debug>(value: &T, kind: u8) {
        let payload = unseal(&encode(value).unwrap().0).unwrap();
        assert_eq!(payload, [&[0xc0, 0xa3, 0x09, kind], &*value.encode_to_vec()].concat());
        assert_eq!(&T::decode(payload).unwrap(), value);
        assert_eq!(&decode::<T>(&seal(&[], value)).unwrap(), value);
        assert_eq!(&decode::<T>(&encode(value).unwrap().0).unwrap(), value);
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
        assert_eq!(
            decode::<Hold>(&encode(&500_i64).unwrap().0),
            Err(Unreadable::OtherType(type_name::<Hold>()))
        );
    }
}
