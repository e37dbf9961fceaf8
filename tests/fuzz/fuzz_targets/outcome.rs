//! A stored outcome replays exactly what it holds or is unreadable, and damage makes it unreadable.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::__private::parsers::Outcome;
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::{Code, metadata::MetadataMap};

/// Format 1, written out again so that the runtime's copy cannot vouch for itself.
#[derive(Message)]
struct Envelope {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(bytes, tag = "2")]
    body: Vec<u8>,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(message, repeated, tag = "4")]
    metadata: Vec<Header>,
    #[prost(bool, tag = "5")]
    not_stored: bool,
}

#[derive(Message)]
struct Header {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

fn assert_holds(metadata: &MetadataMap, stored: &[Header]) {
    assert_eq!(metadata.len(), stored.len());
    let headers = metadata.clone().into_headers();
    for name in headers.keys() {
        let values = stored.iter().filter(|header| header.name.eq_ignore_ascii_case(name.as_str()));
        assert!(headers.get_all(name).iter().map(AsRef::as_ref).eq(values.map(|header| &*header.value)));
    }
}

fuzz_target!(|bytes: &[u8]| {
    drop(Outcome::decode(&bytes.to_vec().into()));

    // A fuzzer cannot guess a checksum, so the bytes are also tried as a payload behind a true one.
    let Some((&[place, damage], payload)) = bytes.split_first_chunk() else { return };
    let mut sealed = [&[1], &Sha256::digest(payload)[..4], payload].concat();
    match (Outcome::decode(&sealed.clone().into()), Envelope::decode(payload)) {
        (None, Ok(stored)) => assert!(!stored.metadata.is_empty(), "only a bad header spoils an envelope"),
        (None, Err(_)) => {}
        (Some(_), Err(error)) => panic!("replayed what is not an envelope: {error}"),
        (Some(Outcome::NotStored), Ok(stored)) => assert!(stored.not_stored),
        (Some(Outcome::Reply(reply)), Ok(stored)) => {
            assert_eq!((0, false, reply.body.to_vec()), (stored.code, stored.not_stored, stored.body));
            assert_holds(&MetadataMap::from_headers(reply.headers), &stored.metadata);
        }
        (Some(Outcome::Error(status)), Ok(stored)) => {
            assert!(status.code() != Code::Ok && status.code() == stored.code.into() && !stored.not_stored);
            assert_eq!((status.message(), status.details()), (&*stored.message, &*stored.body));
            assert_holds(status.metadata(), &stored.metadata);
            // tonic panics here on a status that it cannot send.
            drop(status.into_http::<()>());
        }
    }

    let place = usize::from(place) % sealed.len();
    sealed[place] ^= damage.max(1);
    assert!(Outcome::decode(&sealed.into()).is_none(), "damage at byte {place} went unnoticed");
});
