//! Transactional mode around a closure, for work that does not arrive as an rpc.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fmt, time::Duration};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tracing::Instrument;

use super::{OnceError, Runtime};
use crate::base::{
    Effect, Failure, InvalidSetting, NO_TENANTS, Reason, Refusal, Result, SendFnOnce, lock,
    telemetry::CallReport,
};
use crate::dedup::{
    Answer, Attempt, Comparison, Fingerprint, Mode, Operation, Options, Reply, Storable, outcome, storable,
    transactional,
};
use crate::exec::{Deadline, Progress};
#[cfg(feature = "outbox")]
use crate::outbox::Origin;
use crate::sql::{Connection, Isolation, is_in_transaction};
use crate::store::{MAX_KEY_BYTES, is_name};

impl<C: Connection> Runtime<C> {
    /// Runs a closure in a transaction that commits once for `key`, and gives its result to every retry.
    ///
    /// `scope` keeps the keys of one kind of work apart from those of others, and from those of any rpc.
    ///
    /// ```
    /// # async fn credit<C>(_: &mut C, _: &[u8]) -> onceward::Result<i64> { Ok(7) }
    /// # async fn webhook<C: onceward::Connection>(runtime: onceward::Runtime<C>, event_id: &str, body: &[u8])
    /// # -> Result<(), onceward::OnceError> {
    /// let done = runtime.once("payments.webhook", event_id).payload(body).run(async |tx| credit(tx, body).await).await?;
    /// let balance: i64 = done.into_inner();
    /// # Ok(()) }
    /// ```
    pub fn once(&self, scope: &'static str, key: impl AsRef<[u8]>) -> Once<'_, C> {
        // One byte more than fits is enough to refuse it.
        let key = key.as_ref().iter().copied().take(MAX_KEY_BYTES + 1).collect();
        let (options, timeout) = (Options::new(Mode::Transactional), self.server.plans.default_timeout());
        Once { runtime: self, scope, key, tenant: None, payload: Payload::of(&[]), options, timeout }
    }
}

/// Work that is to happen once, from [`Runtime::once`].
#[must_use = "nothing happens until it is run"]
pub struct Once<'a, C> {
    runtime: &'a Runtime<C>,
    scope: &'static str,
    key: Vec<u8>,
    tenant: Option<Arc<str>>,
    payload: Payload,
    options: Options,
    timeout: Duration,
}

impl<C: Connection> Once<'_, C> {
    /// Whose key it is. A runtime with tenants requires this, and a single-tenant one refuses any name but the empty one.
    pub fn tenant(self, name: impl Into<Arc<str>>) -> Self {
        Self { tenant: Some(name.into()), ..self }
    }

    /// What a retry must repeat, byte for byte. The same key with another payload is refused with `KEY_REUSED`.
    /// The default is no bytes.
    pub fn payload(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { payload: Payload::of(bytes.as_ref()), ..self }
    }

    /// How long the result replays. The default is 24 hours. Make it longer than the sender goes on retrying.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { options: Options { ttl, ..self.options }, ..self }
    }

    /// How long it may take, with any wait for a duplicate. The default is the runtime's, or else 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The transaction's isolation level. The default is the database's.
    pub fn isolation(self, level: Isolation) -> Self {
        Self { options: Options { isolation: Some(level), ..self.options }, ..self }
    }

    /// Runs `work` in a transaction and commits its result with its writes, or gives the result that an earlier
    /// run committed. Dropping the future rolls back, unless COMMIT has been sent.
    ///
    /// # Errors
    ///
    /// An error from `work`, which rolls back and is not stored, or a refusal as an rpc would get. It is also
    /// refused inside a handler's transaction, a step or another `once`, where it could deadlock.
    pub async fn run<T, F>(self, work: F) -> Result<Done<T>, OnceError>
    where
        T: Storable,
        F: for<'a> AsyncFnOnce(&'a mut C) -> Result<T> + for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    {
        let (runtime, name, started) = (self.runtime, operation_name(self.scope), Instant::now());
        let mut report = CallReport::new(name, started);
        let done = async {
            let attempt = self.into_attempt(name, started)?;
            let encode = |value: T| Ok(Reply { body: storable::encode(&value)?.0, ..Reply::default() });
            let running = transactional::run_in_place(
                &runtime.server.dedup,
                runtime.sql_store(),
                &attempt,
                work,
                encode,
            );
            #[cfg(feature = "outbox")]
            let running = Origin { tenant: Some(attempt.tenant.clone()), ..Origin::current() }.scope(running);
            Done::decode(running.await?)
        };
        // Boxed, so that the future that a user holds stays small.
        let done = Box::pin(done).instrument(report.span.clone()).await;
        report.end(
            if done.as_ref().is_ok_and(Done::is_replay) { "replayed" } else { "executed" },
            done.as_ref().err(),
        );
        done.map_err(OnceError::new)
    }

    fn into_attempt(self, name: &'static str, started: Instant) -> Result<Attempt, Refusal> {
        self.check().map_err(|mistake| {
            tracing::error!("`once` is misused: {mistake}");
            Refusal::new(Reason::HandlerFailed, mistake.0).with_effect(Effect::None)
        })?;
        let Self { runtime: Runtime { server, .. }, key, tenant, payload, options, timeout, .. } = self;
        if key.is_empty() {
            return Err(Refusal::new(Reason::KeyRequired, "the idempotency key is missing or empty"));
        } else if key.len() > MAX_KEY_BYTES {
            return Err(Refusal::new(Reason::KeyInvalid, "the idempotency key is longer than 255 bytes"));
        }
        let no_tenant = || {
            let message =
                "this runtime has tenants: give `once` a `.tenant(..)` of 1 to 255 bytes with no NUL";
            Refusal::new(Reason::TenantRequired, message)
        };
        let tenant =
            server.hooks.tenant.as_ref().map(|_| tenant.filter(|name| is_name(name)).ok_or_else(no_tenant));
        let tenant = tenant.transpose()?;
        Ok(Attempt {
            operation: Arc::new(Operation { name, options, gate: None }),
            permit: Arc::new(server.dedup.in_flight.admit(tenant.clone(), payload.size)?),
            tenant: tenant.unwrap_or_default(),
            key: Some(key),
            fingerprint: Some(Box::new(payload)),
            validate_only: false,
            deadline: Deadline::new(started, Some(timeout), None),
            progress: Progress::default(),
        })
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        let rule =
            "not run inside a transaction of onceward's, where it could deadlock: use that transaction";
        InvalidSetting::unless(!is_in_transaction(), "once", rule)?;
        if self.tenant.as_ref().is_some_and(|name| !name.is_empty())
            && self.runtime.server.hooks.tenant.is_none()
        {
            return Err(InvalidSetting(NO_TENANTS.to_owned()));
        }
        InvalidSetting::unless(is_name(self.scope), "scope", "be 1 to 255 bytes with no NUL")?;
        InvalidSetting::check_duration("ttl", self.options.ttl)?;
        InvalidSetting::check_duration("timeout", self.timeout)
    }
}

