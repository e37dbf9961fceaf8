//! Fingerprints that an earlier release of onceward, or a replica with another proto, has stored.

use sha2::{Digest, Sha256};

use super::{
    Comparison, Field, HEADER, ID, Kind, Label, MessageType, RULES, Rules, SCHEMA, Schema, delimited,
    fingerprint, label, sorted, under, varint,
};

/// What 0.1.0 stored.
fn format_1(rules: Rules, request: &[u8]) -> Vec<u8> {
    [&[1], &Sha256::digest(sorted(rules, request).unwrap())[..], &rules.digest()].concat()
}

/// Fields 1 and 2 are members of a oneof, each with an ignored note.
const VERDICT: Rules = Rules { shapes: &[&[(1, Field::Parent(1)), (2, Field::Parent(1))], HEADER], root: 0 };
const VERDICT_TYPES: &[MessageType] = &[
    ("Remark", &[(1, Kind::Bytes, Label::Implicit)]),
    ("Verdict", &[(1, Kind::Message(0), Label::Oneof(0)), (2, Kind::Message(0), Label::Oneof(0))]),
];
const VERDICT_SCHEMA: Schema = Schema { types: VERDICT_TYPES, root: 1 };

#[test]
fn a_request_in_any_encoding_matches_what_0_1_0_stored() {
    let (usual, unusual) = (varint(2, 7), [varint(2, 1), varint(2, 7)].concat());
    let approve = delimited(1, delimited(1, "fine"));
    for (rules, schema, request) in
        [(RULES, SCHEMA, &usual), (RULES, SCHEMA, &unusual), (VERDICT, VERDICT_SCHEMA, &approve)]
    {
        assert_eq!(under(rules, schema, request).compare(ID, &format_1(rules, request)), Comparison::Same);
    }
    assert_eq!(under(RULES, SCHEMA, &unusual).compare(ID, &format_1(RULES, &usual)), Comparison::Same);
    assert_eq!(
        under(RULES, SCHEMA, &usual).compare(ID, &format_1(RULES, &varint(2, 8))),
        Comparison::Different
    );
}

/// 0.1.1 ends the fingerprint of an unusual encoding otherwise. These bytes were worked out with Python's `hashlib`.
#[test]
fn a_request_in_any_encoding_matches_what_0_1_1_marked() {
    let unusual = [varint(2, 1), varint(2, 7)].concat();
    let marked =
        [&format_1(RULES, &unusual)[..33], &[0xc5, 0x86, 0x19, 0xf5, 0x4b, 0x6b, 0xd4, 0x67]].concat();
    assert_eq!(
        [unusual, varint(2, 7), varint(2, 1)]
            .map(|request| under(RULES, SCHEMA, &request).compare(ID, &marked)),
        [Comparison::Same, Comparison::Same, Comparison::Different]
    );
}

#[test]
fn a_proto_that_adds_a_map_replays_what_it_can_and_accuses_nobody() {
    const TYPES: &[MessageType] =
        &[("Node", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Int64, Label::Implicit)])];
    let old = |request| {
        under(Rules { shapes: &[HEADER], root: 0 }, Schema { types: TYPES, root: 0 }, request).to_stored(ID)
    };
    let new = |request| under(RULES, SCHEMA, request);
    let (plain, unsorted) = (varint(2, 1), [label("b", "1"), label("a", "1")].concat());
    assert_eq!(new(&plain).compare(ID, &old(&plain)), Comparison::Same);
    assert_eq!(new(&unsorted).compare(ID, &old(&unsorted)), Comparison::Unverifiable);
    assert_eq!(new(&unsorted).compare(ID, &fingerprint(&plain)), Comparison::Different);
}

#[test]
fn a_proto_that_adds_a_message_replays_the_same_bytes_in_any_encoding() {
    const RULES: Rules = Rules { shapes: &[&[]], root: 0 };
    const NUMBER: (u32, Kind, Label) = (1, Kind::Int64, Label::Implicit);
    const OLD: Schema = Schema { types: &[("M", &[NUMBER])], root: 0 };
    const NEW: Schema =
        Schema { types: &[("M", &[NUMBER, (2, Kind::Message(0), Label::Optional)])], root: 0 };
    // With explicit zeros, the two schemas give different canonical forms, and neither is the sorted one.
    let request = |amount| [varint(1, 0), delimited(2, [varint(1, 0), varint(3, amount)].concat())].concat();
    for (writer, reader) in [(OLD, NEW), (NEW, OLD)] {
        let stored = under(RULES, writer, &request(1)).to_stored(ID);
        assert_eq!(under(RULES, reader, &request(1)).compare(ID, &stored), Comparison::Same);
        assert_eq!(under(RULES, reader, &request(2)).compare(ID, &stored), Comparison::Unverifiable);
    }
}

#[test]
fn no_change_of_proto_makes_one_member_of_a_oneof_pass_for_another() {
    const TYPES: &[MessageType] = &[
        ("Remark", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Bool, Label::Implicit)]),
        VERDICT_TYPES[1],
    ];
    let stored = under(VERDICT, VERDICT_SCHEMA, &delimited(1, [])).to_stored(ID);
    let later = |request| under(VERDICT, Schema { types: TYPES, root: 1 }, request).compare(ID, &stored);
    let (approve, reject) = (delimited(1, delimited(1, "fine")), delimited(2, []));
    assert_eq!(
        [later(&approve), later(&reject), later(&[])],
        [Comparison::Same, Comparison::Unverifiable, Comparison::Unverifiable]
    );
}
