mod compatibility;
mod cost;
mod pinned;
mod properties;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::types::{Field, FieldType, Kind, Label, MessageType, Shape};
use super::{Comparison, Fingerprint, Fingerprinter, Rules, Schema, canonical, sorted};
use crate::base::wire::Malformed;

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(uint64, tag = "2")]
    amount: u64,
    #[prost(btree_map = "string, string", tag = "3")]
    labels: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "4")]
    children: Vec<Node>,
    #[prost(btree_map = "string, message", tag = "5")]
    named: BTreeMap<String, Node>,
    #[prost(btree_map = "uint32, uint64", tag = "6")]
    counts: BTreeMap<u32, u64>,
}

/// A [`Node`] with a key in field 1, and in field 7 a header whose first field is ignored.
const REQUEST: Shape = &[
    (1, Field::Excluded),
    (3, Field::Map(None)),
    (4, Field::Message(1)),
    (5, Field::Map(Some(1))),
    (6, Field::Map(None)),
    (7, Field::Parent(2)),
];
const NODE: Shape =
    &[(3, Field::Map(None)), (4, Field::Message(1)), (5, Field::Map(Some(1))), (6, Field::Map(None))];
const HEADER: Shape = &[(1, Field::Excluded)];
const RULES: Rules = Rules { shapes: &[REQUEST, NODE, HEADER], root: 0 };

const NODE_FIELDS: [FieldType; 7] = [
    (1, Kind::Bytes, Label::Implicit),
    (2, Kind::Int64, Label::Implicit),
    (3, Kind::Message(2), Label::Map),
    (4, Kind::Message(4), Label::Repeated),
    (5, Kind::Message(3), Label::Map),
    (6, Kind::Message(0), Label::Map),
    (7, Kind::Message(1), Label::Optional),
];
const TYPES: &[MessageType] = &[
    ("Count", &[(1, Kind::Uint32, Label::Implicit), (2, Kind::Int64, Label::Implicit)]),
    ("Header", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Int64, Label::Implicit)]),
    ("Label", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Bytes, Label::Implicit)]),
    ("Named", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Message(4), Label::Implicit)]),
    ("Node", &NODE_FIELDS),
];
const SCHEMA: Schema = Schema { types: TYPES, root: 4 };

/// The id of the record that holds each fingerprint.
const ID: &[u8; 32] = &[7; 32];

fn under(rules: Rules, schema: Schema, message: &[u8]) -> Fingerprint {
    Fingerprinter::new(rules, schema).fingerprint(message).unwrap()
}

fn fingerprint(message: &[u8]) -> Bytes {
    under(RULES, SCHEMA, message).to_stored(ID)
}

fn varint(number: u32, value: u64) -> Vec<u8> {
    let mut field = Vec::new();
    encode_key(number, WireType::Varint, &mut field);
    encode_varint(value, &mut field);
    field
}

fn delimited(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut field);
    encode_varint(value.as_ref().len() as u64, &mut field);
    field.extend_from_slice(value.as_ref());
    field
}

fn label(key: &str, value: &str) -> Vec<u8> {
    delimited(3, [delimited(1, key), delimited(2, value)].concat())
}

/// `inner` as the only child of the only child, `depth` times over.
fn buried(depth: usize, inner: Vec<u8>) -> Vec<u8> {
    (0..depth).fold(inner, |inner, _| delimited(4, inner))
}

#[test]
fn python_and_prost_agree_on_empty_keys_and_values() {
    // From protobuf 7.37 for Python, which writes every default in a map entry.
    let python = b"\x1a\x05\n\x00\x12\x01b\x1a\x05\n\x01a\x12\x00*\x05\n\x01n\x12\x002\x04\x08\x00\x10\x00";
    let prost = Node::decode(&python[..]).unwrap().encode_to_vec();
    assert!(prost.len() < python.len());
    assert_eq!(fingerprint(python), fingerprint(&prost));
}

#[test]
fn an_empty_entry_is_not_a_missing_one() {
    assert_ne!(fingerprint(&label("a", "")), fingerprint(&[]));
    assert_ne!(fingerprint(&label("", "")), fingerprint(&[]));
    assert_ne!(fingerprint(&delimited(4, [])), fingerprint(&[]));
}

#[test]
fn where_the_last_occurrence_wins_order_counts() {
    let value = |text| delimited(2, text);
    for (first, second) in [(label("a", "1"), label("a", "2")), (varint(2, 1), varint(2, 2))] {
        assert_ne!(fingerprint(&[&*first, &second].concat()), fingerprint(&[second, first].concat()));
    }
    let overwritten = delimited(3, [delimited(1, "a"), value("1"), value("")].concat());
    assert_ne!(fingerprint(&overwritten), fingerprint(&label("a", "1")));
}

#[test]
fn excluded_fields_do_not_count_but_their_siblings_and_namesakes_do() {
    let with = |field: Vec<u8>| fingerprint(&[field, varint(2, 42)].concat());
    assert_eq!(with(delimited(1, "key")), with(vec![]));
    assert_eq!(with(delimited(7, delimited(1, "trace"))), with(vec![]));
    assert_ne!(with(delimited(7, varint(2, 1))), with(vec![]));
    assert_ne!(with(delimited(4, delimited(1, "a"))), with(delimited(4, delimited(1, "b"))));
}

#[test]
fn a_length_that_shrinks_by_a_byte_is_rewritten() {
    let header = delimited(7, [delimited(1, [b'x'; 200]), varint(2, 1)].concat());
    assert_eq!(sorted(RULES, &header), Ok(delimited(7, varint(2, 1))));
}

