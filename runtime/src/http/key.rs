//! The request header `Idempotency-Key`.

use axum_core::extract::{FromRequestParts, OptionalFromRequestParts};
use http::{HeaderMap, HeaderValue, request::Parts};

use super::Problem;
use crate::base::{Reason, Refusal, header};
use crate::format::MAX_KEY_BYTES;

/// Extracts a request's `Idempotency-Key`, of 1 to 255 printable ASCII characters.
///
/// The IETF's draft puts the key in quotes, and most clients leave them out. Both forms give the same key.
///
/// A request with no key, a malformed one or two different ones is answered with 400. Take an `Option` of this to allow
/// the first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IdempotencyKey(String);

impl IdempotencyKey {
    /// The key, without its quotes.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn find(headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let mut found = None;
        for value in headers.get_all(header::KEY) {
            let key = Self::parse(value).map_err(|why| Refusal::new(Reason::KeyInvalid, why))?;
            if found.replace(key.clone()).is_some_and(|other| other != key) {
                return Err(Refusal::new(
                    Reason::KeyInvalid,
                    "the request has two different `Idempotency-Key` headers",
                ));
            }
        }
        Ok(found.filter(|key| !key.0.is_empty()))
    }

    fn parse(value: &HeaderValue) -> Result<Self, &'static str> {
        // `to_str` lets a tab through.
        let text = value.to_str().ok().map(str::trim_ascii).filter(|text| !text.contains('\t'));
        let text = text.ok_or("the `Idempotency-Key` header must be printable ASCII")?;
        let key = if text.starts_with('"') {
            let item = sfv::Parser::new(text).parse::<sfv::Item>().ok();
            let key = item.and_then(|item| Some(item.bare_item.as_string()?.as_str().to_owned()));
            key.ok_or("the `Idempotency-Key` header begins with a quote, and is not one quoted string")?
        } else {
            text.to_owned()
        };
        if key.len() > MAX_KEY_BYTES {
            Err("the `Idempotency-Key` header is longer than 255 characters")
        } else {
            Ok(Self(key))
        }
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let missing = || Refusal::new(Reason::KeyRequired, "the request needs an `Idempotency-Key` header");
        Ok(Self::find(&parts.headers)?.ok_or_else(missing)?)
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Problem> {
        Ok(Self::find(&parts.headers)?)
    }
}

impl AsRef<[u8]> for IdempotencyKey {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl From<IdempotencyKey> for String {
    fn from(key: IdempotencyKey) -> Self {
        key.0
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderName;

    use super::*;

    fn key(values: &[&str]) -> Result<Option<String>, Reason> {
        let header = |value: &&str| {
            (HeaderName::from_static(header::KEY), HeaderValue::from_bytes(value.as_bytes()).unwrap())
        };
        IdempotencyKey::find(&values.iter().map(header).collect())
            .map(|key| key.map(String::from))
            .map_err(|it| it.reason())
    }

    #[test]
    fn the_quoted_form_and_the_bare_one_give_the_same_key() {
        for values in
            [&["8e03-a"][..], &[r#""8e03-a""#], &[r#" "8e03-a";version=2 "#], &["8e03-a", r#""8e03-a""#]]
        {
            assert_eq!(key(values), Ok(Some("8e03-a".to_owned())), "{values:?}");
        }
        assert_eq!(key(&[r#""a\"b\\c""#]), key(&[r#"a"b\c"#]));
        let longest = "k".repeat(255);
        assert_eq!(key(&[&format!("\"{longest}\"")]), Ok(Some(longest)));
    }

    #[test]
    fn an_empty_key_is_none() {
        for values in [&[][..], &[""], &[r#""""#]] {
            assert_eq!(key(values), Ok(None));
        }
    }

    #[test]
    fn a_key_that_could_be_read_in_two_ways_is_refused() {
        for values in [
            &[r#""a"#][..],
            &[r#""a"b"#],
            &[r#""a", "b""#],
            &[r#""\n""#],
            &["a", "b"],
            &["é"],
            &["a\tb"],
            &[&"k".repeat(256)],
        ] {
            assert_eq!(key(values), Err(Reason::KeyInvalid), "{values:?}");
        }
    }
}
