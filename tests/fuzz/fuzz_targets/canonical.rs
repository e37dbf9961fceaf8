//! The canonical form of any bytes is its own canonical form, and means what they meant to prost
//! but for the excluded fields.

#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::fuzz_target;
use onceward::__private::{
    Field, Shape,
    parsers::{Rules, canonical},
};
use prost::Message;

/// No oneof and no varint map key: a sender that writes two members of the one, or spells the other
/// in two ways, makes an order matter that the canonical form does not keep.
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
    (5, Field::Map(Some(0))),
    (6, Field::Map(None)),
    (7, Field::Parent(0)),
    (8, Field::Message(0)),
];
const RULES: Rules = Rules { shapes: &[NODE], root: 0 };

impl Node {
    /// Drops the keys, and the headers that held nothing else. Says whether there was a key.
    fn strip(&mut self) -> bool {
        let below = self.children.iter_mut().chain(self.named.values_mut()).chain(&mut self.groups);
        let keyed = below.chain(self.header.as_deref_mut()).fold(false, |keyed, node| node.strip() | keyed);
        self.header.take_if(|header| **header == Self::default());
        !std::mem::take(&mut self.key).is_empty() | keyed
    }
}

fuzz_target!(|bytes: &[u8]| {
    let form = canonical(RULES, bytes);
    if let Ok(form) = &form {
        assert!(form.len() <= bytes.len(), "the form is longer than the request");
        assert_eq!(canonical(RULES, form).as_ref(), Ok(form), "the form is not its own form");
    }
    if let Ok(mut sent) = Node::decode(bytes) {
        let mut kept = Node::decode(&*form.expect("prost decodes what we refuse")).unwrap();
        assert!(!kept.strip(), "an excluded field was kept");
        sent.strip();
        assert_eq!(kept, sent);
    }
});
