//! Opening a SQLite file, without creating one by mistake.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use onceward::RuntimeBuilder;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Options;
use crate::redact;

type Connection = SyncConnectionWrapper<diesel::SqliteConnection>;

pub async fn builder(
    base: RuntimeBuilder,
    options: &Options,
    may_create: bool,
) -> Result<RuntimeBuilder<Connection>> {
    ensure!(options.root_certificate.is_none(), "--root-certificate is not for SQLite");
    let Location { path, read_only, vfs } = Location::parse(options.url()?)?;
    let name = redact::argument(&path);
    ensure!(!(may_create && read_only), "the URL's mode=ro allows no change: remove it");
    ensure!(
        may_create || Path::new(&path).try_exists().with_context(|| format!("cannot reach {name}"))?,
        "there is no SQLite file at {name}: check the path, or create it with `onceward migrate`"
    );
    let mode = match (read_only, may_create) {
        (true, _) => "ro",
        (false, false) => "rw",
        (false, true) => "rwc",
    };
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let with_vfs = vfs.as_deref().map(|vfs| format!("&vfs={}", encode(vfs))).unwrap_or_default();
    let uri = format!("file:{}?mode={mode}{with_vfs}", encode(&path));
    let pool = Pool::builder(AsyncDieselConnectionManager::<Connection>::new(uri))
        .max_size(super::POOL_SIZE)
        .build()?;
    // SQLite's own message would quote the URI, and says only that the file cannot be opened.
    let also = if vfs.is_some() { ", and that the URL's vfs is one of SQLite's own" } else { "" };
    ensure!(pool.get().await.is_ok(), "cannot open {name}: check its folder and permissions{also}");
    Ok(base.database(pool))
}

/// What a path, or a `sqlite:` or `file:` URL, says of a database.
#[derive(Default)]
struct Location {
    path: String,
    read_only: bool,
    /// How the file is locked. If we locked it in another way than the service does, we could corrupt it.
    vfs: Option<String>,
}

impl Location {
    fn parse(text: &str) -> Result<Self> {
        const IN_MEMORY: &str =
            "a SQLite database must be a file: give its path, and no parameter for memory";

        let mut location = Self { path: text.to_owned(), ..Self::default() };
        if let Some(url) = after_scheme(text) {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let url = url.split_once('#').map_or(url, |(url, _fragment)| url);
            let (path, query) = url.split_once('?').unwrap_or((url, ""));
            location.path = decode(path);
            for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
                match (&*decode(name), &*decode(value)) {
                    ("mode", "memory") | ("vfs", "memdb") => bail!(IN_MEMORY),
                    ("mode", "ro") => location.read_only = true,
                    ("mode", mode) => {
                        ensure!(matches!(mode, "rw" | "rwc"), "the URL's mode must be ro, rw or rwc");
                    }
                    ("vfs", vfs) => location.vfs = Some(vfs.to_owned()),
                    // The others tune a cache or turn locks off, and the program is safer without them.
                    _ => {}
                }
            }
        }
        ensure!(!matches!(&*location.path, "" | ":memory:"), IN_MEMORY);
        Ok(location)
    }
}

/// A URL from its path on. `localhost` is the only host that SQLite allows.
fn after_scheme(text: &str) -> Option<&str> {
    let on_localhost = text.strip_prefix("file://localhost").filter(|path| path.starts_with('/'));
    on_localhost
        .or_else(|| ["sqlite://", "sqlite:", "file://", "file:"].iter().find_map(|it| text.strip_prefix(it)))
}
