//! The names that operators copy and paste: a call's id, and a place in a list.

use std::{fmt, str::FromStr};

use super::AdminError;
use super::sql::InstalledTables;
use super::sql::calls::{Listed, Position};
use crate::base::Hex;
use crate::format::{ONCE, RecordKey, RecoveryId};
use crate::outbox::QueuedCall;

/// Names a call. As text it is its record's id, the 64 hexadecimal digits of `record_id` in its span. While recovery
/// owns a call, it also has an id of 32 digits, by which its compensations name it.
///
/// ```
/// # use onceward::admin::CallId;
/// let id = CallId::new("acme", "shop.v1.Shop.PlaceOrder", "order-7");
/// assert_eq!(id.to_string().parse(), Ok(id));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallId(Kind);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Record([u8; 32]),
    Recovery(RecoveryId),
}

impl CallId {
    /// The call with this key. `method` is a [`Method`](crate::Method) or its full name. The tenant of a single-tenant
    /// runtime is empty.
    pub fn new(tenant: &str, method: impl fmt::Display, key: impl AsRef<[u8]>) -> Self {
        Self(Kind::Record(RecordKey::id_of(tenant, &method.to_string(), key.as_ref())))
    }

    /// The run of [`once`](crate::Runtime::once) with this scope and key.
    pub fn once(tenant: &str, scope: &str, key: impl AsRef<[u8]>) -> Self {
        Self::new(tenant, once_method(scope), key)
    }

    pub(super) fn of_record(id: [u8; 32]) -> Self {
        Self(Kind::Record(id))
    }

    /// The id of its record, if it is in that form.
    pub(super) fn record_id(self) -> Option<[u8; 32]> {
        if let Kind::Record(id) = self.0 { Some(id) } else { None }
    }

    pub(super) async fn find(self, tables: &InstalledTables) -> Result<Listed, AdminError> {
        let found = match self.0 {
            Kind::Record(id) => tables.find_record(id).await?,
            Kind::Recovery(id) => tables.find_recovering(id).await?,
        };
        found.ok_or(AdminError::NotFound)
    }
}

#[cfg(feature = "recovery")]
impl From<CallId> for crate::reserve::recovery::signals::Target {
    fn from(CallId(kind): CallId) -> Self {
        match kind {
            Kind::Record(id) => Self::Record(id),
            Kind::Recovery(id) => Self::Recovery(id),
        }
    }
}

impl<C> crate::reserve::Reservation<C> {
    /// What names this call to an operator, and to `Runtime::cancel`. To keep it in a table of yours, store its text.
    ///
    /// A call with no key and a dry run have no record, so their ids name nothing.
    pub fn id(&self) -> CallId {
        CallId::of_record(self.seed)
    }
}

impl QueuedCall {
    /// Its [`method`](Self::method), or a message's [`destination`](Self::destination).
    pub fn target(&self) -> String {
        crate::outbox::sql::operator::target(self.destination(), &self.0.content.method)
    }

    /// The keyed call that sent it, if one did. That call's record may have expired.
    pub fn sent_by(&self) -> Option<CallId> {
        self.0.content.sent_by.map(CallId::of_record)
    }

    /// The call whose step it undoes, if it is a compensation.
    ///
    /// It names that call by another id than the call's own, so the two are not equal. Give it to [`Admin::call`](super::Admin::call), and compare
    /// the id in the summary.
    pub fn undoes(&self) -> Option<CallId> {
        self.0.content.step_of.filter(|_| self.is_compensation()).map(|id| CallId(Kind::Recovery(id)))
    }
}

/// What records have for a method, if they are those of `once`.
pub(super) fn once_method(scope: &str) -> String {
    format!("{ONCE}{scope}")
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Record(id) => Hex(id).fmt(f),
            Kind::Recovery(id) => Hex(id).fmt(f),
        }
    }
}

impl fmt::Debug for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for CallId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bytes = from_hex(text).unwrap_or_default();
        let kind =
            bytes[..].try_into().map(Kind::Record).or_else(|_| bytes[..].try_into().map(Kind::Recovery));
        kind.map(Self).map_err(|_| ParseError("a call's id is 64 or 32 hexadecimal digits"))
    }
}

/// Where a [`Page`](super::Page) ended. It is of use only with the filter that gave that page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(pub(super) Position);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position(time, id) = &self.0;
        write!(f, "{}{}", Hex(&time.to_be_bytes()), Hex(id))
    }
}

impl FromStr for Cursor {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bytes = from_hex(text).unwrap_or_default();
        let position = bytes
            .split_first_chunk()
            .and_then(|(time, id)| Some(Position(i64::from_be_bytes(*time), id.try_into().ok()?)));
        position.map(Self).ok_or(ParseError("a cursor is the text that the page before gave"))
    }
}

/// Text is not a [`CallId`], a [`Cursor`], a [`Seen`](super::Seen) or a [`CallState`](super::CallState).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(super) &'static str);

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| u8::try_from(char::from(byte).to_digit(16)?).ok();
    text.as_bytes().chunks(2).map(|pair| Some(digit(pair[0])? << 4 | digit(*pair.get(1)?)?)).collect()
}
