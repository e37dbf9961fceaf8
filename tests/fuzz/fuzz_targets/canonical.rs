//! The sorted and canonical forms of any bytes are their own forms, and mean what those bytes meant to
//! prost but for the excluded fields.

#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::fuzz_target;
use onceward::__private::{
    Field, Kind, Label, MessageType, Shape,
    parsers::{Rules, Schema, canonical, sorted},
};
use prost::Message;

/// No oneof and no varint map key: a sender that writes two members of the one, or spells the other
/// in two ways, makes an order matter that the sorted form does not keep.
#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(sint64, tag = "2")]
    amount: i64,
    #[prost(btree_map = "string, bytes", tag = "3")]
    labels: BTreeMap<String, Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    children: Vec<Node>,
    #[prost(btree_map = "string, message", tag = "5")]
    named: BTreeMap<String, Node>,
    #[prost(btree_map = "fixed32, uint64", tag = "6")]
    counts: BTreeMap<u32, u64>,
    #[prost(message, optional, boxed, tag = "7")]
    header: Option<Box<Node>>,
    #[prost(group, repeated, tag = "8")]
    groups: Vec<Node>,
    #[prost(uint32, repeated, tag = "9")]
    numbers: Vec<u32>,
}

const NODE: Shape = &[
    (1, Field::Excluded),
    (3, Field::Map(None)),
    (4, Field::Message(0)),
    (5, Field::Map(Some(1))),
    (6, Field::Map(None)),
    (7, Field::Parent(0)),
    (8, Field::Message(0)),
];
/// No path of `ignore_fields` leads through a map, so nothing in a map's value is excluded.
const NODE_IN_MAP: Shape = &[
    (3, Field::Map(None)),
    (4, Field::Message(1)),
    (5, Field::Map(Some(1))),
    (6, Field::Map(None)),
    (7, Field::Message(1)),
    (8, Field::Message(1)),
];
const RULES: Rules = Rules { shapes: &[NODE, NODE_IN_MAP], root: 0 };

const TYPES: &[MessageType] = &[
    ("Count", &[(1, Kind::Fixed32, Label::Implicit), (2, Kind::Int64, Label::Implicit)]),
    ("Label", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Bytes, Label::Implicit)]),
    ("Named", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Message(3), Label::Implicit)]),
    (
        "Node",
        &[
            (1, Kind::Bytes, Label::Implicit),
            (2, Kind::Int64, Label::Implicit),
            (3, Kind::Message(1), Label::Map),
            (4, Kind::Message(3), Label::Repeated),
            (5, Kind::Message(2), Label::Map),
            (6, Kind::Message(0), Label::Map),
            (7, Kind::Message(3), Label::Optional),
            (8, Kind::Group(3), Label::Repeated),
            (9, Kind::Uint32, Label::Packed),
            // prost skips these, so what they mean is not checked.
            (10, Kind::Message(4), Label::Oneof(10)),
            (11, Kind::Int32, Label::Oneof(10)),
            (12, Kind::Bool, Label::Repeated),
        ],
    ),
    ("google.protobuf.Any", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Bytes, Label::Implicit)]),
];
const SCHEMA: Schema = Schema { types: TYPES, root: 3 };

impl Node {
    /// Drops the keys, and the headers that held nothing else. Says whether there was a key.
    fn strip(&mut self) -> bool {
        let below = self.children.iter_mut().chain(&mut self.groups);
        let keyed = below.chain(self.header.as_deref_mut()).fold(false, |keyed, node| node.strip() | keyed);
        self.header.take_if(|header| **header == Self::default());
        !std::mem::take(&mut self.key).is_empty() | keyed
    }
}

fuzz_target!(|bytes: &[u8]| {
    let sorted_form = sorted(RULES, bytes);
    if let Ok(form) = &sorted_form {
        assert!(form.len() <= bytes.len(), "the sorted form is longer than the request");
        assert_eq!(sorted(RULES, form).as_ref(), Ok(form), "the sorted form is not its own form");
    }
    let canonical_form = canonical(RULES, SCHEMA, bytes).map(|it| it.form);
    if let Ok(form) = &canonical_form {
        let again = canonical(RULES, SCHEMA, form).map(|it| it.form);
        assert_eq!(again.as_ref(), Ok(form), "the canonical form is not its own form");
    }
    if let Ok(mut sent) = Node::decode(bytes) {
        sent.strip();
        for form in [sorted_form.expect("prost decodes what we refuse")].into_iter().chain(canonical_form) {
            let mut kept = Node::decode(&*form).unwrap();
            assert!(!kept.strip(), "an excluded field was kept");
            assert_eq!(kept, sent);
        }
    }
});
