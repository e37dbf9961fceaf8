//! Inflicts the faults, up to three at a time, and heals each at its end.

mod schedule;
mod upkeep;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use onceward_test_protos::faults::{FillPoolRequest, PanicRequest};
use onceward_tests::{Act, Direction, Engine, Proxy, Trap};
use tokio::{
    sync::{Mutex, RwLock, watch},
    time::{sleep, timeout},
};

use self::schedule::{Affliction, Kind, Trouble};
pub use self::schedule::{Fault, draw};
use crate::{
    clients::Clients,
    cluster::{Cluster, PATIENCE, Server},
    driver::Driver,
    stalls::Excuse,
};

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    clients: &'a Clients,
    driver: Driver,
    /// A server suffers one fault at a time, or healing one would heal another.
    servers: Vec<Mutex<()>>,
    /// A fault that takes the database down, or holds up its writes, writes. One that waits for a COMMIT reads.
    database: RwLock<()>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, clients: &'a Clients, driver: Driver) -> Self {
        let servers = cluster.servers.iter().map(|_| Mutex::default()).collect();
        Self { cluster, clients, driver, servers, database: RwLock::default() }
    }

    /// Spreads `faults` evenly over the first `operations`, which `started` counts.
    pub async fn inflict_all(&self, faults: &[Fault], operations: u64, started: &watch::Sender<u64>) {
        let inflict = async |(nth, fault)| {
            let due = operations * nth / (faults.len() as u64 + 1);
            _ = started.subscribe().wait_for(|started| *started >= due).await;
            self.inflict(fault).await;
            self.clients.note_fault();
        };
        stream::iter((1..).zip(faults)).for_each_concurrent(3, inflict).await;
    }

    async fn inflict(&self, fault: &Fault) {
        match fault.kind {
            Kind::CrashDatabase | Kind::CrashWorker => self.crash_database(fault).await,
            Kind::MoveShard => self.move_shard(fault).await,
            Kind::Failover | Kind::Demotion => self.fail_over(fault).await,
            Kind::Migration => self.migrate(fault).await,
            Kind::FlushTables => self.flush_tables(fault).await,
            Kind::OldSnapshot => self.hold_snapshot(fault).await,
            Kind::FullDisk => self.fill_disk(fault).await,
            Kind::Server(affliction) => {
                let _turn = self.servers[fault.server].lock().await;
                self.afflict(&self.cluster.servers[fault.server], affliction, fault).await;
            }
        }
    }

    async fn afflict(&self, server: &Server, affliction: Affliction, fault: &Fault) {
        let back = || server.back.proxy.as_ref().expect("SQLite is given no fault of the network");
        let engine = self.cluster.databases.engine();
        // A server is not excused while it is yet to send the COMMIT that a fault waits for.
        match affliction {
            Affliction::Kill => {
                let _excuse = server.excuses.add();
                server.kill();
                sleep(fault.length / 4).await;
                server.start().await;
            }
            Affliction::Freeze => {
                // On SQLite it may hold the one lock that all writers need.
                let _excuses =
                    if engine == Engine::Sqlite { self.excuse_all() } else { vec![server.excuses.add()] };
                server.signal(Signal::SIGSTOP);
                sleep(fault.length).await;
                server.signal(Signal::SIGCONT);
            }
            Affliction::FillPool => {
                let _excuse = server.excuses.add();
                let millis = fault.length.as_millis().try_into().expect("it is short");
                server.control().fill_pool(FillPoolRequest { millis }).await.expect("the server is up");
            }
            Affliction::Panic => {
                server.control().panic(PanicRequest { handlers: 10 }).await.expect("the server is up");
            }
            Affliction::Callers(trouble) => disturb(&server.front, trouble, fault).await,
            Affliction::Database(trouble) => {
                let _excuse = server.excuses.add();
                disturb(back(), trouble, fault).await;
                // libpq leaves a silent connection to TCP's keepalives, which the proxy answers. So it gives up
                // in TCP's place.
                if trouble == Trouble::BlackHole && self.driver == Driver::Blocking {
                    sleep(fault.length).await;
                    back().cut();
                }
            }
            Affliction::LoseCommitAck => {
                let _up = self.database.read().await;
                for _ in 0..5 {
                    commit(self.cluster.databases.bank().lose_next_commit_ack(back())).await;
                    drop(server.excuses.add());
                }
            }
            Affliction::StallCommit | Affliction::KillAtCommit => {
                let up = self.database.read().await;
                // PostgreSQL's acknowledgement names the command. MySQL's does not, so there the
                // COMMIT itself is held, and arrives late.
                let direction = if engine.is_postgres() { Direction::ToClient } else { Direction::ToServer };
                commit(back().on(direction, b"COMMIT", Act::Stall)).await;
                drop(up);
                let _excuse = server.excuses.add();
                if affliction == Affliction::KillAtCommit {
                    server.kill();
                    server.start().await;
                }
                sleep(fault.length).await;
                back().resume();
            }
        }
    }

    async fn crash_database(&self, fault: &Fault) {
        let (_down, _excuses) = (self.database.write().await, self.excuse_all());
        let database = self.cluster.databases.bank();
        let server = match fault.kind {
            Kind::CrashWorker => &database.server().workers()[fault.server % 2],
            _ => database.server(),
        };
        server.crash();
        sleep(fault.length / 4).await;
        server.restart().await;
        self.cluster.databases.await_standby().await;
    }

    /// A move ends by waiting for the shard's open transactions, such as a frozen server's. New ones wait behind it.
    async fn move_shard(&self, fault: &Fault) {
        let (_alone, _excuses) = (self.database.write().await, self.excuse_all());
        self.cluster.databases.bank().move_shard_of(&fault.server.to_string()).await;
    }

    async fn fail_over(&self, fault: &Fault) {
        let (databases, demotes) = (&self.cluster.databases, fault.kind == Kind::Demotion);
        let (_down, excuses) = (self.database.write().await, self.excuse_all());
        databases.stall_replication();
        sleep(fault.length / 4).await;
        let primary = databases.promote().await;
        if demotes {
            databases.revive_former().await;
            sleep(fault.length).await;
        }
        self.cluster.redirect(primary);
        drop(excuses);
        databases.add_standby().await;
    }

    fn excuse_all(&self) -> Vec<Excuse<'a>> {
        self.cluster.servers.iter().map(|server| server.excuses.add()).collect()
    }
}

/// Waits for a server's next COMMIT.
async fn commit(trap: Trap) {
    timeout(PATIENCE, trap.wait()).await.expect("the server commits; the stalls above say why not");
}

async fn disturb(proxy: &Proxy, trouble: Trouble, fault: &Fault) {
    match trouble {
        Trouble::Cut => {
            // Whatever was sent this way in the last moment is lost, though the other way was not.
            proxy.stall(fault.direction);
            sleep(Duration::from_millis(20)).await;
            proxy.go_down();
            sleep(fault.length / 4).await;
        }
        Trouble::Stall => {
            proxy.stall(fault.direction);
            sleep(fault.length).await;
        }
        Trouble::Delay => {
            proxy.delay(fault.direction, fault.length / 10);
            sleep(fault.length).await;
            proxy.delay(fault.direction, Duration::ZERO);
        }
        Trouble::BlackHole => {
            proxy.black_hole_all();
            sleep(fault.length / 4).await;
        }
        Trouble::SlowConnects => {
            proxy.delay_connects(fault.length);
            proxy.cut();
            sleep(fault.length).await;
            proxy.delay_connects(Duration::ZERO);
        }
    }
    proxy.resume();
}
