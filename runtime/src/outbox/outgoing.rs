//! A call that is yet to be sent, and how `send` checks it and fixes its key.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use uuid::Uuid;

use super::sql::{Content, OutboxTables, send::Delay};
use super::{Origin, Trace};
use crate::base::{DbErrorKind, Error, MAX_DURATION, NO_TENANTS, Result, defaults, wire};
use crate::db::lent::step_of;
use crate::format::{MAX_KEY_BYTES, Time, is_name};

/// What a topic's destination begins with. No service's name has a colon.
pub(crate) const TOPIC: &str = "topic:";

/// The largest request that a gRPC server takes by default.
const MAX_PAYLOAD: usize = 4 << 20;

/// A call or a message for [`Outbox::send`](super::Outbox::send). The functions of a generated
/// `{service}_calls` module make the calls.
#[derive(Clone)]
#[must_use = "nothing is sent until it is given to `Outbox::send`"]
pub struct Outgoing {
    content: Content,
    /// `None` for a message, which has only its id.
    key: Option<KeyPlace>,
    tenant: Option<Arc<str>>,
    trace: Option<Trace>,
    order_key: Option<String>,
    delay: Option<Delay>,
}

/// Where a call's key goes.
#[derive(Clone, Copy)]
pub(crate) struct KeyPlace {
    /// Field numbers from the request down to its key. Empty if it has no such field.
    pub field: &'static [u32],
    /// Whether setting that field leaves the rest of the request as it is. In a oneof, it would not.
    pub may_set_field: bool,
}

impl Outgoing {
    pub(crate) fn new(content: Content, key: Option<KeyPlace>) -> Self {
        Self { content, key, tenant: None, trace: None, order_key: None, delay: None }
    }

    /// A message for whatever [relays `topic`](super::Outbox::relay_topic), such as a broker's producer.
    pub fn message(topic: impl AsRef<str>, payload: impl Into<Bytes>) -> Self {
        let (destination, payload) = (format!("{TOPIC}{}", topic.as_ref()), payload.into());
        Self::new(Content { destination, payload, timeout: defaults::TIMEOUT, ..Content::default() }, None)
    }

