//! The kinds of fault, and which of them a seed gives.

use std::time::Duration;

use fastrand::Rng;
use onceward_tests::{Direction, Engine};

use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Server(Affliction),
    CrashDatabase,
    /// The primary crashes with commits that its standby lacks, and the standby is promoted.
    Failover,
    /// The same, and the old primary comes back read-only. Pools connect to it before they are told of the new one.
    Demotion,
    /// One of Citus's workers crashes. `CrashDatabase` is its coordinator.
    CrashWorker,
    /// Citus moves a tenant's shard of the bank to the other worker.
    MoveShard,
    /// One of the bank's own tables is altered.
    Migration,
    FlushTables,
    /// A transaction keeps its snapshot for five times as long as other faults last.
    OldSnapshot,
    FullDisk,
}

/// What befalls one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affliction {
    Kill,
    Freeze,
    FillPool,
    Panic,
    Callers(Trouble),
    Database(Trouble),
    /// The connection breaks after the database has committed, and before the server hears so.
    LoseCommitAck,
    /// One COMMIT, or its acknowledgement, is held up.
    StallCommit,
    /// The same, and the server is killed while it waits.
    KillAtCommit,
}

/// What a network does to connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Cut,
    Stall,
    Delay,
    /// The open ones go silent for good, and neither end is told.
    BlackHole,
    /// The open ones are cut, and each new one takes as long to make as the fault lasts.
    SlowConnects,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    pub server: usize,
    pub direction: Direction,
    /// From well within a lease to past the method's timeout.
    pub length: Duration,
}

/// Goes through every kind in a shuffled order, again and again, so that a short run has them all.
pub fn draw(seed: u64, count: usize, cluster: &Cluster) -> Vec<Fault> {
    let mut kinds = kinds(cluster);
    let mut rng = Rng::with_seed(seed);
    let next = |index| {
        if index % kinds.len() == 0 {
            rng.shuffle(&mut kinds);
        }
        Fault {
            kind: kinds[index % kinds.len()],
            server: rng.usize(..cluster.servers.len()),
            direction: if rng.bool() { Direction::ToServer } else { Direction::ToClient },
            length: Duration::from_millis(if rng.u8(..3) == 0 {
                rng.u64(1000..4000)
            } else {
                rng.u64(20..1000)
            }),
        }
    };
    (0..count).map(next).collect()
}

/// Those that the cluster can have. One that is listed twice comes twice as often.
fn kinds(cluster: &Cluster) -> Vec<Kind> {
    use Affliction::{
        Callers, Database, FillPool, Freeze, Kill, KillAtCommit, LoseCommitAck, Panic, StallCommit,
    };

    let troubles = [Trouble::Cut, Trouble::Stall, Trouble::Delay, Trouble::BlackHole, Trouble::SlowConnects];
    let mut kinds = Vec::from([Kill, Kill, Freeze, Freeze, FillPool, Panic].map(Kind::Server));
    kinds.extend(troubles.map(Callers).map(Kind::Server));
    kinds.extend([Kind::Migration, Kind::OldSnapshot]);
    kinds.extend(cluster.databases.engine().is_mysql().then_some(Kind::FlushTables));
    if cluster.disk.is_some() {
        kinds.extend([Kind::FullDisk, Kind::FullDisk]);
    }
    if cluster.databases.engine() != Engine::Sqlite {
        kinds.extend(troubles.map(Database).map(Kind::Server));
        kinds.push(Kind::CrashDatabase);
        kinds.extend([LoseCommitAck, LoseCommitAck, StallCommit, KillAtCommit].map(Kind::Server));
    }
    if cluster.databases.has_standby() {
        kinds.extend([Kind::Failover, Kind::Demotion]);
    }
    if cluster.databases.bank().is_on_citus() {
        kinds.extend([
            Kind::CrashDatabase,
            Kind::CrashWorker,
            Kind::CrashWorker,
            Kind::MoveShard,
            Kind::MoveShard,
        ]);
    }
    kinds
}
