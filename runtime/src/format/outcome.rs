//! What a call leaves for its retries, as bytes.
//!
//! Stored, format 1 is that version byte, the first four bytes of the payload's SHA-256, and the
//! payload: an [`Envelope`] for an outcome, or a [step's result](super::storable). The checksum
//! is there because most damage to protobuf still decodes, and would replay as a different reply.

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::{Code, Status, metadata::MetadataMap};

use crate::base::telemetry::{self, Event};

const VERSION: u8 = 1;
const HEADER: usize = 1 + 4;

/// What a handler has answered with.
#[derive(Debug, Default)]
pub struct Reply {
    /// The encoded value.
    pub body: Bytes,
    /// These are stored with the body.
    pub headers: HeaderMap,
    /// These reach the first caller alone.
    pub extensions: Extensions,
}

/// How a keyed call ended.
#[derive(Debug)]
pub enum Outcome {
    /// With a reply.
    Reply(Reply),
    /// With an error that was recorded.
    Error(Status),
    /// With a reply that was over the method's cap or too large for the store, or that has been erased.
    NotStored,
}

#[derive(Message)]
struct Envelope {
    #[prost(int32, tag = "1")]
    code: i32,
    /// The reply, or an error's details.
    #[prost(bytes = "bytes", tag = "2")]
    body: Bytes,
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
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

impl Outcome {
    pub(crate) fn of_reply(reply: &Reply) -> Bytes {
        seal(
            &[],
            &Envelope { body: reply.body.clone(), metadata: headers(&reply.headers), ..Envelope::default() },
        )
    }

    pub(crate) fn of_error(status: &Status) -> Bytes {
        seal(
            &[],
            &Envelope {
                code: status.code().into(),
                body: Bytes::copy_from_slice(status.details()),
                message: status.message().to_owned(),
                metadata: headers(status.metadata().as_ref()),
                not_stored: false,
            },
        )
    }

    /// What is stored in place of an outcome that is too large: only how the call ended.
    pub(super) fn too_large(code: Code) -> Bytes {
        match code {
            Code::Ok => seal(&[], &Envelope { not_stored: true, ..Envelope::default() }),
            code => Self::of_error(&Status::new(code, "the first call's error was too large to store")),
        }
    }

    pub(crate) fn code(&self) -> Code {
        match self {
            Self::Reply(_) | Self::NotStored => Code::Ok,
            Self::Error(status) => status.code(),
        }
    }

    /// `None` if the bytes are damaged, or in a newer format.
    pub fn decode(stored: &Bytes) -> Option<Self> {
        let envelope = Envelope::decode(unseal(stored)?).ok()?;
        if envelope.not_stored {
            return Some(Self::NotStored);
        }
        let mut headers = HeaderMap::new();
        for Header { name, value } in envelope.metadata {
            headers.try_append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?).ok()?;
        }
        let Envelope { code, body, message, .. } = envelope;
        Some(match Code::from(code) {
            Code::Ok => Self::Reply(Reply { body, headers, ..Reply::default() }),
            code => Self::Error(Status::with_details_and_metadata(
                code,
                message,
                body,
                MetadataMap::from_headers(headers),
            )),
        })
    }
}

fn headers(headers: &HeaderMap) -> Vec<Header> {
    headers
        .iter()
        .map(|(name, value)| Header { name: name.to_string(), value: value.as_bytes().to_vec() })
        .collect()
}

/// Adds the version and the checksum to a payload of `prefix` and then `message`.
pub(super) fn seal(prefix: &[u8], message: &impl Message) -> Bytes {
    let mut sealed = Vec::with_capacity(HEADER + prefix.len() + message.encoded_len());
    sealed.resize(HEADER, VERSION);
    sealed.extend_from_slice(prefix);
    message.encode_raw(&mut sealed);
    let checksum = Sha256::digest(&sealed[HEADER..]);
    sealed[1..HEADER].copy_from_slice(&checksum[..HEADER - 1]);
    sealed.into()
}

/// The payload, if its version is ours and its checksum holds.
pub(super) fn unseal(sealed: &Bytes) -> Option<Bytes> {
    let ([VERSION, checksum @ ..], payload) = sealed.split_first_chunk::<HEADER>()? else { return None };
    Sha256::digest(payload).starts_with(checksum).then(|| sealed.slice(HEADER..))
}

/// Counts and logs an outcome of `bytes` that cannot be kept, and gives what to store in its place.
pub(crate) fn not_stored(operation: &'static str, code: Code, bytes: usize) -> Bytes {
    telemetry::count(Event::ResponseNotStored, operation);
    tracing::warn!(bytes, "the reply is too large to store");
    Outcome::too_large(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored() -> Bytes {
        let mut reply = Reply { body: Bytes::from_static(b"\x08\x2a"), ..Reply::default() };
        reply.headers.append("a", "1".parse().unwrap());
        Outcome::of_reply(&reply)
    }

    #[test]
    fn format_1_is_pinned() {
        let payload = b"\x12\x02\x08\x2a\x22\x06\x0a\x01a\x12\x011";
        assert_eq!(stored(), [&[1], &Sha256::digest(payload)[..4], payload].concat());
    }

    #[test]
    fn no_damage_goes_unnoticed() {
        let stored = stored();
        assert!(matches!(Outcome::decode(&stored), Some(Outcome::Reply(_))));
        for index in 0..stored.len() {
            assert!(Outcome::decode(&stored.slice(..index)).is_none(), "cut at {index}");
            for bit in 0..8 {
                let mut damaged = stored.to_vec();
                damaged[index] ^= 1 << bit;
                assert!(Outcome::decode(&damaged.into()).is_none(), "bit {bit} of byte {index}");
            }
        }
    }
}
