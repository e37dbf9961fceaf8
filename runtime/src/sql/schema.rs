//! Opening a database: creating the tables if asked, and checking that they will do.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Begin, Connection, Database, DbError,
    begin::Purpose,
    checkout::Checkout,
    claim::Bid,
    engine::{Capabilities, Command},
    health::Health,
    lock_waits::LockWaits,
    pool::Source,
    query::{Column, Statement, Value},
    recent::Recent,
    session::Session,
    statements::Statements,
};
use crate::{
    base::{DbErrorKind, InvalidSetting},
    store::{Claim, RecordKey},
};

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) migrate: bool,
    /// These three are for PostgreSQL alone.
    pub(crate) schema: Option<String>,
    pub(crate) tenant_setting: Option<String>,
    pub(crate) synchronous_replays: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error("cannot use the database: {0}")]
    Database(#[from] DbError),
    #[error(
        "onceward's tables are missing or out of date: call `.migrate()` on the builder, or run the SQL in \
         `onceward::migrations` with your own tool"
    )]
    Missing,
    #[error(
        "onceward's tables are at version {found}, and this release knows versions up to {known}: \
         upgrade onceward to the release that migrated them"
    )]
    Newer { found: usize, known: usize },
    #[error(
        "the database was not ready after {0:?}: another session may be holding a lock on onceward's tables"
    )]
    TimedOut(Duration),
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        let is_name = |name: &String| (1..=63).contains(&name.len()) && !name.contains('\0');
        InvalidSetting::unless(self.schema.as_ref().is_none_or(is_name), "schema", "be 1 to 63 bytes")?;
        let is_word = |word: &str| {
            word.starts_with(|c: char| !c.is_ascii_digit())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let is_setting = |name: &String| name.contains('.') && name.split('.').all(is_word);
        let rule = "be a name with a dot in it, such as `app.tenant`";
        InvalidSetting::unless(self.tenant_setting.as_ref().is_none_or(is_setting), "tenant_setting", rule)
    }
}

impl<C: Connection> Database<C> {
    pub(crate) async fn open(pool: Arc<dyn Source<C>>, options: Options) -> Result<Self, SetupError> {
        let quoted = options.schema.as_ref().map(|name| format!("\"{}\"", name.replace('"', "\"\"")));
        let prefix = quoted.as_ref().map_or_else(String::new, |quoted| format!("{quoted}."));
        let set_tenant = options.tenant_setting.as_ref().map(|name| {
            Statement::new(&format!("SELECT set_config('{name}', $tenant, true)"), "", &[Column::Text])
        });
        let (checkout, health) = (Checkout::new(pool.clone()), Health::new(pool.clone()));
        let (borrowed, turn) = checkout.get(&Begin::own(Purpose::Read, "")).await?;
        let survey = Session::new(borrowed, turn, Capabilities::default(), health.clone())?.survey().await?;
        if options.synchronous_replays && !survey.replicates_synchronously {
            tracing::warn!(
                "`synchronous_replays` has no standby to wait for: set `synchronous_standby_names`, and keep \
                 `synchronous_commit` on"
            );
        }
        let mut database = Self {
            checkout,
            health,
            lock_waits: LockWaits::new(pool.max_size()),
            statements: Arc::new(Statements::new(C::DIALECT, &survey, &prefix)),
            // The tenant can be set only in a transaction.
            recent: (survey.reads_alone && set_tenant.is_none()).then(Recent::new),
            survey,
            set_tenant,
            synchronous_replays: options.synchronous_replays,
            sweep_obstacle: None,
            hides_steps: false,
        };

        let known = C::DIALECT.migrations.len();
        match database.version(&prefix).await? {
            found if found > known => return Err(SetupError::Newer { found, known }),
            found if found == known => {}
            _ if !options.migrate => return Err(SetupError::Missing),
            found => database.migrate(found, quoted.as_deref()).await?,
        }
        database.sweep_obstacle = database.try_sweeping(&prefix).await?;
        database.hides_steps =
            database.set_tenant.is_none() && database.has_row_security(&prefix, "onceward_steps").await?;
        Ok(database)
    }

