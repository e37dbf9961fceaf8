//! Fingerprints that another release of onceward, or of the proto, has stored or will read.

use sha2::{Digest, Sha256};

use super::{
    Comparison, Field, Fingerprint, HEADER, Kind, Label, MessageType, RULES, Rules, SCHEMA, Schema,
    delimited, fingerprint, label, sorted, under, varint,
};

/// What 0.1.0 stores. It replays a request whose first 33 bytes are these.
fn released(rules: Rules, request: &[u8]) -> Vec<u8> {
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
fn each_release_replays_the_others_request_in_any_encoding() {
    let (usual, unusual) = (varint(2, 7), [varint(2, 1), varint(2, 7)].concat());
    let approve = delimited(1, delimited(1, "fine"));
    for (rules, schema, request) in
        [(RULES, SCHEMA, &usual), (RULES, SCHEMA, &unusual), (VERDICT, VERDICT_SCHEMA, &approve)]
    {
        let (ours, theirs) = (under(rules, schema, request), released(rules, request));
        assert_eq!(ours.compare(&theirs), Comparison::Same);
        assert_eq!((ours.to_stored().len(), &ours.to_stored()[..33]), (41, &theirs[..33]));
    }
    assert_eq!(fingerprint(&usual), released(RULES, &usual));
    assert_eq!(under(RULES, SCHEMA, &unusual).compare(&released(RULES, &usual)), Comparison::Same);
}

/// Worked out with Python's `hashlib`.
#[test]
fn the_end_of_an_unusual_encodings_fingerprint_is_pinned() {
    assert_eq!(
        fingerprint(&[varint(2, 1), varint(2, 7)].concat())[33..],
        [0xc5, 0x86, 0x19, 0xf5, 0x4b, 0x6b, 0xd4, 0x67]
    );
}

#[test]
fn a_proto_that_adds_a_map_replays_what_it_can_and_accuses_nobody() {
    const TYPES: &[MessageType] =
        &[("Node", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Int64, Label::Implicit)])];
    let old = |request| {
        under(Rules { shapes: &[HEADER], root: 0 }, Schema { types: TYPES, root: 0 }, request).to_stored()
    };
    let new = |request| under(RULES, SCHEMA, request);
    let (plain, unsorted) = (varint(2, 1), [label("b", "1"), label("a", "1")].concat());
    assert_eq!(new(&plain).compare(&old(&plain)), Comparison::Same);
    assert_eq!(new(&unsorted).compare(&old(&unsorted)), Comparison::Unverifiable);
    assert_eq!(new(&unsorted).compare(&fingerprint(&plain)), Comparison::Different);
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
        let stored = under(RULES, writer, &request(1)).to_stored();
        assert_eq!(under(RULES, reader, &request(1)).compare(&stored), Comparison::Same);
        assert_eq!(under(RULES, reader, &request(2)).compare(&stored), Comparison::Unverifiable);
    }
}

#[test]
fn no_change_of_proto_makes_one_member_of_a_oneof_pass_for_another() {
    const TYPES: &[MessageType] = &[
        ("Remark", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Bool, Label::Implicit)]),
        VERDICT_TYPES[1],
    ];
    let stored = under(VERDICT, VERDICT_SCHEMA, &delimited(1, [])).to_stored();
    let later = |request| under(VERDICT, Schema { types: TYPES, root: 1 }, request).compare(&stored);
    let (approve, reject) = (delimited(1, delimited(1, "fine")), delimited(2, []));
    assert_eq!(
        [later(&approve), later(&reject), later(&[])],
        [Comparison::Same, Comparison::Unverifiable, Comparison::Unverifiable]
    );
}
