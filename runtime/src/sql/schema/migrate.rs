//! Reading the tables' version, and creating or upgrading them.

use super::Schema;
use crate::base::{DbErrorKind, DbResult};
use crate::sql::{Begin, Command, Connection, Purpose, SetupError};

impl<C: Connection> Schema<'_, C> {
    /// Fails unless the tables are at the version that this release knows, or `may_migrate` lets us bring them there.
    pub(in crate::sql) async fn bring_up_to_date(&self, may_migrate: bool) -> Result<(), SetupError> {
        let known = C::DIALECT.migrations.len();
        match self.version().await? {
            found if found > known => Err(SetupError::Newer { found, known }),
            found if found == known => Ok(()),
            found if may_migrate => Ok(self.migrate(found).await?),
            _ => Err(SetupError::Missing),
        }
    }

    /// Zero if any table is missing, unless the tables are newer than this release.
    async fn version(&self) -> DbResult<usize> {
        let exists = |table| self.holds_for(C::DIALECT.count_tables, table);
        if !exists("onceward_schema").await? {
            return Ok(0);
        }
        let version = self.number("SELECT max(version) FROM {schema}onceward_schema", "").await?;
        let version = usize::try_from(version).unwrap_or(0);
        let whole = exists("onceward_records").await? && exists("onceward_steps").await?;
        Ok(if whole || version > C::DIALECT.migrations.len() { version } else { 0 })
    }

    /// Replicas may do this at once: the engine makes them take turns, and a script can run twice.
    async fn migrate(&self, from: usize) -> DbResult<()> {
        let mut scripts = Vec::new();
        if let Some(schema) = self.prefix.strip_suffix('.') {
            // Even with IF NOT EXISTS, this takes a right that the owner of a schema may lack.
            if self.number("SELECT count(to_regnamespace($name))", schema).await? == 0 {
                scripts.push(Command::Script(format!("CREATE SCHEMA IF NOT EXISTS {schema}").into()));
            }
            scripts.push(Command::Script(format!("SET LOCAL search_path = {schema}").into()));
        }
        scripts.extend(C::DIALECT.migrations[from..].iter().copied().map(Command::script));

        for _ in 0..5 {
            match self.run_scripts(&scripts).await {
                // PostgreSQL's IF NOT EXISTS can miss a schema that was created while we waited for
                // our turn, and then meets it as a duplicate key.
                Err(error) if matches!(error.kind, DbErrorKind::Conflict | DbErrorKind::Data) => {}
                result => return result,
            }
        }
        self.run_scripts(&scripts).await
    }

    async fn run_scripts(&self, scripts: &[Command]) -> DbResult<()> {
        let mut session = self.database.session(Begin::own(Purpose::Migrate, "")).await?;
        session.flush().await?;
        for script in scripts {
            session.queue(script.clone()).flush().await?;
        }
        session.commit().await.map(drop)
    }
}
