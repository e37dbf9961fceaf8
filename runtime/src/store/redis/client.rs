//! One multiplexed connection to Redis, made on first use and made again when it breaks.
//!
//! No caller waits longer than its timeout. While Redis is down most do not wait at all, and we try
//! to connect at most ten times a second. A script that got no answer may still have run.
//!
//! We connect to a cluster again after a failure too, to learn of a failover. Its old connection stays in
//! use meanwhile, since most of its shards may be well.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::{FromRedisValue, RedisError, RedisResult, ScriptInvocation};
use tokio::time::{Instant, timeout_at};

use super::target::{RedisConnection, Target};
use crate::base::{InvalidSetting, lock, telemetry};

/// What keys start with, unless the user says otherwise.
pub(crate) const PREFIX: &str = "onceward:";

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct RedisClient {
    /// The store and the limiter are `UnwindSafe` in the public API, and the Sentinel and Cluster clients
    /// are not. Those only make connections, so a panic leaves nothing half done in them.
    target: Arc<AssertUnwindSafe<Target>>,
    /// What the connection is for, in logs and metrics.
    purpose: &'static str,
    attempt: Mutex<Option<Arc<ConnectAttempt>>>,
    failing: AtomicBool,
}

/// One attempt to connect, and the connection that came of it.
struct ConnectAttempt {
    began: Instant,
    connection: Shared<BoxFuture<'static, RedisResult<RedisConnection>>>,
    /// A cluster's last connection, to use unless this attempt has given a new one.
    previous: Option<RedisConnection>,
    broken: AtomicBool,
    /// When the first script since the last answer was sent. Callers that all leave before their
    /// timeout would otherwise never find out that the server has vanished.
    silent_since: Mutex<Option<Instant>>,
}

/// Parses a URL without repeating it in the error, since it may hold a password.
pub(crate) fn open(url: &str) -> Result<redis::Client, InvalidSetting> {
    redis::Client::open(url)
        .map_err(|error| InvalidSetting(format!("the Redis URL must be like `redis://host:6379/0`: {error}")))
}

impl RedisClient {
    pub fn new(target: Target, purpose: &'static str) -> Self {
        Self {
            target: Arc::new(AssertUnwindSafe(target)),
            purpose,
            attempt: Mutex::default(),
            failing: false.into(),
        }
    }

    /// Runs a script, which must bear being run twice: a connection that Redis closed while it lay
    /// idle shows only when it is used, so a script that finds it closed is sent once more.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
        timeout: Duration,
    ) -> RedisResult<T> {
        let deadline = Instant::now() + timeout;
        let reply = match self.send(script, timeout, deadline).await {
            Err(error) if error.is_connection_dropped() => self.send(script, timeout, deadline).await,
            reply => reply,
        };
        self.report(reply.as_ref().err());
        Ok(redis::from_redis_value(reply?)?)
    }

    /// A connection that no call shares.
    pub(super) async fn connect_apart(&self) -> RedisResult<RedisConnection> {
        within(Instant::now() + 2 * CONNECT_TIMEOUT, self.target.connect(CONNECT_TIMEOUT)).await
    }

    async fn send(
        &self,
        script: &ScriptInvocation<'_>,
        timeout: Duration,
        deadline: Instant,
    ) -> RedisResult<redis::Value> {
        let attempt = self.current_attempt(timeout);
        let mut connection = match attempt.cluster_connection() {
            Some(connection) => connection,
            // Once an attempt to connect has taken longer than any call would wait, the calls stop waiting for it.
            None => within(deadline.min(attempt.began + timeout), attempt.connection.clone()).await?,
        };
        if attempt.broken.load(Relaxed) && !connection.has_shards() {
            return Err(io::Error::from(io::ErrorKind::NotConnected).into());
        }
        lock(&attempt.silent_since).get_or_insert_with(Instant::now);
        let reply = within(deadline, connection.invoke(script)).await;
        lock(&attempt.silent_since).take();
        if reply.as_ref().is_err_and(needs_new_connection) {
            attempt.broken.store(true, Relaxed);
        }
        reply
    }

    fn current_attempt(&self, timeout: Duration) -> Arc<ConnectAttempt> {
        let mut current = lock(&self.attempt);
        let failed = current
            .take_if(|attempt| attempt.began.elapsed() >= RECONNECT_AFTER && attempt.has_failed(timeout));
        let begin = || {
            ConnectAttempt::begin(
                self.target.clone(),
                timeout,
                failed.and_then(|attempt| attempt.cluster_connection()),
            )
        };
        current.get_or_insert_with(|| Arc::new(begin())).clone()
    }

    /// Counts every failure, and logs only the first and the recovery.
    fn report(&self, error: Option<&RedisError>) {
        if error.is_some() {
            telemetry::redis_failed(self.purpose);
        }
        if self.failing.load(Relaxed) == error.is_some()
            || self.failing.swap(error.is_some(), Relaxed) == error.is_some()
        {
            return;
        }
        if let Some(error) = error {
            tracing::warn!(purpose = self.purpose, error = error.to_string(), "Redis is failing");
        } else {
            tracing::info!(purpose = self.purpose, "Redis is working again");
        }
    }
}

impl ConnectAttempt {
    /// Connects in a task of its own, since a handshake may need longer than one call can wait.
    fn begin(
        target: Arc<AssertUnwindSafe<Target>>,
        timeout: Duration,
        previous: Option<RedisConnection>,
    ) -> Self {
        let (began, limit) = (Instant::now(), CONNECT_TIMEOUT.max(timeout));
        // Twice, because finding the server through Sentinel or a cluster takes a connection too.
        let task = tokio::spawn(async move { within(began + 2 * limit, target.connect(limit)).await });
        let connection = task.map(|joined| joined.map_err(io::Error::other)?).boxed().shared();
        Self { began, connection, previous, broken: false.into(), silent_since: Mutex::default() }
    }

    /// `None` while the attempt goes on.
    fn result(&self) -> Option<RedisResult<RedisConnection>> {
        self.connection.clone().now_or_never()
    }

    /// The newest connection that there is, if it is to a cluster.
    fn cluster_connection(&self) -> Option<RedisConnection> {
        self.result()
            .and_then(Result::ok)
            .or_else(|| self.previous.clone())
            .filter(RedisConnection::has_shards)
    }

    fn has_failed(&self, timeout: Duration) -> bool {
        match self.result() {
            None => false,
            Some(Err(_)) => true,
            Some(Ok(_)) => {
                self.broken.load(Relaxed)
                    || lock(&self.silent_since).is_some_and(|since| since.elapsed() >= timeout)
            }
        }
    }
}

/// Silence may be a peer that has vanished, and a replica a primary that has been replaced.
fn needs_new_connection(error: &RedisError) -> bool {
    // Before 7.0, Redis gives the error of a script's command within the text of an `ERR`.
    let says = |code| error.code() == Some(code) || error.detail().is_some_and(|text| text.contains(code));
    error.is_io_error() || error.is_unrecoverable_error() || says("READONLY") || says("MASTERDOWN")
}

pub(super) async fn within<T>(
    deadline: Instant,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    timeout_at(deadline, work).await.map_err(io::Error::from)?
}
