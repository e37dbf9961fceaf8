//! The library's errors, with their fixes put in this program's terms.
//!
//! The library tells a programmer which method to call, and an operator needs the command or the flag.

use std::fmt::Display;

use anyhow::{Error, anyhow};
use onceward::admin::AdminError;
use onceward::{BuildError, BuildErrorKind, store::StoreErrorKind};

const MIGRATE: &str = "check the database's URL and --schema, or run `onceward migrate`";
const UPGRADE: &str = "install the release of this program that matches the service";
const NAME_SETTING: &str = "Pass the service's tenant setting as --tenant-setting";

/// The library's message is a problem, a colon and a fix. This puts `fix` in the place of that one.
fn with_fix(error: impl Display, fix: &str) -> Error {
    anyhow!("{}: {fix}", error.to_string().split(':').next().unwrap_or_default())
}

/// For an error of the runtime's builder.
pub fn setup(error: BuildError) -> Error {
    match error.kind() {
        BuildErrorKind::TablesMissing => with_fix(error, MIGRATE),
        BuildErrorKind::TablesTooNew => with_fix(error, UPGRADE),
        BuildErrorKind::RowLevelSecurity => anyhow!("{error}. {NAME_SETTING}"),
        BuildErrorKind::InvalidSetting => {
            anyhow!(
                error
                    .to_string()
                    .replace("`tenant_setting`", "--tenant-setting")
                    .replace("`schema`", "--schema")
            )
        }
        _ => anyhow!("{error}"),
    }
}

/// For an error of an operation on calls.
pub fn admin(error: AdminError) -> Error {
    match error {
        AdminError::NotFound => anyhow!(
            "no such call: it may never have committed, still be in its transaction, or have expired. A key also needs \
             its method's full name, and --tenant if the service has tenants. `onceward calls list` shows what there is"
        ),
        AdminError::PastTtl => anyhow!("{error}. Ask the other side first, and then pass --past-ttl"),
        AdminError::MovedOn => {
            anyhow!("nothing was changed: the call moved on while you were asked. Look at it again")
        }
        AdminError::NeedsKeyring(_) => anyhow!("{error}, so {}", crate::keyring::HOW),
        AdminError::SeveralTenants(..) => anyhow!("{error}. Pass --tenant, or --all-tenants"),
        AdminError::NeedsForce(reason) => anyhow!("{reason}. To go ahead all the same, pass --force"),
        AdminError::Database(error) => match error.kind() {
            StoreErrorKind::TablesMissing => with_fix(error, MIGRATE),
            StoreErrorKind::TablesTooNew => with_fix(error, UPGRADE),
            StoreErrorKind::RowLevelSecurity => anyhow!("{error}. {NAME_SETTING}"),
            _ => anyhow!("{error}"),
        },
        error => anyhow!("{error}"),
    }
}

/// For an error of an operation on the outbox.
pub fn outbox(error: AdminError) -> Error {
    match error {
        AdminError::NotFound => anyhow!(
            "no such call in the outbox: it may have been delivered or discarded. `onceward outbox list` shows \
             what there is"
        ),
        error => admin(error),
    }
}
