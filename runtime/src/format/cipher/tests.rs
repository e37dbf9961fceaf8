use std::sync::Arc;

use proptest::prelude::*;
use tonic::{Code, Status};

use super::layout::{HEADER_BYTES, OVERHEAD, code_of_outcome};
use super::*;
use crate::base::private_text::Encrypt;
use crate::format::{Outcome, Reply};

const INDEX: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
const KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";
const PLACE: Place<'_> = ("steps.result", &[b"id", b"name"]);

fn keyring() -> Keyring {
    Keyring::new(&[0; 32]).unwrap().key("2027-01", &[1; 32]).unwrap().write_with("2027-01").unwrap()
}

fn unhex(digits: &str) -> Vec<u8> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// libsodium made these bytes from the table in `layout`, and Python's `hmac` the hash.
#[test]
fn the_format_is_pinned() {
    let stored = unhex(
        "10323032372d30312020202020210e8500000102030405060708090a0b0c0d0e0f1011121314151617\
        4ce1eab4bda0e6b9d2a647af633af6d716b601d790a3a0bffb",
    );
    assert_eq!(keyring().decrypt(PLACE, &stored).unwrap(), "4111 1111");
    assert_eq!(keyring().encrypt(PLACE, b"4111 1111").unwrap()[..HEADER_BYTES], stored[..HEADER_BYTES]);
    assert_eq!(
        keyring().index_hash(&[7; 32])[..],
        unhex("6b1ed2c6952dc03e34eb9a8561d66c4d061e5feb759ce63e2799c1b64ab917ad")
    );
    assert_eq!(keyring().index_check(), 3_054_725_019);
}

#[test]
fn no_change_goes_unnoticed() {
    let (keyring, stored) = (keyring(), keyring().encrypt(PLACE, b"\x01value").unwrap());
    assert_eq!((keyring.decrypt(PLACE, &stored).unwrap().len(), stored.len()), (6, 6 + OVERHEAD));
    assert_ne!(stored, keyring.encrypt(PLACE, b"\x01value").unwrap(), "each has a nonce of its own");
    for index in 0..stored.len() {
        assert!(keyring.decrypt(PLACE, &stored[..index]).is_err(), "cut at {index}");
        for bit in 0..8 {
            let mut damaged = stored.to_vec();
            damaged[index] ^= 1 << bit;
            assert!(keyring.decrypt(PLACE, &damaged).is_err(), "bit {bit} of byte {index}");
        }
    }
    let elsewhere: [Place<'_>; 3] =
        [("events.payload", PLACE.1), (PLACE.0, &[b"id", b"other"]), (PLACE.0, &[b"idn", b"ame"])];
    for place in elsewhere {
        assert_eq!(keyring.decrypt(place, &stored), Err(Undecryptable::Damaged));
    }
}

#[test]
fn another_key_of_the_same_name_is_a_missing_key() {
    let other = Keyring::new(&[0; 32]).unwrap().key("2027-01", &[2; 32]).unwrap();
    assert_eq!(
        other.decrypt(PLACE, &keyring().encrypt(PLACE, b"value").unwrap()),
        Err(Undecryptable::KeyMissing)
    );
}

#[test]
fn an_outcome_gives_its_code_with_no_key() {
    let cipher = Cipher { keyring: Some(Arc::new(keyring())) };
    let errors = (1..=16).map(Code::from).map(|code| (code, Outcome::of_error(&Status::new(code, "why"))));
    let replies = [&b""[..], b"\x08\x05"]
        .map(|body| (Code::Ok, Outcome::of_reply(&Reply { body: body.into(), ..Reply::default() })));
    for (code, outcome) in errors.chain(replies) {
        assert_eq!(code_of_outcome(&outcome), Some(code));
        assert_eq!(
            code_of_outcome(&cipher.encrypt(("records.outcome", &[]), &outcome)[..HEADER_BYTES]),
            Some(code)
        );
    }
}

#[test]
fn a_keyring_reads_the_same_however_it_was_saved() {
    let stored = keyring().encrypt(PLACE, b"value").unwrap();
    for text in [
        format!("index={INDEX},2027-01={KEY},write=2027-01"),
        format!(
            "\u{feff}# keys, for now\r\nWRITE = 2027-01\r\n\r\n\t2027-01 = \"{KEY}\" # new\r\nIndex = '{INDEX}'\r\n"
        ),
        format!("\"index={INDEX}; 2027-01={KEY}; write=2027-01;\""),
    ] {
        let read: Keyring = text.parse().unwrap();
        assert_eq!((read.write_key(), read.index_check()), (keyring().write_key(), keyring().index_check()));
        assert!(read.decrypt(PLACE, &stored).is_ok());
    }
}

#[test]
fn a_mistake_is_named_and_no_key_is_quoted() {
    let hex = "01".repeat(32);
    for (text, cause) in [
        (String::new(), "has no index key"),
        (format!("index={INDEX}\na={KEY}"), "no key to write with"),
        (
            format!("index={INDEX}\nwrite=a"),
            "line 2 of the keyring: the keyring is to write with `a`, and has no key",
        ),
        (
            format!("index={INDEX}\na={hex}\nwrite=a"),
            "line 2 of the keyring: the key `a` has 48 bytes, and must have 32",
        ),
        (format!("index=AQEB\na={KEY}\nwrite=a"), "the index key has 3 bytes"),
        (format!("index={INDEX}\na={KEY}!\nwrite=a"), "must be in base64"),
        (format!("index={INDEX}\n{KEY}\nwrite=a"), "line 2 of the keyring: each entry must be"),
        (format!("index={INDEX}\na={KEY}\nwrite={KEY}"), "a key's name must be"),
        (format!("index={INDEX}\nclear={KEY}\nwrite=clear"), "a key's name must be"),
        (format!("index={INDEX}\na={KEY}\na={KEY}\nwrite=a"), "two keys named `a`"),
        (format!("index={INDEX}\na={KEY}\nb={KEY}\nwrite=b"), "`b` is a copy of another"),
        (format!("index={KEY}\na={KEY}\nwrite=a"), "`a` is a copy of another"),
        (format!("index={INDEX}\na={KEY}\nwrite=a\nwrite=clear"), "`write` is given twice"),
    ] {
        let error = text.parse::<Keyring>().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("AQEB") && !error.contains("0101"), "{error}");
    }
    assert_eq!(
        format!("{:?}", keyring()),
        r#"Keyring { keys: ["2027-01"], writes_with: Some("2027-01"), .. }"#
    );
}

#[test]
fn a_decrypted_log_keeps_its_fields_and_its_lines() {
    let logged = keyring().for_log("no \"card\"\n\u{1b}").unwrap();
    let log = format!("error=\"{logged}\" x onceward-encrypted:AAAA");
    assert_eq!(keyring().decrypt_log(&log), r#"error="no \"card\"\n\u001b" x onceward-encrypted:AAAA"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_reads_back_and_names_its_key(text in ".+") {
        let stored = keyring().encrypt_text(PLACE, &text).unwrap();
        prop_assert!(stored.is_ascii() && !stored.contains('\0'));
        prop_assert_eq!(key_of_text(&stored[..TEXT_HEADER_CHARS]), keyring().write_key());
        prop_assert_eq!(keyring().decrypt_text(PLACE, &stored), Ok(text));
    }
}
