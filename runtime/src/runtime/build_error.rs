//! Why a runtime, its outbox or its recovery could not start.

use std::fmt;

use crate::base::InvalidSetting;

use crate::store::{StoreError, StoreErrorKind};

/// Why a [`Runtime`](super::Runtime) could not be built, or its outbox or recovery started. `Debug` prints the message, for
/// `main` to return.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// use onceward::{BuildErrorKind, Runtime};
///
/// let error = Runtime::builder().single_tenant().callers_share_keys().max_in_flight(0).build().await.unwrap_err();
/// assert_eq!(error.kind(), BuildErrorKind::InvalidSetting);
/// # }
/// ```
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct BuildError(Cause);

/// What a [`BuildError`] calls for. A later release may move an error out of `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BuildErrorKind {
    /// A setting makes no sense, so the program must change.
    InvalidSetting,
    /// The pool gave no connection, or the database was lost or took too long. Trying again may work, unless the URL or the
    /// credentials are wrong.
    Unavailable,
    /// Tables are missing or out of date, and need a migration or an upgrade.
    TablesMissing,
    /// A later release has migrated the tables, and this one cannot use them.
    TablesTooNew,
    /// Row-level security would hide rows from the sweep, the relay or recovery. The message gives the policy.
    RowLevelSecurity,
    /// Anything else, such as a missing privilege or a setting of the database's or of Redis's that onceward cannot work with.
    Other,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Setting(InvalidSetting),
    #[error(transparent)]
    Database(StoreError),
}

impl BuildError {
    /// What kind of error it is.
    pub fn kind(&self) -> BuildErrorKind {
        let Cause::Database(error) = &self.0 else { return BuildErrorKind::InvalidSetting };
        match error.kind() {
            StoreErrorKind::Unavailable => BuildErrorKind::Unavailable,
            StoreErrorKind::TablesMissing => BuildErrorKind::TablesMissing,
            StoreErrorKind::TablesTooNew => BuildErrorKind::TablesTooNew,
            StoreErrorKind::RowLevelSecurity => BuildErrorKind::RowLevelSecurity,
            StoreErrorKind::HeldByRecovery | StoreErrorKind::TooLarge | StoreErrorKind::Other => {
                BuildErrorKind::Other
            }
        }
    }

    #[cfg(feature = "redis")]
    pub(super) fn of_store(error: StoreError) -> Self {
        Self(Cause::Database(error))
    }

    /// Waits for work that checks or migrates tables.
    #[cfg(feature = "_sql")]
    pub(super) async fn of_set_up<T>(work: impl Future<Output = Result<T, StoreError>>) -> Result<T, Self> {
        crate::exec::within(crate::db::schema::SET_UP_LIMIT, Box::pin(work))
            .await
            .map_err(|error| Self(Cause::Database(error)))
    }
}

impl From<InvalidSetting> for BuildError {
    fn from(error: InvalidSetting) -> Self {
        Self(Cause::Setting(error))
    }
}

impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
