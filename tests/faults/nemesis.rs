//! The faults: drawn from the seed, inflicted up to three at a time, and each healed at its end.

use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use onceward_test_protos::faults::{FillPoolRequest, PanicRequest};
use onceward_tests::{Act, Direction, Engine, Proxy};
use tokio::{
    sync::{Mutex, RwLock, watch},
    time::sleep,
};

use crate::{clients::Clients, cluster::Cluster};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Kill,
    Freeze,
    FillPool,
    Panic,
    Clients(Trouble),
    Database(Trouble),
    CrashDatabase,
    /// The connection breaks after the database has committed, and before the server hears so.
    LoseCommitAck,
    /// One COMMIT, or its acknowledgement, is held up.
    StallCommit,
    /// The same, and the server is killed while it waits.
    KillAtCommit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Cut,
    Stall,
    Delay,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    server: usize,
    direction: Direction,
    /// From well within a lease to past the method's timeout.
    length: Duration,
}

/// Deals from shuffled decks of every kind, so that a short run has them all.
pub fn draw(seed: u64, count: usize, cluster: &Cluster) -> Vec<Fault> {
    let troubles = [Trouble::Cut, Trouble::Stall, Trouble::Delay];
    let mut deck = vec![Kind::Kill, Kind::Kill, Kind::Freeze, Kind::Freeze, Kind::FillPool, Kind::Panic];
    deck.extend(troubles.map(Kind::Clients));
    if cluster.database.engine() != Engine::Sqlite {
        deck.extend(troubles.map(Kind::Database));
        deck.extend([
            Kind::CrashDatabase,
            Kind::LoseCommitAck,
            Kind::LoseCommitAck,
            Kind::StallCommit,
            Kind::KillAtCommit,
        ]);
    }
    let mut rng = Rng::with_seed(seed);
    let deal = |index| {
        if index % deck.len() == 0 {
            rng.shuffle(&mut deck);
        }
        Fault {
            kind: deck[index % deck.len()],
            server: rng.usize(..cluster.servers.len()),
            direction: if rng.bool() { Direction::ToServer } else { Direction::ToClient },
            length: Duration::from_millis(if rng.u8(..3) == 0 {
                rng.u64(1000..4000)
            } else {
                rng.u64(20..1000)
            }),
        }
    };
    (0..count).map(deal).collect()
}

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    clients: &'a Clients,
    /// A server suffers one fault at a time, or healing one would heal another.
    servers: Vec<Mutex<()>>,
    /// A crash writes. A fault that waits for a COMMIT reads.
    database: RwLock<()>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, clients: &'a Clients) -> Self {
        let servers = cluster.servers.iter().map(|_| Mutex::default()).collect();
        Self { cluster, clients, servers, database: RwLock::default() }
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
        let _turn = self.servers[fault.server].lock().await;
        let (server, database) = (&self.cluster.servers[fault.server], &self.cluster.database);
        let back = || server.back.as_ref().expect("SQLite is dealt no fault of the network");
        match fault.kind {
            Kind::Kill => {
                server.kill();
                sleep(fault.length / 4).await;
                server.start().await;
            }
            Kind::Freeze => {
                server.signal(Signal::SIGSTOP);
                sleep(fault.length).await;
                server.signal(Signal::SIGCONT);
            }
            Kind::FillPool => {
                let request =
                    FillPoolRequest { millis: fault.length.as_millis().try_into().expect("it is short") };
                server.control().fill_pool(request).await.expect("the server is up");
            }
            Kind::Panic => {
                server.control().panic(PanicRequest { handlers: 10 }).await.expect("the server is up");
            }
            Kind::Clients(trouble) => disturb(&server.front, trouble, fault).await,
            Kind::Database(trouble) => disturb(back(), trouble, fault).await,
            Kind::CrashDatabase => {
                let _down = self.database.write().await;
                database.server().crash();
                sleep(fault.length / 4).await;
                database.server().restart().await;
            }
            Kind::LoseCommitAck => {
                let _up = self.database.read().await;
                for _ in 0..5 {
                    database.lose_next_commit_ack(back()).sprung().await;
                }
            }
            Kind::StallCommit | Kind::KillAtCommit => {
                let up = self.database.read().await;
                // PostgreSQL's acknowledgement names the command. MySQL's does not, so there the
                // COMMIT itself is held, and arrives late.
                let direction =
                    if database.engine().is_postgres() { Direction::ToClient } else { Direction::ToServer };
                back().on(direction, b"COMMIT", Act::Stall).sprung().await;
                drop(up);
                if fault.kind == Kind::KillAtCommit {
                    server.kill();
                    server.start().await;
                }
                sleep(fault.length).await;
                back().resume();
            }
        }
    }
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
    }
    proxy.resume();
}
