//! The two services' databases, which share a server, and that server's synchronous standby if it has one.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use onceward_tests::{Database, Direction, Engine, Fsync, Proxy, Server, eventually};

use crate::books;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Bank,
    Clearing,
}

pub struct Databases {
    fsync: Fsync,
    /// The bank's and the clearing service's, on the primary.
    current: Mutex<[Arc<Database>; 2]>,
    standby: Mutex<Option<Standby>>,
    /// The last primary but one. It is kept running, so that no pool is moved off it by a closed connection.
    former: Mutex<Option<Arc<Database>>>,
}

struct Standby {
    server: Arc<Server>,
    /// Between it and the primary.
    replication: Proxy,
}

impl Databases {
    pub async fn start(engine: Engine, fsync: Fsync, on_citus: bool) -> Self {
        let bank = if on_citus {
            Database::on(engine, Server::citus(fsync).await).await
        } else {
            Database::private(engine, fsync).await
        };
        if engine == Engine::Postgres {
            // A crash waits this long for a connection that was made during recovery and then went silent, and the test waits with it.
            configure(bank.server(), &["authentication_timeout = '5s'"]).await;
        }
        let clearing = bank.sibling().await;
        books::create(&bank, &clearing).await;
        if on_citus {
            books::distribute(&bank, &clearing).await;
        }
        let current = [bank, clearing].map(Arc::new).into();
        Self { fsync, current, standby: None.into(), former: None.into() }
    }

    /// A service's database, on the server that is now the primary.
    pub fn of(&self, service: Service) -> Arc<Database> {
        self.current.lock().unwrap()[service as usize].clone()
    }

    pub fn bank(&self) -> Arc<Database> {
        self.of(Service::Bank)
    }

    pub fn engine(&self) -> Engine {
        self.bank().engine()
    }

    pub fn has_standby(&self) -> bool {
        self.standby.lock().unwrap().is_some()
    }

    /// Starts a standby of PostgreSQL, for which every commit then waits.
    pub async fn add_standby(&self) {
        let primary = self.bank();
        // The standby inherits these. They let it come back at once after the primary has crashed.
        configure(primary.server(), &["wal_keep_size = '512MB'", "wal_retrieve_retry_interval = '100ms'"])
            .await;
        let replication = Proxy::start(primary.server().address()).await;
        let server = Server::postgres_standby_of(replication.address(), self.fsync).await.into();
        configure(primary.server(), &["synchronous_standby_names = '*'"]).await;
        *self.standby.lock().unwrap() = Some(Standby { server, replication });
        self.await_standby().await;
    }

    /// Waits until the standby, if there is one, has all that the primary has shown, so that it may be promoted.
    pub async fn await_standby(&self) {
        if self.has_standby() {
            let mut primary = self.bank().server().connect().await;
            let flushed =
                primary.texts("SELECT pg_current_wal_flush_lsn()::text AS v").await.expect("it is up");
            let query = format!(
                "SELECT count(*) AS v FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= '{}'",
                flushed[0]
            );
            eventually("the standby catches up", async || {
                primary.numbers(&query).await.expect("it is up") == [1]
            })
            .await;
        }
    }

    /// Keeps the primary's log from the standby. Commits pile up that only the primary has, and that a promotion loses.
    pub fn stall_replication(&self) {
        let standby = self.standby.lock().unwrap();
        standby.as_ref().expect("there is a standby").replication.stall(Direction::ToClient);
    }

    /// Crashes the primary and promotes the standby, which then has none of its own. Returns where it listens.
    pub async fn promote(&self) -> SocketAddr {
        let old = self.bank();
        old.server().crash();
        let Standby { server, replication } =
            self.standby.lock().unwrap().take().expect("there is a standby");
        drop(replication);
        configure(&server, &["primary_conninfo = ''", "synchronous_standby_names = ''"]).await;
        let promoted = server.connect().await.texts("SELECT pg_promote()::text AS v").await;
        assert_eq!(promoted.expect("the standby is up"), ["true"]);

        let mut current = self.current.lock().unwrap();
        *current = current.each_ref().map(|database| database.replica_on(server.clone()).into());
        *self.former.lock().unwrap() = Some(old);
        server.address()
    }

    /// Brings the former primary back, read-only. It shows the commits that the promotion lost.
    pub async fn revive_former(&self) {
        let former = self.former.lock().unwrap().clone().expect("there has been a promotion");
        former.server().restart_read_only().await;
    }
}

async fn configure(server: &Server, settings: &[&str]) {
    let mut admin = server.connect().await;
    for setting in settings {
        admin.execute(&format!("ALTER SYSTEM SET {setting}")).await.expect("the setting is valid");
    }
    admin.execute("SELECT pg_reload_conf()").await.expect("the server is up");
}
