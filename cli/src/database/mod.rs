//! From the command line's options to an [`Admin`] on the database that they name.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod password;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod server;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod tls;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use onceward::{Connection, Runtime, RuntimeBuilder, admin::Admin};

use crate::{advice, redact};

/// A command needs one connection. The console may count the backlog and run a bulk action while it serves a page.
const POOL_SIZE: usize = 4;

/// It has no `Debug`, since the URL may hold a password.
#[derive(clap::Args)]
pub struct Options {
    /// A `postgres://`, `mysql://` or `mariadb://` URL, or the path of a SQLite file
    #[arg(long, global = true, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Require TLS, and trust the certificates in this PEM file in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    root_certificate: Option<PathBuf>,
    /// How long to wait for a connection to each server [default: the URL's `connect_timeout`, or 5s]
    #[arg(long, global = true, value_name = "TIME", value_parser = onceward_console::views::text::duration)]
    connect_timeout: Option<Duration>,
    /// The PostgreSQL schema of onceward's tables, if it is not on the search path
    #[arg(long, global = true, value_name = "NAME")]
    schema: Option<String>,
    /// The PostgreSQL setting that row-level security reads the tenant from, such as `app.tenant`
    #[arg(long, global = true, value_name = "NAME")]
    tenant_setting: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    Sqlite,
    Postgres,
    Mysql,
    Mariadb,
}

/// The tables to create.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Tables {
    /// Records and steps, which every service with a database needs
    Records,
    /// Also the outbox's
    Outbox,
    /// Also recovery's
    All,
}

impl Options {
    /// Connects, and creates nothing.
    pub async fn open(&self, base: RuntimeBuilder) -> Result<Admin> {
        // Only `outbox show` prints a payload, and it asks for its one call whole.
        Ok(Box::pin(self.connect(base, None, None)).await?.without_outbox_payloads())
    }

    /// Connects, and creates or upgrades `tables`. On Citus, it distributes them with the user's table.
    pub async fn migrate(&self, tables: Tables, distribute_with: Option<&str>) -> Result<()> {
        Box::pin(self.connect(Runtime::builder(), Some(tables), distribute_with)).await.map(drop)
    }

    #[cfg(feature = "redis")]
    pub fn is_named(&self) -> bool {
        self.url().is_ok()
    }

    pub fn engine(&self) -> Result<Engine> {
        let url = self.url()?;
        Ok(match url.split_once("://").map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => Engine::Postgres,
            Some("mysql") => Engine::Mysql,
            Some("mariadb") => Engine::Mariadb,
            _ if url.starts_with("sqlite:") || url.starts_with("file:") => Engine::Sqlite,
            _ if Path::new(url).is_file() => Engine::Sqlite,
            _ if starts_with_keyword(url) => Engine::Postgres,
            // Otherwise `migrate` would create a file that is named after a mistyped URL.
            _ if !redact::may_hold_password(url) => Engine::Sqlite,
            _ => bail!(
                "the database's URL is not understood: it must begin with postgres://, mysql:// or mariadb://, \
                 or be the path of a SQLite file"
            ),
        })
    }

    /// The schema, or an error if `engine` has none.
    pub fn schema(&self, engine: Engine) -> Result<Option<&str>> {
        ensure!(engine == Engine::Postgres || self.schema.is_none(), "--schema is only for PostgreSQL");
        Ok(self.schema.as_deref())
    }

    fn url(&self) -> Result<&str> {
        let url = self.database_url.as_deref().filter(|url| !url.is_empty());
        url.context("no database is named: pass --database-url, or set DATABASE_URL")
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    async fn connect(
        &self,
        base: RuntimeBuilder,
        migrate: Option<Tables>,
        distribute_with: Option<&str>,
    ) -> Result<Admin> {
        let engine = self.engine()?;
        self.schema(engine)?;
        ensure!(
            engine == Engine::Postgres || self.tenant_setting.is_none(),
            "--tenant-setting is only for PostgreSQL"
        );
        match engine {
            #[cfg(feature = "sqlite")]
            Engine::Sqlite => start(sqlite::builder(base, self, migrate.is_some()).await?, migrate).await,
            #[cfg(feature = "postgres")]
            Engine::Postgres => {
                let builder = postgres::builder(base, self).await?;
                start(distribute_with.into_iter().fold(builder, RuntimeBuilder::distribute_with), migrate)
                    .await
            }
            #[cfg(feature = "mysql")]
            Engine::Mysql => start(mysql::builder(base, self).await?, migrate).await,
            #[cfg(feature = "mysql")]
            Engine::Mariadb => start(mysql::mariadb_builder(base, self).await?, migrate).await,
            #[cfg(not(all(feature = "sqlite", feature = "postgres", feature = "mysql")))]
            _ => bail!("this build leaves that engine out: install onceward-cli with its default features"),
        }
    }
}

/// Whether `text` begins as PostgreSQL's `host=db user=app` does.
fn starts_with_keyword(text: &str) -> bool {
    text.split_once('=')
        .is_some_and(|(name, _)| name.trim().chars().all(|c| c.is_ascii_lowercase() || c == '_'))
}

async fn start<C: Connection>(builder: RuntimeBuilder<C>, migrate: Option<Tables>) -> Result<Admin> {
    // This runtime serves no calls, so it is never asked for a tenant. A tenant setting needs tenants all the same.
    let builder = builder.multi_tenant().callers_share_keys().no_sweep();
    let builder = if migrate.is_some() { builder.upgrade_tables() } else { builder };
    let runtime = builder.build().await.map_err(advice::setup)?;
    match migrate {
        None | Some(Tables::Records) => {}
        // Opening the outbox creates its tables. Its relay is given no destination, so it delivers nothing.
        Some(Tables::Outbox) => drop(runtime.outbox().await.map_err(advice::setup)?),
        Some(Tables::All) => runtime.admin().migrate().await.map_err(advice::admin)?,
    }
    Ok(runtime.admin())
}
