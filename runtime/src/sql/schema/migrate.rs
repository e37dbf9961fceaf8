//! Reading the tables' version, and creating or upgrading them.

use super::Schema;
use crate::base::{DbErrorKind, DbResult};
use crate::sql::{Begin, Command, Connection, Purpose, SetupError};

/// A set of tables that are created together, and have a version of their own.
#[derive(Debug)]
pub(crate) struct Tables {
    /// What messages call them, and where their SQL is.
    pub name: &'static str,
    pub scripts: &'static str,
    pub version_table: &'static str,
    /// The column of that table that says which version a release must know to use them.
    pub oldest_reader: &'static str,
    pub others: &'static [&'static str],
}

impl<C: Connection> Schema<'_, C> {
    /// Fails unless this release can use `tables`, or `may_migrate` lets us bring them up to its `migrations`.
    pub async fn bring_up_to_date(
        &self,
        tables: &'static Tables,
        migrations: &[&'static str],
        may_migrate: bool,
    ) -> Result<(), SetupError> {
        let exists = |table| self.holds_for(C::DIALECT.count_tables, table);
        let (mut found, known) = (0, migrations.len());
        if exists(tables.version_table).await? {
            found = self.highest("version", tables).await?;
            if found > known && self.highest(tables.oldest_reader, tables).await? > known {
                return Err(SetupError::Newer { tables, found, known });
            }
            for table in tables.others {
                if !exists(table).await? {
                    found = 0;
                }
            }
        }
        match migrations.get(found..) {
            None | Some([]) => {}
            Some(scripts) if may_migrate => self.migrate(scripts).await?,
            Some(_) => return Err(SetupError::Missing(tables)),
        }
        let Some((is_unsafe, fix)) = C::DIALECT.unsafe_table else { return Ok(()) };
        for &table in tables.others {
            if self.holds_for(is_unsafe, table).await? {
                return Err(SetupError::UnsafeTable { table, fix });
            }
        }
        Ok(())
    }

    async fn highest(&self, column: &str, tables: &Tables) -> DbResult<usize> {
        let sql = format!("SELECT max({column}) FROM {{schema}}{}", tables.version_table);
        Ok(self.number(&sql, "").await?.try_into().unwrap_or(0))
    }

    /// Replicas may do this at once: the engine makes them take turns, and a script can run twice.
    async fn migrate(&self, migrations: &[&'static str]) -> DbResult<()> {
        let mut scripts = Vec::new();
        if let Some(schema) = self.prefix.strip_suffix('.') {
            // Even with IF NOT EXISTS, this takes a right that the owner of a schema may lack.
            if self.number("SELECT count(to_regnamespace($name))", schema).await? == 0 {
                scripts.push(Command::Script(format!("CREATE SCHEMA IF NOT EXISTS {schema}").into()));
            }
            scripts.push(Command::Script(format!("SET LOCAL search_path = {schema}").into()));
        }
        scripts.extend(migrations.iter().copied().map(Command::script));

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
