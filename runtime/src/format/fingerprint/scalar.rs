//! Writing numbers, strings and bytes in canonical form, however they were encoded.

use prost::encoding::{WireType, decode_varint, encode_key, encode_varint};

use super::types::Kind;
use crate::base::wire::{Item, Malformed};

/// Writes the value of a singular field, with its tag.
pub(super) fn write_one(kind: Kind, mut item: Item<'_>, out: &mut Vec<u8>) -> Result<Value, Malformed> {
    if item.wire_type != wire_type_of(kind) {
        return Err(Malformed);
    }
    encode_key(item.number, item.wire_type, out);
    copy_scalar(kind, &mut item.value, out)
}

/// Writes the values in one occurrence of a repeated field, which may be packed: each with its tag if
/// `tagged`, and otherwise bare.
pub(super) fn write_each(
    kind: Kind,
    mut item: Item<'_>,
    tagged: bool,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    if kind == Kind::Bytes {
        return write_one(kind, item, out).map(drop);
    }
    if ![wire_type_of(kind), WireType::LengthDelimited].contains(&item.wire_type) {
        return Err(Malformed);
    }
    while !item.value.is_empty() {
        if tagged {
            encode_key(item.number, wire_type_of(kind), out);
        }
        copy_scalar(kind, &mut item.value, out)?;
    }
    Ok(())
}

fn wire_type_of(kind: Kind) -> WireType {
    match kind {
        Kind::Bool | Kind::Int32 | Kind::Uint32 | Kind::Int64 => WireType::Varint,
        Kind::Fixed32 => WireType::ThirtyTwoBit,
        Kind::Fixed64 => WireType::SixtyFourBit,
        Kind::Bytes | Kind::Message(_) => WireType::LengthDelimited,
        Kind::Group(_) => WireType::StartGroup,
    }
}

#[derive(PartialEq)]
pub(super) enum Value {
    /// Zero, false or empty.
    Default,
    Other,
}

/// Takes one value off the front of `from`, and writes it as an encoder would.
#[expect(clippy::cast_possible_truncation, reason = "a decoder keeps the low 32 bits too")]
fn copy_scalar(kind: Kind, from: &mut &[u8], out: &mut Vec<u8>) -> Result<Value, Malformed> {
    let is_default = match kind {
        Kind::Bool | Kind::Int32 | Kind::Uint32 | Kind::Int64 => {
            let number = match (kind, decode_varint(from)?) {
                (Kind::Bool, number) => u64::from(number != 0),
                (Kind::Int32, number) => i64::from(number as i32).cast_unsigned(),
                (Kind::Uint32, number) => u64::from(number as u32),
                (_, number) => number,
            };
            encode_varint(number, out);
            number == 0
        }
        Kind::Fixed32 | Kind::Fixed64 => {
            let bytes = from.split_off(..if kind == Kind::Fixed32 { 4 } else { 8 }).ok_or(Malformed)?;
            out.extend_from_slice(bytes);
            bytes.iter().all(|byte| *byte == 0)
        }
        Kind::Bytes | Kind::Message(_) | Kind::Group(_) => {
            encode_varint(from.len() as u64, out);
            out.extend_from_slice(from);
            from.is_empty()
        }
    };
    Ok(if is_default { Value::Default } else { Value::Other })
}
