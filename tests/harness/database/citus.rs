//! A test's database on a Citus cluster.

use std::{env, sync::Arc};

use diesel_async::AsyncPgConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use onceward::{BuildError, Runtime};

use super::{Database, Engine, Location, TABLES};
use crate::{Fsync, Server, TENANT, sql};

const TEMPLATE: &str = "distributed";

/// Whether every test on PostgreSQL is to run on Citus.
pub(super) fn is_chosen() -> bool {
    env::var_os("ONCEWARD_CITUS").is_some()
}

/// A cluster with a database for [`copy_template`]. Copying one is many times quicker than making one.
pub(super) async fn start_with_template(fsync: Fsync) -> Arc<Server> {
    let server = Arc::new(Server::citus(fsync).await);
    for node in server.nodes() {
        node.connect()
            .await
            .execute(&format!("CREATE DATABASE {TEMPLATE} OWNER app"))
            .await
            .expect("it is new");
    }
    let location = Location::Server { pooler: None, server: server.clone() };
    let template =
        Database { engine: Engine::Postgres, name: TEMPLATE.to_owned(), location, is_shared: false };
    template.execute(TABLES).await;
    template.add_workers().await;
    template.distribute_test_tables("text", TENANT).await;
    template.distribute_with("effects").await.expect("the tables are distributed");
    // That ends Citus's own connections to it, which would keep it from being copied.
    for node in server.nodes() {
        node.connect().await.execute("CHECKPOINT").await.expect("the node is up");
        node.restart().await;
    }
    server
}

pub(super) async fn copy_template(server: &Server, name: &str) {
    for node in server.nodes() {
        let create = format!("CREATE DATABASE {name} OWNER app TEMPLATE {TEMPLATE}");
        node.connect().await.execute(&create).await.expect("the database is created");
    }
}

impl Database {
    /// Whether its server is a Citus coordinator.
    pub fn is_on_citus(&self) -> bool {
        self.engine.is_postgres() && !self.server().workers().is_empty()
    }

    /// Makes a cluster of its coordinator and that one's workers.
    pub async fn add_workers(&self) {
        for node in self.server().nodes() {
            let url = format!("postgres://postgres@{}/{}", node.address(), self.name);
            let mut admin = sql::connect(&url).await.expect("the node is up");
            admin.execute("CREATE EXTENSION citus").await.expect("Citus is installed");
        }
        let port = self.server().address().port();
        self.execute_as_admin(&format!("SELECT citus_set_coordinator_host('127.0.0.1', {port})")).await;
        for worker in self.server().workers() {
            self.execute_as_admin(&format!(
                "SELECT citus_add_node('127.0.0.1', {})",
                worker.address().port()
            ))
            .await;
        }
    }

    /// Distributes `effects` by a new column `tenant`, which is `default` where a write names none. `counters` goes whole to one worker.
    pub async fn distribute_test_tables(&self, tenant_type: &str, default: &str) {
        self.execute(&format!("ALTER TABLE effects ADD tenant {tenant_type} NOT NULL DEFAULT '{default}'"))
            .await;
        self.execute("SELECT create_distributed_table('effects', 'tenant')").await;
        self.execute("SELECT create_distributed_table('counters', NULL)").await;
    }

    /// Does what `onceward migrate --distribute-with` does.
    pub async fn distribute_with(&self, table: &str) -> Result<(), BuildError> {
        let manager = AsyncDieselConnectionManager::<AsyncPgConnection>::new(self.direct_url());
        let pool = Pool::builder(manager).build().expect("the pool has no timeouts");
        let builder = Runtime::builder().database(pool).multi_tenant().callers_share_keys().no_sweep();
        Box::pin(builder.distribute_with(table).build()).await.map(drop)
    }

    /// The worker that has `tenant`'s rows.
    pub async fn worker_of(&self, tenant: &str) -> &Server {
        let shard = format!("get_shard_id_for_distribution_column('onceward_records', '{tenant}')");
        let port = self
            .number(&format!(
                "SELECT nodeport::bigint AS v FROM pg_dist_shard_placement WHERE shardid = {shard}"
            ))
            .await;
        let mut workers = self.server().workers().iter();
        workers.find(|worker| i64::from(worker.address().port()) == port).expect("a worker has the shard")
    }

    /// Moves `tenant`'s shard of every table to the other worker, by logical replication.
    pub async fn move_shard_of(&self, tenant: &str) {
        let from = self.worker_of(tenant).await.address().port();
        let to = self.server().workers().iter().map(|it| it.address().port()).find(|port| *port != from);
        self.execute_as_admin(&format!(
            "SELECT citus_move_shard_placement(get_shard_id_for_distribution_column('onceward_records', '{tenant}'), \
             '127.0.0.1', {from}, '127.0.0.1', {}, 'force_logical')",
            to.expect("there are two workers")
        ))
        .await;
    }
}
