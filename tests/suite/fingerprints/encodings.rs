//! Random messages, and the many ways in which protobuf lets one message be encoded.

use fastrand::Rng;
use prost::{
    Message,
    encoding::{WireType, encode_key},
};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value};

const ANY: &str = "google.protobuf.Any";
const FORM: &str = "fingerprint.v1.Form";

/// Values come from small sets, so that defaults and collisions are common.
pub fn random(descriptor: &MessageDescriptor, rng: &mut Rng, depth: u32) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    if descriptor.full_name() == ANY {
        message.set_field_by_number(1, Value::String(format!("type.googleapis.com/{FORM}")));
        let packed = random(&form(descriptor), rng, depth);
        message.set_field_by_number(2, Value::Bytes(packed.encode_to_vec().into()));
        return message;
    }
    let odds = if descriptor.full_name() == FORM { 3 + depth * depth * 4 } else { 2 };
    for field in descriptor.fields() {
        if rng.u32(..odds) == 0 {
            message.set_field(&field, random_field(&field, rng, depth));
        }
    }
    message
}

fn form(any: &MessageDescriptor) -> MessageDescriptor {
    any.parent_pool().get_message_by_name(FORM).unwrap()
}

fn random_field(field: &FieldDescriptor, rng: &mut Rng, depth: u32) -> Value {
    let count = 0..rng.usize(..4);
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let (key, value) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
            let entry = |_| {
                (random_value(&key, rng, depth).into_map_key().unwrap(), random_value(&value, rng, depth))
            };
            Value::Map(count.map(entry).collect())
        }
        kind if field.is_list() => Value::List(count.map(|_| random_value(&kind, rng, depth)).collect()),
        kind => random_value(&kind, rng, depth),
    }
}

fn random_value(kind: &Kind, rng: &mut Rng, depth: u32) -> Value {
    let (number, text) =
        (rng.choice([0_i16, 1, -1, 300]).unwrap(), rng.choice(["", "a", "b", "\0"]).unwrap());
    match kind {
        Kind::Bool => Value::Bool(rng.bool()),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(number.into()),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(number.into()),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(i32::from(number).cast_unsigned()),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(i64::from(number).cast_unsigned()),
        Kind::Float => Value::F32(number.into()),
        Kind::Double => Value::F64(number.into()),
        Kind::Enum(_) => Value::EnumNumber(number.into()),
        Kind::String => Value::String(text.into()),
        Kind::Bytes => Value::Bytes(text.into()),
        Kind::Message(descriptor) => Value::Message(random(descriptor, rng, depth + 1)),
    }
}

/// Gives one field, at any depth, a new value, which may be the one that it had.
pub fn edit(mut message: DynamicMessage, rng: &mut Rng) -> DynamicMessage {
    if let Some(packed) = unpack(&message) {
        message.set_field_by_number(2, Value::Bytes(edit(packed, rng).encode_to_vec().into()));
        return message;
    }
    let nested = message.fields_mut().flat_map(|(_, value)| messages_in(value));
    if let Some(nested) =
        Rng::with_seed(rng.u64(..)).choice(nested.collect::<Vec<_>>()).filter(|_| rng.bool())
    {
        *nested = edit(nested.clone(), rng);
        return message;
    }
    let field = rng.choice(message.descriptor().fields().collect::<Vec<_>>()).unwrap();
    message.set_field(&field, random_field(&field, rng, 2));
    message
}

/// In an order that does not depend on a map's hashing.
fn messages_in(value: &mut Value) -> Vec<&mut DynamicMessage> {
    match value {
        Value::Message(message) => vec![message],
        Value::List(items) => items.iter_mut().flat_map(messages_in).collect(),
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter_mut().collect();
            entries.sort_by_key(|(key, _)| *key);
            entries.into_iter().flat_map(|(_, value)| messages_in(value)).collect()
        }
        _ => Vec::new(),
    }
}

fn unpack(message: &DynamicMessage) -> Option<DynamicMessage> {
    let value = message.get_field_by_number(2).filter(|_| message.descriptor().full_name() == ANY)?;
    Some(DynamicMessage::decode(form(&message.descriptor()), &**value.as_bytes()?).unwrap())
}

/// What `bytes` mean: text that shows what is within each `Any`, and has maps in order.
pub fn decode(descriptor: &MessageDescriptor, bytes: &[u8]) -> String {
    fn show_message(message: &DynamicMessage) -> String {
        let fields = message.fields().map(|(field, value)| format!("{}:{}", field.name(), show(value)));
        unpack(message)
            .map_or_else(|| format!("{{{}}}", fields.collect::<Vec<_>>().join(" ")), |it| show_message(&it))
    }
    fn show(value: &Value) -> String {
        match value {
            Value::Message(message) => show_message(message),
            Value::List(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(" ")),
            Value::Map(entries) => {
                let mut entries: Vec<_> =
                    entries.iter().map(|(key, value)| format!("{key:?}={}", show(value))).collect();
                entries.sort();
                format!("<{}>", entries.join(" "))
            }
            scalar => format!("{scalar:?}"),
        }
    }
    show_message(&DynamicMessage::decode(descriptor.clone(), bytes).unwrap())
}

/// One of the encodings of `message`.
pub fn scramble(message: &DynamicMessage, rng: &mut Rng) -> Vec<u8> {
    occurrences(message, rng).concat()
}

