//! Throwaway database and Redis servers.

mod citus;
mod deployments;
mod recipes;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    os::unix::{fs::chown, process::CommandExt},
    process::{Command, Stdio},
    sync::Mutex,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::Signal,
    unistd::{Uid, User},
};

use self::recipes::Recipe;
use crate::{
    Process, free_port,
    process::Folder,
    sql::{self, Sql},
};

const START_UP: Duration = Duration::from_secs(120);

/// Whether a server waits for the disk. Either way, what it has committed survives [`Server::crash`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fsync {
    /// For tests.
    Off,
    /// For benchmarks, and for a fault test that asks for it.
    On,
}

/// A server on a free loopback port, with its data in a temporary folder. It runs as `nobody` if we
/// are root.
pub struct Server {
    process: Mutex<Option<Process>>,
    recipe: Recipe,
    folder: Folder,
    port: u16,
    /// Those of a Citus coordinator.
    workers: Vec<Self>,
}

impl Server {
    /// PostgreSQL, with the superuser `postgres` and the plain user `app`.
    pub async fn postgres(fsync: Fsync) -> Self {
        Self::start(|folder, port| recipes::postgres(folder, port, fsync)).await.with_app_role().await
    }

    /// `PgBouncer` in transaction mode, in front of every database of `postgres`.
    pub async fn pgbouncer(postgres: &Self) -> Self {
        Self::start(|folder, port| recipes::pgbouncer(folder, port, postgres.port)).await
    }

    /// `MariaDB`.
    pub async fn mariadb(fsync: Fsync) -> Self {
        Self::start(|folder, port| recipes::mariadb(folder, port, fsync)).await
    }

    /// `MySQL`, from the `mysqld` that `ONCEWARD_MYSQLD` names.
    pub async fn mysql(fsync: Fsync) -> Self {
        Self::start(|folder, port| recipes::mysql(folder, port, fsync)).await
    }

    /// Redis, with an append-only file.
    pub async fn redis(fsync: Fsync) -> Self {
        Self::start(|_, port| recipes::redis("redis-server", port, fsync)).await
    }

    /// Where it listens, also after a restart.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// A URL with an administrator's rights.
    pub fn url(&self) -> &str {
        &self.recipe.url
    }

    /// Ends it at once, with no chance to tidy up.
    pub fn crash(&self) {
        self.process.lock().unwrap().take();
    }

    /// SIGSTOP. Of PostgreSQL, this stops only the process that takes new connections.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("the server is running").signal(signal);
    }

    /// Starts it again on the same data and port, and waits until it answers.
    pub async fn restart(&self) {
        self.crash();
        let mut process = Process::spawn_ended_by(&mut self.command(&self.recipe.serve), self.recipe.crash);
        self.wait_until("answer", async || {
            assert!(process.exited().is_none(), "{} exited:\n{}", self.recipe.serve[0], self.log());
            self.answers().await
        })
        .await;
        *self.process.lock().unwrap() = Some(process);
    }

    /// A connection as its administrator.
    pub async fn connect(&self) -> Box<dyn Sql> {
        sql::connect(self.url()).await.expect("the server takes connections")
    }

    /// Panics with the end of its log if it has died by itself.
    pub(crate) fn assert_alive(&self) {
        let exit = self.process.lock().unwrap().as_mut().and_then(Process::exited);
        if let Some(exit) = exit {
            let log = self.log();
            let end: Vec<_> = log.lines().rev().take(10).collect();
            panic!("{} died ({exit}). Its log, last line first:\n{}", self.recipe.serve[0], end.join("\n"));
        }
    }

    async fn start(recipe: impl FnOnce(&str, u16) -> Recipe) -> Self {
        let (folder, port) = (Folder::new(), free_port());
        if let Some(user) = unprivileged() {
            chown(folder.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("root can chown");
        }
        let recipe = recipe(folder.path().to_str().expect("the temporary folder's name is UTF-8"), port);
        let server = Self { process: Mutex::default(), recipe, folder, port, workers: Vec::new() };
        if let Some(initialise) = &server.recipe.initialise {
            server.initialise(initialise).await;
        }
        for install in &server.recipe.install {
            server.run(install).await;
        }
        server.restart().await;
        server
    }

    async fn initialise(&self, command: &[String]) {
        /// A copy of the `data` that each program has made.
        static TEMPLATES: tokio::sync::Mutex<BTreeMap<String, Folder>> =
            tokio::sync::Mutex::const_new(BTreeMap::new());
        let copy = |from: &Folder, to: &Folder| {
            let copied = Command::new("cp").arg("-a").arg(from.path().join("data")).arg(to.path()).status();
            assert!(copied.is_ok_and(|status| status.success()), "the data folder is copied");
        };
        match TEMPLATES.lock().await.entry(command[0].clone()) {
            Entry::Occupied(template) => copy(template.get(), &self.folder),
            Entry::Vacant(place) => {
                self.run(command).await;
                copy(&self.folder, place.insert(Folder::new()));
            }
        }
    }

    async fn run(&self, command: &[String]) {
        let mut process = Process::spawn(&mut self.command(command));
        self.wait_until("install", async || process.exited().is_some()).await;
        assert!(process.exited().is_some_and(|it| it.success()), "{} failed:\n{}", command[0], self.log());
    }

    async fn with_app_role(self) -> Self {
        self.connect().await.execute("CREATE ROLE app LOGIN").await.expect("the role is created");
        self
    }

    /// Whether it takes a connection now.
    pub async fn answers(&self) -> bool {
        if !self.url().starts_with("redis:") {
            return sql::connect(self.url()).await.is_ok();
        }
        let client = redis::Client::open(self.url()).expect("the URL is valid");
        let Ok(mut connection) = client.get_multiplexed_async_connection().await else { return false };
        redis::cmd("PING").exec_async(&mut connection).await.is_ok()
    }

    async fn wait_until(&self, what: &str, mut done: impl AsyncFnMut() -> bool) {
        let started = Instant::now();
        while !done().await {
            assert!(started.elapsed() < START_UP, "{} did not {what}:\n{}", self.recipe.serve[0], self.log());
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    fn command(&self, words: &[String]) -> Command {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log"));
        let log = log.expect("the log opens");
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.folder.path()).env("PATH", recipes::search_path());
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("the log is shared")).stderr(log);
        if let Some(user) = unprivileged() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// What it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap_or_default()).into_owned()
    }
}

fn unprivileged() -> Option<User> {
    Uid::effective()
        .is_root()
        .then(|| User::from_name("nobody").ok().flatten().expect("the user nobody exists"))
}
