//! The library's errors, with their fixes put in this program's terms.
//!
//! The library tells a programmer which method to call, and an operator needs the command or the flag. Its setup
//! errors are opaque, so they are recognised by their text, which this crate's tests pin.

use std::fmt::Display;

use anyhow::{Error, anyhow};
use onceward::admin::AdminError;

/// For an error of the runtime's builder, or of the database.
pub fn setup(error: impl Display) -> Error {
    let message = error.to_string();
    if let Some((tables, _)) = message.split_once(" are missing or out of date") {
        anyhow!(
            "{tables} are missing or out of date: check the database's URL and --schema, or run `onceward migrate`"
        )
    } else if let Some((versions, _)) = message.split_once(": upgrade onceward") {
        anyhow!("{versions}: install the release of this program that matches the service")
    } else if message.contains("row-level security") {
        anyhow!("{message}. Pass the service's tenant setting as --tenant-setting")
    } else if message.contains("this database has no outbox") {
        anyhow!("{message}. If the service is to have one, run `onceward migrate`")
    } else {
        anyhow!(message.replace("`tenant_setting`", "--tenant-setting").replace("`schema`", "--schema"))
    }
}

/// For an error of an operation on calls.
pub fn admin(error: AdminError) -> Error {
    match error {
        AdminError::NotFound => anyhow!(
            "no such call: it may have expired. A key also needs its method's full name, and --tenant if the \
             service has tenants. `onceward calls list` shows what there is"
        ),
        AdminError::PastTtl => anyhow!("{error}. Ask the other side first, and then pass --past-ttl"),
        AdminError::NeedsForce(reason) => anyhow!("{reason}. To go ahead all the same, pass --force"),
        error => setup(error),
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
