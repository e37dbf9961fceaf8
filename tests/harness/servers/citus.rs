//! A Citus cluster on loopback. The extension must be installed beside PostgreSQL.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Fsync, Server, recipes};

/// Each database has a background process on each node. Citus looks for what a crash has left after a minute, unless told otherwise.
const SETTINGS: &str = "-c shared_preload_libraries=citus -c citus.local_hostname=127.0.0.1 -c citus.shard_count=4 \
    -c citus.node_conninfo=sslmode=disable -c wal_level=logical -c max_worker_processes=64 -c max_prepared_transactions=400 \
    -c citus.recover_2pc_interval=2s -c citus.use_citus_managed_tables=on";

impl Server {
    /// A coordinator with two [workers](Self::workers). They are a cluster only in a [`Database`](crate::Database) that is made on it.
    pub async fn citus(fsync: Fsync) -> Self {
        let node = async || {
            let recipe = |folder: &str, port| recipes::postgres(folder, port, fsync).with_flags(SETTINGS);
            Self::start(recipe).await.with_app_role().await
        };
        let (coordinator, first, second) = tokio::join!(node(), node(), node());
        Self { workers: vec![first, second], ..coordinator }
    }

    /// There are none unless this is a Citus coordinator.
    pub fn workers(&self) -> &[Self] {
        &self.workers
    }

    /// Stops every process of a node, as if its machine hung, until the guard is dropped.
    pub fn hang(&self) -> Hung {
        self.freeze();
        let main = self.process.lock().unwrap().as_ref().expect("the server is running").id();
        let children =
            std::fs::read_to_string(format!("/proc/{main}/task/{main}/children")).expect("this is Linux");
        let all = format!("{children} {main}");
        let hung = Hung(all.split_whitespace().map(|id| Pid::from_raw(id.parse().expect("a pid"))).collect());
        hung.signal(Signal::SIGSTOP);
        hung
    }

    /// Its workers, and then itself.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        self.workers.iter().chain([self])
    }
}

pub struct Hung(Vec<Pid>);

impl Hung {
    /// A session may have ended by itself.
    fn signal(&self, signal: Signal) {
        self.0.iter().for_each(|process| _ = kill(*process, signal));
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        self.signal(Signal::SIGCONT);
    }
}