    async fn number(&self, sql: &str, prefix: &str, name: &str) -> Result<i64, DbError> {
        let query = Statement::new(sql, prefix, &[Column::Int]).bind(|_| Value::text(name));
        Ok(Self::limited(self.run(Begin::own(Purpose::Read, ""), [Command::Query(query)])).await?.number())
    }

    /// Zero if any table is missing, unless the tables are newer than this release.
    async fn version(&self, prefix: &str) -> Result<usize, DbError> {
        let exists = async |table: &str| {
            Ok::<_, DbError>(self.number(C::DIALECT.count_tables, "", &format!("{prefix}{table}")).await? > 0)
        };
        if !exists("onceward_schema").await? {
            return Ok(0);
        }
        let version = self.number("SELECT max(version) FROM {schema}onceward_schema", prefix, "").await?;
        let version = usize::try_from(version).unwrap_or(0);
        let whole = exists("onceward_records").await? && exists("onceward_steps").await?;
        Ok(if whole || version > C::DIALECT.migrations.len() { version } else { 0 })
    }

    /// Replicas may do this at once: the engine makes them take turns, and a script can run twice.
    async fn migrate(&self, from: usize, schema: Option<&str>) -> Result<(), DbError> {
        let mut scripts = Vec::new();
        if let Some(schema) = schema {
            // Even with IF NOT EXISTS, this takes a right that the owner of a schema may lack.
            if self.number("SELECT count(to_regnamespace($name))", "", schema).await? == 0 {
                scripts.push(format!("CREATE SCHEMA IF NOT EXISTS {schema}").into());
            }
            scripts.push(format!("SET LOCAL search_path = {schema}").into());
        }
        scripts.extend(C::DIALECT.migrations[from..].iter().map(|&script| script.into()));

        let migrate = async || {
            let (mut session, begin) = self.session(Begin::own(Purpose::Migrate, "")).await?;
            session.exchange(begin).await?;
            for script in scripts.iter().cloned() {
                session.exchange(vec![Command::Script(script)]).await?;
            }
            session.exchange(vec![Command::Commit]).await.map(drop)
        };
        for _ in 0..5 {
            match migrate().await {
                // PostgreSQL's IF NOT EXISTS can miss a schema that was created while we waited for
                // our turn, and then meets it as a duplicate key.
                Err(error) if matches!(error.fault, DbErrorKind::Conflict | DbErrorKind::Data) => {}
                result => return result,
            }
        }
        migrate().await
    }

    async fn has_row_security(&self, prefix: &str, table: &str) -> Result<bool, DbError> {
        let Some(sql) = C::DIALECT.row_security else { return Ok(false) };
        Ok(self.number(sql, "", &format!("{prefix}{table}")).await? > 0)
    }

    /// Under row-level security, a sweep that may see no rows deletes none and reports no error. So
    /// this files a record for a tenant, looks whether the sweep can delete it, and rolls back.
    async fn try_sweeping(&self, prefix: &str) -> Result<Option<String>, DbError> {
        const TENANT: &str = "00000000-0000-0000-0000-000000000000";
        if !self.has_row_security(prefix, "onceward_records").await? {
            return Ok(None);
        }
        let key = RecordKey::new(TENANT, "onceward", uuid::Uuid::new_v4().as_bytes());
        let claim = Claim::new(key, Bytes::new(), Duration::ZERO, Duration::from_secs(60));
        let (mut session, mut commands) = self.session(Begin::own(Purpose::Sweep, TENANT)).await?;
        Bid::Insert.place(&mut commands, &self.statements, &claim, "reserved");
        commands.extend(self.tell_tenant(""));
        // The sweep locks its rows before it deletes them, which takes the right to update.
        commands.extend(
            [&self.statements.renew, &self.statements.free].map(|it| Command::MustMatch(it.of(&claim, &[]))),
        );
        let tried = session.exchange(commands).await;
        session.roll_back().await;
        match tried {
            Ok(_) => Ok(None),
            Err(error) if error.fault == DbErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::debug!(%error, "the trial sweep failed");
                Ok(Some(format!(
                    "row-level security hides other tenants' records from the sweep. Let it through with \
                     `CREATE POLICY onceward_sweep ON {prefix}onceward_records \
                     USING (current_setting('onceward.sweep', true) = 'on')`, or call `.no_sweep()` and sweep \
                     from a runtime whose role bypasses row-level security"
                )))
            }
        }
    }
}
