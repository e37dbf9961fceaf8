//! Connecting to PostgreSQL, directly or through a pooler, with the parameters that psql takes.
//!
//! The program cannot link libpq, which needs OpenSSL, and tokio-postgres knows few of libpq's parameters and none
//! of its files. So [`parameters`] gathers them by libpq's rules, [`hosts`], [`login`] and [`tls`] each obey or
//! refuse their share, and [`connector`] tries the servers in turn.

mod connector;
mod hosts;
mod login;
mod parameters;
mod passfile;
mod tls;

use std::{env, path::PathBuf, sync::Arc};

use anyhow::Result;
use diesel_async::AsyncPgConnection;
use onceward::RuntimeBuilder;

use self::connector::Connector;
use super::{Options, server};

pub async fn builder(base: RuntimeBuilder, options: &Options) -> Result<RuntimeBuilder<AsyncPgConnection>> {
    let connector = Arc::new(Connector::new(options)?);
    let pool = server::pool(options, move || Arc::clone(&connector).connect()).await?;

    let builder = options.schema.iter().fold(base.database(pool), RuntimeBuilder::schema);
    Ok(options.tenant_setting.iter().fold(builder, RuntimeBuilder::tenant_setting))
}

/// The file at `path` in the user's home folder, if there is one.
fn in_home(path: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(path)).filter(|path| path.exists())
}
