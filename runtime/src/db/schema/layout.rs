//! Keeping a record and its effect from committing on different nodes of a Citus cluster.
//!
//! Citus commits its workers' writes apart from those to the coordinator's own tables. Tables can be distributed while we run. So
//! where Citus is loaded, each transaction that is lent to a user's code checks the layout just before its COMMIT.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use crate::base::DbResult;
use crate::db::{Begin, Command, Database, Engine, Purpose, Query};

/// For as long as our tables are not distributed. The catalog is missing until the extension is created.
const NO_TABLE_IS_IN_CITUS: &str = "DO $$ DECLARE name text; BEGIN IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN \
    FOR name IN SELECT logicalrelid::text FROM pg_catalog.pg_dist_partition ORDER BY 1 LOOP RAISE object_not_in_prerequisite_state USING MESSAGE = \
    format('Citus manages the table `%s`, so a record and its effect could commit apart: run `onceward migrate --distribute-with TABLE`, and start again with the feature `citus`', name); \
    END LOOP; END IF; END $$";

impl Database {
    /// Fails if a record and its effect could commit apart. The sweep asks again, since a server can be given Citus at any restart.
    pub async fn check_layout(self: &Arc<Self>) -> DbResult<()> {
        let is_loaded = Query::plain("SELECT count(current_setting('citus.version', true))");
        self.has_citus.store(self.sql.engine == Engine::Postgres && self.is_true(is_loaded).await?, Relaxed);
        #[cfg(feature = "citus")]
        if self.sql.is_distributed() {
            return crate::db::citus::layout::check(self).await;
        }
        let Some(guard) = self.layout_guard() else { return Ok(()) };
        self.session(Begin::own(Purpose::Read, "")).await?.queue(guard).roll_back().await.map(drop)
    }

    /// What fails a transaction whose writes could commit apart, if any can.
    pub(in crate::db) fn layout_guard(&self) -> Option<Command> {
        #[cfg(feature = "citus")]
        if self.sql.is_distributed() {
            return Some(crate::db::citus::layout::WROTE_NO_PLAIN_TABLE);
        }
        self.has_citus.load(Relaxed).then_some(Command::script(NO_TABLE_IS_IN_CITUS))
    }
}
