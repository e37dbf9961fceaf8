//! The server processes of both services, with a proxy on each side of each.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    sync::Mutex,
    time::Duration,
};

use nix::sys::signal::Signal;
use onceward_test_protos::faults::{
    Empty, Usage, control_client::ControlClient, partner_plain_server::PartnerServer,
    provider_plain_server::ProviderServer,
};
use onceward_tests::{Disk, Engine, Fsync, Process, Proxy, free_port, probe::listen};
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{
    service::Routes,
    transport::{Channel, Endpoint},
};

use crate::{
    databases::{Databases, Service},
    partner::Partner,
    provider::Provider,
    stalls::Excuses,
};

/// How long anything may take once faults have stopped: many leases and timeouts.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// What a cluster is made of.
pub struct Layout {
    pub engine: Engine,
    pub fsync: Fsync,
    pub standby: bool,
    pub citus: bool,
    /// Whether the databases are on a [`Disk`] that can be filled.
    pub own_disk: bool,
    pub banks: usize,
    /// With none, the banks serve only the methods that need nothing but dedup.
    pub clearings: usize,
    /// For the command line of each server.
    pub flags: Vec<String>,
}

impl Layout {
    /// Banks alone, on one database server.
    pub fn banks(engine: Engine, banks: usize, flags: Vec<String>) -> Self {
        Self {
            engine,
            fsync: Fsync::Off,
            standby: false,
            citus: false,
            own_disk: false,
            banks,
            clearings: 0,
            flags,
        }
    }
}

pub struct Cluster {
    /// The banks come first.
    pub servers: Vec<Server>,
    pub databases: Databases,
    pub provider: Provider,
    pub partner: Partner,
    /// The way to each service's database for the operator, whom only a fault of the database itself affects.
    pub operator_links: [Link; 2],
    pub disk: Option<Disk>,
    _provider_task: JoinSet<()>,
}

pub struct Server {
    pub service: Service,
    /// Between its callers and this server.
    pub front: Proxy,
    pub back: Link,
    pub excuses: Excuses,
    address: SocketAddr,
    arguments: Vec<String>,
    process: Mutex<Option<Process>>,
}

/// One user's way to a database.
pub struct Link {
    pub url: String,
    /// SQLite has none.
    pub proxy: Option<Proxy>,
}

impl Cluster {
    pub async fn start(layout: Layout) -> anyhow::Result<Self> {
        let Layout { engine, fsync, standby, citus, own_disk, banks, clearings, mut flags } = layout;
        anyhow::ensure!(engine != Engine::PgBouncer, "the fault test connects to its database directly");
        anyhow::ensure!(!standby || engine == Engine::Postgres, "`--standby` needs `--engine postgres`");
        anyhow::ensure!(
            !citus || engine == Engine::Postgres && !standby,
            "`--citus` needs `--engine postgres`, and no standby"
        );
        anyhow::ensure!(!(own_disk && (standby || citus)), "`--full-disk` needs a database with one server");
        let disk = own_disk.then(Disk::mount);
        let databases = Databases::start(engine, fsync, citus).await;
        if standby {
            databases.add_standby().await;
            flags.push("--synchronous-replays".into());
        }
        let (provider, partner) = (Provider::default(), Partner::default());
        let remotes = Routes::new(ProviderServer::new(provider.clone()))
            .add_service(PartnerServer::new(partner.clone()));
        let (provider_address, task) = listen(0, remotes);

        let mut servers = Vec::new();
        for service in [vec![Service::Bank; banks], vec![Service::Clearing; clearings]].concat() {
            let mut server = Server::new(service, &databases, provider_address).await;
            server.arguments.extend_from_slice(&flags);
            servers.push(server);
        }
        let (banks, clearings) = servers.split_at_mut(banks);
        introduce(banks, clearings, "--clearing-url");
        introduce(clearings, banks, "--bank-url");
        for server in &servers {
            server.start().await;
        }
        let operator_links =
            [Link::to(&databases, Service::Bank).await, Link::to(&databases, Service::Clearing).await];
        Ok(Self { servers, databases, provider, partner, operator_links, disk, _provider_task: task })
    }

    /// Sends every new connection to `primary`, as a changed DNS name does. Open ones stay where they are.
    pub fn redirect(&self, primary: SocketAddr) {
        let links = self.servers.iter().map(|server| &server.back).chain(&self.operator_links);
        links.flat_map(|link| &link.proxy).for_each(|proxy| proxy.retarget(primary));
    }
}

/// Gives each of `senders` one of `receivers` to relay to.
fn introduce(senders: &mut [Server], receivers: &[Server], flag: &str) {
    for (sender, receiver) in senders.iter_mut().zip(receivers.iter().cycle()) {
        sender.arguments.push(format!("{flag}=http://{}", receiver.front.address()));
    }
}

impl Link {
    async fn to(databases: &Databases, service: Service) -> Self {
        let database = databases.of(service);
        let proxy = if database.engine() == Engine::Sqlite { None } else { Some(database.proxy().await) };
        Self {
            url: proxy.as_ref().map_or_else(|| database.url(), |proxy| database.url_through(proxy)),
            proxy,
        }
    }
}

impl Server {
    async fn new(service: Service, databases: &Databases, provider: SocketAddr) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let (front, back) = (Proxy::start(address).await, Link::to(databases, service).await);
        let arguments = vec![address.port().to_string(), back.url.clone(), format!("http://{provider}")];
        let (excuses, process) = Default::default();
        Self { service, front, back, excuses, address, arguments, process }
    }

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

    /// A connection of its own, past the proxy.
    pub fn direct_channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address)).expect("the URL is valid").connect_lazy()
    }

    pub fn control(&self) -> ControlClient<Channel> {
        ControlClient::new(self.direct_channel())
    }

    pub async fn usage(&self) -> anyhow::Result<Usage> {
        Ok(timeout(PATIENCE, self.control().get_usage(Empty {})).await??.into_inner())
    }
}

/// A channel that gives up on a connection that has gone silent, and makes another.
pub fn channel(url: &str) -> Channel {
    let endpoint = Endpoint::from_shared(url.to_owned()).expect("the URL is valid");
    endpoint
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(4))
        .connect_lazy()
}