    /// Delivers it no sooner than `delay` after it is sent, of at most ten years.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay: Some(Delay { length: delay, until: None }), ..self }
    }

    /// Delivers it no sooner than `time` by the database's clock, which is at most ten years ahead. If that has passed, it goes at once.
    pub fn at(self, time: SystemTime) -> Self {
        let delay = time
            .duration_since(SystemTime::now())
            .map(|length| Delay { length, until: Some(Time::of(time)) });
        Self { delay: Some(delay.unwrap_or_default()), ..self }
    }

    /// Delivers a tenant's calls with this key one at a time, in the order of their commits, whatever their
    /// destinations. A dead letter holds up those behind it.
    ///
    /// Sending locks the key until the transaction ends.
    ///
    /// - Two transactions that take two keys in opposite orders deadlock, and above READ COMMITTED two that take one key can conflict.
    /// - Only a deduplicated receiver is sure never to see a call overtaken. Another can get a late copy of an earlier one.
    /// - If a call is deleted with SQL, a relay logs that within a minute, and the rest of its order goes on.
    pub fn ordered_by(self, key: impl fmt::Display) -> Self {
        Self { order_key: Some(key.to_string()), ..self }
    }

    /// Whose call it is, in place of the enclosing call's tenant. A single-tenant runtime refuses to send such a call.
    pub fn tenant(self, name: impl Into<Arc<str>>) -> Self {
        Self { tenant: Some(name.into()), ..self }
    }

    /// Its W3C trace context, in place of the enclosing call's. A malformed one is ignored.
    pub fn trace_context(self, traceparent: &str, tracestate: &str) -> Self {
        Self { trace: Trace::parse(traceparent, tracestate), ..self }
    }

    /// What to store for a compensation, whose turn recovery decides.
    #[cfg(feature = "recovery")]
    pub(crate) fn into_compensation(self, tables: &OutboxTables) -> Result<Content> {
        if self.delay.is_some() || self.order_key.is_some() {
            return Err(Error::internal(
                "a compensation cannot have `after`, `at` or `ordered_by`: a call's compensations go newest first, one at a time",
            ));
        }
        Ok(self.into_content(tables)?.0)
    }

    /// What to store, and its delay.
    pub(super) fn into_content(self, tables: &OutboxTables) -> Result<(Content, Delay)> {
        let (has_tenants, max_payload) = (tables.0.options.has_tenants, tables.max_payload_bytes());
        let (Self { mut content, key, tenant, trace, order_key, delay }, origin) = (self, Origin::current());
        if delay.is_some() && order_key.is_some() {
            return Err(Error::internal(
                "a call cannot have both `ordered_by` and `after` or `at`: it would hold up those behind it",
            ));
        }
        if has_tenants {
            let fix =
                "this runtime has tenants, and no enclosing call names one: give the call a `.tenant(..)`";
            content.tenant =
                tenant.or(origin.tenant.clone()).ok_or_else(|| Error::internal(fix))?.to_string();
            #[cfg(feature = "citus")]
            if let Some(citus) = &tables.0.sql.citus {
                if !citus.tenant_type.admits(&content.tenant) {
                    let kind = citus.tenant_type.name();
                    return Err(bad_value(format!(
                        "the tenant of an outgoing call must be a {kind} in its standard form"
                    )));
                } else if step_of().is_some() && origin.tenant.as_deref() != Some(&content.tenant) {
                    let why = "on Citus, a step of a recovering call cannot send as another tenant: recovery would not find that call";
                    return Err(Error::internal(why));
                }
            }
        } else if tenant.is_some_and(|name| !name.is_empty()) {
            return Err(Error::internal(NO_TENANTS));
        }
        let names = [
            ("tenant", has_tenants.then_some(&*content.tenant)),
            ("topic", content.destination.strip_prefix(TOPIC)),
            ("order key", order_key.as_deref()),
        ];
        if let Some((what, _)) = names.iter().find(|(_, name)| !name.is_none_or(is_name)) {
            return Err(bad_value(format!(
                "the {what} of an outgoing call must be 1 to 255 bytes with no NUL"
            )));
        }
        if delay.is_some_and(|delay| delay.length > MAX_DURATION) {
            return Err(bad_value("the delay of an outgoing call must be at most 10 years".to_owned()));
        }
        key.map_or(Ok(()), |place| place.provide(&mut content))?;
        let (size, most) = (content.payload.len(), max_payload.min(MAX_PAYLOAD));
        if size > most {
            return Err(bad_value(format!("an outgoing call of {size} bytes is over the limit of {most}")));
        }
        if let Some(Trace { parent, state }) = trace.or(origin.trace) {
            (content.traceparent, content.tracestate) = (parent, state);
        }
        let method = Some((&*content.destination, &*content.method));
        if let Some((_, ttl)) =
            tables.0.options.local_ttls.iter().find(|(name, _)| name.rsplit_once('.') == method)
        {
            content.ttl = content.ttl.min(*ttl);
        }
        content.step_of = step_of();
        content.sent_by = origin.record_id;
        (content.id, content.order_key) = (Uuid::now_v7().into_bytes(), order_key.unwrap_or_default());
        Ok((content, delay.unwrap_or_default()))
    }
}

impl KeyPlace {
    /// Gives the call a random key, unless its request has one.
    fn provide(self, content: &mut Content) -> Result<()> {
        let own = wire::find(&content.payload, self.field).ok().flatten().map_or(0, |item| item.value.len());
        match own {
            0 if self.may_set_field && !self.field.is_empty() => {
                // A decoder merges the parts of a message, and the last value of a field wins.
                let field = wire::nest(self.field, Uuid::new_v4().to_string().into());
                content.payload = [&content.payload[..], &field].concat().into();
            }
            0 => content.metadata_key = Uuid::new_v4().to_string(),
            1..=MAX_KEY_BYTES => {}
            _ => {
                return Err(bad_value(
                    "the idempotency key of an outgoing call is longer than 255 bytes".to_owned(),
                ));
            }
        }
        Ok(())
    }
}

/// The value may come from a caller, so like one that the database turns down it must not open a breaker.
fn bad_value(message: String) -> Error {
    Error::database(DbErrorKind::Data, message)
}

/// Leaves the payload out, so that printing a call puts no request in a log.
impl fmt::Debug for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Content { destination, method, .. } = &self.content;
        f.debug_struct("Outgoing")
            .field("destination", destination)
            .field("method", method)
            .finish_non_exhaustive()
    }
}
