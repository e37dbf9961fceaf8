//! Transactional mode around a closure, for work that does not arrive as an rpc.

pub(crate) mod error;
#[cfg(feature = "axum")]
mod to_end;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fmt, marker::PhantomData, time::Duration};

use tokio::time::Instant;
use tracing::Instrument;

pub use self::error::OnceError;
use crate::base::telemetry::CallReport;
use crate::base::{Effect, Failure, InvalidSetting, Reason, Refusal, Result, SendFnOnce, lock, outcome_lost};
use crate::db::{Connection, Isolation, with_database};
use crate::dedup::{Answer, Attempt, Mode, Operation, Options};
use crate::exec::Deadline;
use crate::format::{Fingerprint, MAX_KEY_BYTES, ONCE, Storable, is_name, storable};
use crate::pipeline::Pipeline;

/// Senders of webhooks and messages retry for days, and an operator may send one again weeks later.
const TTL: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Work that is to happen once, from [`Runtime::once`](crate::Runtime::once).
#[must_use = "nothing happens until it is run"]
pub struct Once<'a, C> {
    pipeline: &'a Arc<Pipeline>,
    scope: &'static str,
    key: Vec<u8>,
    tenant: Option<Arc<str>>,
    caller: Option<Arc<str>>,
    /// The payload's fingerprint, and its size.
    payload: (Fingerprint, usize),
    options: Options,
    timeout: Duration,
    /// How far it has come, for `run_to_end` to see.
    #[cfg(feature = "axum")]
    progress: crate::exec::Progress,
    connection: PhantomData<fn() -> C>,
}

impl<'a, C: Connection> Once<'a, C> {
    pub(crate) fn new(pipeline: &'a Arc<Pipeline>, scope: &'static str, key: &[u8]) -> Self {
        Self {
            pipeline,
            scope,
            // One byte more than fits is enough to refuse it.
            key: key.iter().copied().take(MAX_KEY_BYTES + 1).collect(),
            tenant: None,
            caller: None,
            payload: (Fingerprint::of(&[]), 0),
            options: Options { ttl: TTL, ..Options::new(Mode::Transactional) },
            timeout: pipeline.plans.default_timeout(),
            #[cfg(feature = "axum")]
            progress: crate::exec::Progress::default(),
            connection: PhantomData,
        }
    }

    /// Whose key it is. A runtime with tenants requires this, and a single-tenant one refuses any name but the empty one.
    pub fn tenant(self, name: impl Into<Arc<str>>) -> Self {
        Self { tenant: Some(name.into()), ..self }
    }

    /// Who asks for the work, if the key comes from one of several users. The same key from another caller is then refused with
    /// `KEY_REUSED`, and an empty name with `CALLER_REQUIRED`. The runtime's caller hook does not apply to `once`.
    pub fn caller(self, name: impl Into<Arc<str>>) -> Self {
        Self { caller: Some(name.into()), ..self }
    }

    /// What a retry must repeat, byte for byte. The same key with another payload is refused with `KEY_REUSED`.
    /// The default is no bytes.
    pub fn payload(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { payload: (Fingerprint::of(bytes.as_ref()), bytes.as_ref().len()), ..self }
    }

    /// How long the result replays. The default is 30 days. Make it longer than the sender goes on retrying.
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
    /// run committed. Dropping the future rolls back, unless COMMIT has been sent. An HTTP server drops it when its client hangs up, so
    /// there use `run_to_end`, from the feature `axum`.
    ///
    /// # Errors
    ///
    /// An error from `work`, which rolls back and is not stored, or a refusal as an rpc would get. It is also
    /// refused inside a handler's transaction, a step or another `once`, where it could deadlock.
    #[expect(clippy::missing_panics_doc, reason = "the bound on `C` rules it out")]
    pub async fn run<T, F>(self, work: F) -> Result<Done<T>, OnceError>
    where
        T: Storable,
        F: for<'t> AsyncFnOnce(&'t mut C) -> Result<T> + for<'t> SendFnOnce<&'t mut C, Result<T>> + Send,
    {
        let (name, started) = (operation_name(self.scope), Instant::now());
        let mut report = CallReport::new(name, started);
        let done = async {
            let records = self.pipeline.stores.database.as_ref();
            let records = records.expect("a runtime whose type names a connection has a database");
            #[cfg(feature = "axum")]
            let progress = self.progress.clone();
            let attempt = self.into_attempt(name, started)?;
            #[cfg(feature = "axum")]
            let attempt = Attempt { progress, ..attempt };
            Done::decode(with_database!({
                let encode = |value: T| {
                    Ok(crate::format::Reply { body: storable::encode(&value)?.0, ..Default::default() })
                };
                let running = crate::dedup::transactional::run_in_place(records, &attempt, work, encode);
                #[cfg(feature = "outbox")]
                let running = crate::outbox::Origin::of_tenant(attempt.tenant.clone()).scope(running);
                running.await?
            }))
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
        let Self { pipeline, key, tenant, caller, mut payload, options, timeout, .. } = self;
        payload.0.caller = caller;
        let operation = Operation { name, options, retention: options.ttl, gate: None };
        pipeline.enter_once(operation, tenant, key, payload, Deadline::new(started, Some(timeout), None))
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        let rule =
            "not run inside a transaction of onceward's, where it could deadlock: use that transaction";
        InvalidSetting::unless(!with_database!(crate::db::lent::is_in_transaction()), "once", rule)?;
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
    lock(&NAMES).entry(scope).or_insert_with(|| format!("{ONCE}{scope}").leak())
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
            outcome_lost()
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
