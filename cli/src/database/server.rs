//! What connecting to any database server takes: a time limit, errors that say what to do, and a small pool.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use deadpool::managed::Manager;
use diesel::ConnectionError;
use diesel_async::AsyncConnection;
use diesel_async::pooled_connection::deadpool::{Pool, PoolError};
use diesel_async::pooled_connection::{self, AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod};

use super::{Options, password};

/// The fix for a failure that has no more particular one.
pub const CHECK_THE_URL: &str = "Check the database's URL, and that the server is up";

/// Why no connection was made.
pub struct Failure {
    /// In the words of the driver and the server, which may quote a password.
    pub reason: String,
    pub fix: &'static str,
}

/// How long to wait for one server.
#[derive(Clone, Copy)]
pub struct TimeLimit(Duration);

impl TimeLimit {
    const DEFAULT: Duration = Duration::from_secs(5);

    /// `seconds` is the URL's `connect_timeout`. There is always a limit, even if that is zero or less.
    pub fn new(options: &Options, seconds: Option<i64>) -> Self {
        let seconds = seconds.and_then(|seconds| u64::try_from(seconds).ok()).filter(|seconds| *seconds > 0);
        Self(options.connect_timeout.or(seconds.map(Duration::from_secs)).unwrap_or(Self::DEFAULT))
    }

    pub async fn run<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Self(limit) = self;
        let silence = |_| Err(anyhow!("no answer in {limit:?}, which --connect-timeout can raise"));
        tokio::time::timeout(limit, work).await.unwrap_or_else(silence)
    }
}

/// A pool that `connect` fills. The first connection is made here, so that its error is the driver's own.
pub async fn pool<C, F>(options: &Options, connect: impl Fn() -> F + Send + Sync + 'static) -> Result<Pool<C>>
where
    C: AsyncConnection + 'static,
    F: Future<Output = Result<C, Failure>> + Send + 'static,
    AsyncDieselConnectionManager<C>: Manager<Type = C, Error = pooled_connection::PoolError>,
{
    let mut config = ManagerConfig::default();
    // A ping outside a transaction can fail behind a pooler, and these connections are only seconds old.
    config.recycling_method = RecyclingMethod::Fast;
    config.custom_setup = Box::new(move |url| {
        let connecting = connect();
        Box::pin(async move {
            connecting.await.map_err(|Failure { reason, fix }| {
                ConnectionError::BadConnection(format!("{}. {fix}", password::strip(&reason, url)))
            })
        })
    });
    let manager = AsyncDieselConnectionManager::new_with_config(options.url()?, config);
    let pool = Pool::builder(manager).max_size(super::POOL_SIZE).build()?;
    let reason = match pool.get().await {
        Ok(_) => return Ok(pool),
        Err(PoolError::Backend(pooled_connection::PoolError::ConnectionError(error))) => error.to_string(),
        Err(error) => error.to_string(),
    };
    Err(anyhow!("cannot connect to the database: {reason}"))
}

/// An error with its causes. Some drivers' messages already quote theirs.
pub fn describe(error: &Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
