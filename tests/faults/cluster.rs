//! Server processes on one database, with a proxy on each side of each.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    sync::Mutex,
    time::Duration,
};

use nix::sys::signal::Signal;
use onceward_test_protos::faults::{
    Empty, Usage, control_client::ControlClient, provider_server::ProviderServer,
};
use onceward_tests::{Database, Engine, Fsync, Process, Proxy, free_port, probe::listen};
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{service::Routes, transport::Channel};

use crate::{books, provider::Provider};

/// How long anything may take once faults have stopped: many leases and timeouts.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub servers: Vec<Server>,
    pub database: Database,
    pub provider: Provider,
    _provider_task: JoinSet<()>,
}

pub struct Server {
    /// Between the clients and this server.
    pub front: Proxy,
    /// Between this server and the database, unless that is a file.
    pub back: Option<Proxy>,
    address: SocketAddr,
    arguments: Vec<String>,
    process: Mutex<Option<Process>>,
}

impl Cluster {
    /// `flags` go to each server's command line.
    pub async fn start(engine: Engine, servers: usize, flags: &[String]) -> anyhow::Result<Self> {
        anyhow::ensure!(engine != Engine::PgBouncer, "the fault test connects to its database directly");
        let database = Database::private(engine, Fsync::Off).await;
        books::create(&database).await;
        let provider = Provider::default();
        let (provider_address, task) = listen(0, Routes::new(ProviderServer::new(provider.clone())));

        let mut cluster = Self { servers: Vec::new(), database, provider, _provider_task: task };
        for _ in 0..servers {
            let (database, address) =
                (&cluster.database, SocketAddr::from((Ipv4Addr::LOCALHOST, free_port())));
            let back = if engine == Engine::Sqlite { None } else { Some(database.proxy().await) };
            let url = back.as_ref().map_or_else(|| database.url(), |proxy| database.url_through(proxy));
            let arguments =
                [&[address.port().to_string(), url, format!("http://{provider_address}")], flags].concat();
            let server =
                Server { front: Proxy::start(address).await, back, address, arguments, process: None.into() };
            server.start().await;
            cluster.servers.push(server);
        }
        Ok(cluster)
    }
}

impl Server {
    /// Starts the process, and waits until it listens.
    pub async fn start(&self) {
        let program = env::current_exe().expect("this program has a path");
        let process = Process::spawn(Command::new(program).arg("serve").args(&self.arguments));
        *self.process.lock().unwrap() = Some(process);
        let listening = async {
            while TcpStream::connect(self.address).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(3 * PATIENCE, listening)
            .await
            .expect("the server starts; with ONCEWARD_LOG=1 it says why not");
    }

    /// SIGKILL.
    pub fn kill(&self) {
        let mut process = self.process.lock().unwrap().take().expect("the server was started");
        assert_eq!(process.exited(), None, "a server died by itself");
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("the server was started").signal(signal);
    }

    /// On a connection of its own, past the proxy.
    pub fn control(&self) -> ControlClient<Channel> {
        ControlClient::new(channel(self.address))
    }

    pub async fn usage(&self) -> anyhow::Result<Usage> {
        Ok(timeout(PATIENCE, self.control().get_usage(Empty {})).await??.into_inner())
    }
}

pub fn channel(address: SocketAddr) -> Channel {
    Channel::from_shared(format!("http://{address}")).expect("the URL is valid").connect_lazy()
}
