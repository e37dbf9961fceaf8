//! Opening a SQLite file, without creating one by mistake.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use onceward::{Runtime, RuntimeBuilder};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Options;
use crate::redact;

type Connection = SyncConnectionWrapper<diesel::SqliteConnection>;

pub async fn builder(options: &Options, may_create: bool) -> Result<RuntimeBuilder<Connection>> {
    ensure!(options.root_certificate.is_none(), "--root-certificate is not for SQLite");
    let path = path_of(options.url()?);
    let name = redact::argument(&path);
    ensure!(!matches!(&*path, "" | ":memory:"), "a SQLite database must be a file: give its path");
    ensure!(
        may_create || Path::new(&path).try_exists().with_context(|| format!("cannot reach {name}"))?,
        "there is no SQLite file at {name}: check the path, or create it with `onceward migrate`"
    );
    let mode = if may_create { "rwc" } else { "rw" };
    let uri = format!("file:{}?mode={mode}", utf8_percent_encode(&path, NON_ALPHANUMERIC));
    let pool = Pool::builder(AsyncDieselConnectionManager::<Connection>::new(uri)).max_size(2).build()?;
    // SQLite's own message would quote the URI, and says only that the file cannot be opened.
    drop(
        pool.get()
            .await
            .ok()
            .with_context(|| format!("cannot open {name}: check its folder and permissions"))?,
    );
    Ok(Runtime::builder().database(pool))
}

/// The path in a `sqlite:` or `file:` URL, whose parameters are left out. Anything else is a path as it is.
fn path_of(url: &str) -> String {
    match ["sqlite://", "sqlite:", "file://", "file:"].iter().find_map(|scheme| url.strip_prefix(scheme)) {
        Some(rest) => {
            let path = rest.split_once('?').map_or(rest, |(path, _)| path);
            percent_decode_str(path).decode_utf8_lossy().into_owned()
        }
        None => url.to_owned(),
    }
}