/// The fields of one encoding, each with its tag. Different fields are interleaved at random.
fn occurrences(message: &DynamicMessage, rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut message = message.clone();
    if let Some(packed) = unpack(&message) {
        message.set_field_by_number(2, Value::Bytes(scramble(&packed, rng).into()));
    }
    let mut queues = Vec::new();
    for field in message.descriptor().fields() {
        let explicit_default = !field.supports_presence() && rng.u8(..8) == 0;
        if message.has_field(&field) || explicit_default {
            let mut queue = occurrences_of(&field, &message.get_field(&field), rng);
            queue.reverse();
            queues.extend((!queue.is_empty()).then_some(queue));
        }
    }
    let mut all = Vec::new();
    while !queues.is_empty() {
        let index = rng.usize(..queues.len());
        all.extend(queues[index].pop());
        queues.retain(|queue| !queue.is_empty());
    }
    all
}

fn occurrences_of(field: &FieldDescriptor, value: &Value, rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    match (value, field.kind()) {
        (Value::Map(entries), Kind::Message(descriptor)) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            rng.shuffle(&mut entries);
            for (key, value) in entries {
                // A later entry replaces an earlier one with its key.
                let replaced = (rng.u8(..4) == 0)
                    .then(|| random_value(&descriptor.map_entry_value_field().kind(), rng, 2));
                for value in replaced.iter().chain([value]) {
                    let mut entry = DynamicMessage::new(descriptor.clone());
                    entry.set_field_by_number(1, key.clone().into());
                    if *value != Value::default_value(&descriptor.map_entry_value_field().kind())
                        || rng.bool()
                    {
                        entry.set_field_by_number(2, value.clone());
                    }
                    all.push(single(field, &Value::Message(entry), rng));
                }
            }
        }
        (Value::List(items), Kind::Message(_) | Kind::String | Kind::Bytes) => {
            all.extend(items.iter().map(|item| single(field, item, rng)));
        }
        // Numbers come packed, one by one, or in a mixture of the two.
        (Value::List(items), kind) => {
            for chunk in items.chunks(rng.usize(1..4)) {
                if rng.bool() {
                    let packed: Vec<_> = chunk.iter().flat_map(|item| scalar(&kind, item, rng).1).collect();
                    all.push(nested(field, &packed, rng));
                } else {
                    all.extend(chunk.iter().map(|item| single(field, item, rng)));
                }
            }
        }
        _ => {
            // A oneof's last member replaces the others, and a later scalar an earlier one.
            let rivals = field
                .containing_oneof()
                .map_or_else(|| vec![field.clone()], |oneof| oneof.fields().collect());
            let rival = rng.choice(rivals).unwrap();
            if rng.u8(..4) == 0 && (rival != *field || value.as_message().is_none()) {
                all.push(single(&rival, &random_value(&rival.kind(), rng, 2), rng));
            }
            match value {
                // The parts of a message are merged.
                Value::Message(message) if rng.u8(..3) == 0 => {
                    let fields = occurrences(message, rng);
                    let (first, second) = fields.split_at(rng.usize(..=fields.len()));
                    all.extend([first, second].map(|part| nested(field, &part.concat(), rng)));
                }
                _ => all.push(single(field, value, rng)),
            }
        }
    }
    all
}

fn single(field: &FieldDescriptor, value: &Value, rng: &mut Rng) -> Vec<u8> {
    match value {
        Value::Message(message) => nested(field, &scramble(message, rng), rng),
        Value::String(text) => nested(field, text.as_bytes(), rng),
        Value::Bytes(bytes) => nested(field, bytes, rng),
        number => {
            let (wire_type, bytes) = scalar(&field.kind(), number, rng);
            [tag(field, wire_type), bytes].concat()
        }
    }
}

fn nested(field: &FieldDescriptor, content: &[u8], rng: &mut Rng) -> Vec<u8> {
    if field.is_group() {
        [&tag(field, WireType::StartGroup), content, &tag(field, WireType::EndGroup)].concat()
    } else {
        [&tag(field, WireType::LengthDelimited)[..], &varint(content.len() as u64, rng), content].concat()
    }
}

fn tag(field: &FieldDescriptor, wire_type: WireType) -> Vec<u8> {
    let mut tag = Vec::new();
    encode_key(field.number(), wire_type, &mut tag);
    tag
}

fn scalar(kind: &Kind, value: &Value, rng: &mut Rng) -> (WireType, Vec<u8>) {
    let number = match (kind, value) {
        (_, Value::F32(number)) => return (WireType::ThirtyTwoBit, number.to_le_bytes().into()),
        (_, Value::F64(number)) => return (WireType::SixtyFourBit, number.to_le_bytes().into()),
        (Kind::Fixed32, Value::U32(number)) => return (WireType::ThirtyTwoBit, number.to_le_bytes().into()),
        (Kind::Sfixed64, Value::I64(number)) => return (WireType::SixtyFourBit, number.to_le_bytes().into()),
        (Kind::Sint32, Value::I32(number)) => ((number << 1) ^ (number >> 31)).cast_unsigned().into(),
        // A negative number in five bytes, where most encoders write ten.
        (_, Value::I32(number) | Value::EnumNumber(number)) if rng.bool() => number.cast_unsigned().into(),
        (_, Value::I32(number) | Value::EnumNumber(number)) => i64::from(*number).cast_unsigned(),
        (_, Value::I64(number)) => number.cast_unsigned(),
        (_, Value::U32(number)) => (*number).into(),
        (_, Value::U64(number)) => *number,
        (_, Value::Bool(flag)) => u64::from(*flag) * rng.u64(1..3),
        _ => unreachable!("{kind:?} is not a number that the protos use"),
    };
    (WireType::Varint, varint(number, rng))
}

/// Now and then with a byte more than it needs.
fn varint(number: u64, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(number, &mut bytes);
    if bytes.len() < 10 && rng.u8(..6) == 0 {
        *bytes.last_mut().unwrap() |= 0x80;
        bytes.push(0);
    }
    bytes
}
