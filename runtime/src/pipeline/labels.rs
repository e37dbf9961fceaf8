//! Reading the fields that the option `dedup.labels` names out of a request.

use prost::encoding::{WireType, decode_varint};

use crate::base::wire::{self, Malformed};
use crate::format::{Label, LabelField, LabelType};

/// A field that is absent, empty or zero gives no label.
pub(super) fn read(fields: &[LabelField], message: &[u8]) -> Result<Vec<Label>, Malformed> {
    let mut labels = Vec::new();
    for &(name, path, label_type) in fields {
        let Some(mut item) = wire::find(message, path)?.filter(|item| !item.is_default()) else { continue };
        let number = if item.wire_type == WireType::Varint { decode_varint(&mut item.value)? } else { 0 };
        #[expect(clippy::cast_possible_truncation, reason = "a decoder does the same")]
        let value = match label_type {
            LabelType::String => String::from_utf8_lossy(item.value),
            LabelType::Int32 => (number as i32).to_string().into(),
            LabelType::Int64 => number.cast_signed().to_string().into(),
            LabelType::Uint32 => (number as u32).to_string().into(),
            LabelType::Uint64 => number.to_string().into(),
        };
        labels.push(Label::new(name, &value));
    }
    Ok(labels)
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_number_is_labelled_as_its_decoder_would_print_it() {
        let value = |label_type, message: Vec<u8>| {
            read(&[("n", &[1], label_type)], &message).unwrap().pop().map(|label| label.shown)
        };
        assert_eq!(value(LabelType::Int32, (-7_i32).encode_to_vec()).unwrap(), "-7");
        assert_eq!(value(LabelType::Int64, i64::MIN.encode_to_vec()).unwrap(), "-9223372036854775808");
        assert_eq!(value(LabelType::Uint32, u32::MAX.encode_to_vec()).unwrap(), "4294967295");
        assert_eq!(value(LabelType::Uint64, u64::MAX.encode_to_vec()).unwrap(), "18446744073709551615");
        assert_eq!(value(LabelType::Uint64, vec![8, 0]), None);
    }
}
