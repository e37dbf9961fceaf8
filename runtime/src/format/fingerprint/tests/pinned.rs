//! Hashes that stored records and remote systems hold. If one of these fails, a deploy would run
//! keys twice: fix the code, never the vector. Each hash of a request, a caller or a key was worked out with Python's `hashlib`.

use std::fmt::Write;

use super::{Comparison, Fingerprint, ID, RULES, SCHEMA, delimited, label, sorted, under, varint};
use crate::{store::RecordKey, testing::TestReservation};

const TRANSFER: &str = "ledger.v1.LedgerService.Transfer";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

#[test]
fn fingerprints() {
    let header = delimited(7, [delimited(1, "trace"), varint(2, 1)].concat());
    let request =
        [varint(15, 7), label("b", ""), delimited(1, "key"), header, label("a", "1"), varint(2, 42)].concat();
    assert_eq!(
        sorted(RULES, &request).unwrap(),
        b"\x10\x2a\x1a\x06\x0a\x01a\x12\x011\x1a\x03\x0a\x01b\x3a\x02\x10\x01\x78\x07"
    );
    let request = Fingerprint { caller: Some("billing".into()), ..under(RULES, SCHEMA, &request) };
    let format_1 = b"\x01\xbc\x33\x62\xc8\xa8\x60\x34\x43\x69\xfc\xfb\x7b\x14\xa6\xef\x64\xc8\x7b\x6d\x02\
                     \x10\x8e\x64\x28\xd8\x65\xb2\x02\x5d\x36\x59\x1b\x34\x20\x0a\x0d\xa5\xce\x51\x77";
    assert_eq!(request.compare(ID, format_1), Comparison::Same);
    assert_eq!(
        hex(&request.to_stored(ID)),
        concat!(
            "02",
            "0a10ec1effa647be58e57c3a2e066275df8f",
            "1a0434200a0d",
            "22048619ffd5",
            "2a1046eb2f8ea84f689d127152cfb9adde60"
        )
    );
}

#[test]
fn record_ids_and_remote_keys() {
    for (key, id, payments, unlabelled) in [
        (
            RecordKey::new("acme", TRANSFER, b"key-1"),
            "ca2683a4ec42668b8f307f85345c315a01687ba03fbf7e4665c9909f65ef23b8",
            "74e8d2a8-457e-42f2-a4dc-8b9a45a87c15",
            "1b0977d4-420b-41e4-a8ed-c0afff2ec26c",
        ),
        (
            RecordKey::new("", TRANSFER, b"key-1"),
            "e2dd8daa2f20ad0c9c56a9094151819de535ad158d659d05aa8e06fcb5497fca",
            "2e0e32ee-802e-4e07-a18d-3ea3abc2f4fa",
            "d93944a7-507d-4a6c-8fd2-a30db020a73e",
        ),
        (
            RecordKey::new("é", "a.B.C", b"\0\xff"),
            "c757dc9cde92a92678e0e0021f66f8a8cf17ce3e951550331f6f5d9536bfd3bd",
            "b60331de-cfb6-42f6-b8f9-aa160739f6ea",
            "cb010563-aa95-48d2-a9b1-70392c393746",
        ),
    ] {
        assert_eq!(hex(key.id()), id);
        let mut reservation = TestReservation::new().build();
        reservation.seed = *key.id();
        assert_eq!([reservation.key_for("payments"), reservation.key_for("")], [payments, unlabelled]);
    }
}

#[test]
fn no_part_of_an_id_runs_into_the_next() {
    let id = *RecordKey::new("a", "b", b"c").id();
    for (tenant, method, key) in [("ab", "", "c"), ("", "ab", "c"), ("a", "", "bc"), ("a", "bc", "")] {
        assert_ne!(*RecordKey::new(tenant, method, key.as_bytes()).id(), id);
    }
}