#[test]
fn unknown_fields_count_in_every_wire_type_and_place() {
    let places: [fn(Vec<u8>) -> Vec<u8>; 5] = [
        |field| field,
        |field| delimited(4, field),
        |field| delimited(7, field),
        |field| delimited(3, field),
        |field| delimited(5, delimited(2, field)),
    ];
    let fields = |value: u8| {
        let (fixed32, fixed64) = (vec![0x7d, value, 0, 0, 0], vec![0x79, value, 0, 0, 0, 0, 0, 0, 0]);
        [varint(15, value.into()), delimited(15, [value]), fixed32, fixed64, vec![0x7b, 0x08, value, 0x7c]]
    };
    for place in places {
        for (zero, one) in fields(0).into_iter().zip(fields(1)) {
            assert_ne!(fingerprint(&place(zero.clone())), fingerprint(&place(vec![])), "{zero:x?}");
            assert_ne!(fingerprint(&place(zero)), fingerprint(&place(one)));
        }
    }
}

#[test]
fn an_unknown_field_that_may_be_a_map_or_a_message_makes_a_mismatch_unverifiable() {
    let likeness = |first: &[Vec<u8>], second: &[Vec<u8>]| {
        under(RULES, SCHEMA, &second.concat()).compare(ID, &fingerprint(&first.concat()))
    };
    let [a, b] = ["a", "b"].map(|key| delimited(15, delimited(1, key)));
    assert_eq!(likeness(&[a.clone(), b.clone()], &[b, a]), Comparison::Unverifiable);
    let [one, two] =
        [[1, 2], [2, 1]].map(|order| delimited(15, order.map(|number| varint(number, 7)).concat()));
    assert_eq!(likeness(&[one], &[two]), Comparison::Unverifiable);
    assert_eq!(likeness(&[varint(15, 1)], &[varint(15, 2)]), Comparison::Different);
    assert_eq!(likeness(&[delimited(15, "rent")], &[delimited(15, "food")]), Comparison::Different);
}

#[test]
fn an_unknown_field_may_come_last_as_a_relay_writes_it() {
    let (known, unknown) = (varint(20, 1), varint(15, 2));
    assert_eq!(fingerprint(&[&*unknown, &known].concat()), fingerprint(&[known, unknown].concat()));
}

#[test]
fn maps_are_sorted_as_deep_as_prost_decodes() {
    let at = |depth, keys: [&str; 2]| buried(depth, keys.map(|key| label(key, "v")).concat());
    let deepest = (0..200).take_while(|depth| Node::decode(&*at(*depth, ["a", "b"])).is_ok()).last().unwrap();
    assert_eq!(fingerprint(&at(deepest, ["a", "b"])), fingerprint(&at(deepest, ["b", "a"])));
    for depth in [deepest, deepest + 1, 5000] {
        assert_ne!(fingerprint(&at(depth, ["a", "b"])), fingerprint(&at(depth, ["a", "c"])), "{depth}");
    }
}

#[test]
fn what_is_not_protobuf_is_refused() {
    let huge_length = b"\x1a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    for bytes in [&b"\x00"[..], b"\x10", b"\x10\x80", b"\x1a\x05ab", b"\x7b", b"\x7c", b"\x0f", huge_length] {
        for message in [bytes.to_vec(), delimited(3, bytes), delimited(4, bytes)] {
            assert_eq!(sorted(RULES, &message), Err(Malformed), "{message:x?}");
        }
    }
}

#[test]
fn other_methods_shapes_do_not_change_the_rules() {
    const REQUEST: Shape = &[(4, Field::Message(0))];
    const SHIFTED: Shape = &[(4, Field::Message(2))];
    const LABELS: Shape = &[(3, Field::Map(None))];
    let digest = |shapes, root| Rules { shapes, root }.digest();
    assert_eq!(digest(&[LABELS, REQUEST], 1), digest(&[SHIFTED, HEADER, LABELS], 0));
    assert_ne!(digest(&[LABELS, REQUEST], 1), digest(&[HEADER, REQUEST], 1));
}

#[test]
fn a_short_or_newer_fingerprint_is_unreadable() {
    let stored = fingerprint(&[]);
    for stored in [&[][..], &[1; 40], &stored[..10], &[&[3], &stored[1..]].concat()] {
        assert_eq!(under(RULES, SCHEMA, &[]).compare(ID, stored), Comparison::Unreadable);
    }
}

#[test]
fn equal_requests_under_different_keys_leave_different_fingerprints() {
    let request = under(RULES, SCHEMA, &varint(2, 42));
    assert_ne!(request.to_stored(&[1; 32])[..19], request.to_stored(&[2; 32])[..19]);
    assert_eq!(request.compare(&[2; 32], &request.to_stored(&[1; 32])), Comparison::Different);
}

#[test]
fn a_key_that_belongs_to_its_caller_is_refused_to_another_whatever_the_request() {
    let from = |caller: Option<&str>, amount| Fingerprint {
        caller: caller.map(Into::into),
        ..under(RULES, SCHEMA, &varint(2, amount))
    };
    let stored = from(Some("billing"), 1).to_stored(ID);
    assert_eq!(from(Some("billing"), 1).compare(ID, &stored), Comparison::Same);
    assert_eq!(from(Some("billing"), 2).compare(ID, &stored), Comparison::Different);
    for amount in [1, 2] {
        assert_eq!(from(Some("shop"), amount).compare(ID, &stored), Comparison::OtherCaller);
    }
    assert_eq!(from(Some("shop"), 1).compare(ID, &from(None, 1).to_stored(ID)), Comparison::Same);
}