impl<C> fmt::Debug for Once<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("scope", &self.scope).finish_non_exhaustive()
    }
}

/// What records, logs and metrics call a scope.
fn operation_name(scope: &'static str) -> &'static str {
    // Scopes are static, so there are only so many to leak.
    static NAMES: Mutex<BTreeMap<&str, &str>> = Mutex::new(BTreeMap::new());
    lock(&NAMES).entry(scope).or_insert_with(|| format!("{}{scope}", crate::dedup::ONCE).leak())
}

struct Payload {
    size: usize,
    hash: [u8; 32],
}

impl Payload {
    const VERSION: u8 = 1;

    fn of(bytes: &[u8]) -> Self {
        Self { size: bytes.len(), hash: Sha256::digest(bytes).into() }
    }
}

/// Format 1 of a fingerprint, in which the eight bytes that stand for a request's rules are zero.
impl Fingerprint for Payload {
    fn to_stored(&self) -> Bytes {
        [&[Self::VERSION][..], &self.hash, &[0; 8]].concat().into()
    }

    fn compare(&self, stored: &[u8]) -> Comparison {
        match <[u8; 41]>::try_from(stored) {
            Ok([Self::VERSION, rest @ ..]) if rest.starts_with(&self.hash) => Comparison::Same,
            Ok([Self::VERSION, ..]) => Comparison::Different,
            _ => Comparison::Unreadable,
        }
    }
}

/// The result of work that has committed, now or on an earlier run with its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done<T> {
    value: T,
    is_replay: bool,
}

impl<T: Storable> Done<T> {
    /// The first run reads its result back too, so that it gets just what retries will.
    fn decode(answer: Answer) -> Result<Self, Failure> {
        let (reply, is_replay) = match answer {
            Answer::Executed(reply) => (reply, false),
            Answer::Replayed(reply) => (reply, true),
            Answer::ReplayedError(status) => return Err(Failure::Status(status)),
        };
        let value = storable::decode(&reply.body).map_err(|error| {
            tracing::error!("a stored result cannot be read: {error}");
            outcome::lost()
        })?;
        Ok(Self { value, is_replay })
    }
}

impl<T> Done<T> {
    /// Whether an earlier run committed it, so that the closure did not run this time.
    pub fn is_replay(&self) -> bool {
        self.is_replay
    }

    /// The closure's result.
    pub fn get_ref(&self) -> &T {
        &self.value
    }

    /// The closure's result.
    pub fn into_inner(self) -> T {
        self.value
    }
}
