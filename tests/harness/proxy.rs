//! A loopback TCP proxy that fails as networks do.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use crate::soon;

/// The longest pattern that is found when it straddles two reads.
const OVERLAP: usize = 64;

/// PostgreSQL's answer to the write fence that goes with BEGIN. It commits no work, so it springs no trap for a COMMIT.
const FENCE_TAGS: &[u8] = b"COMMIT\0C\0\0\0\x0aRESET";

/// Which way bytes flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// What happens to the connection on which a pattern shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// It is closed, and the bytes that held the pattern are lost.
    Cut,
    /// The bytes get through, and it is closed in place of passing on the answer to them.
    CutReply,
    /// The bytes and all behind them are held until [`Proxy::resume`].
    Stall,
}

/// Passes connections on to one address. Dropping it closes them all.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _listener: JoinSet<()>,
}

/// A pattern that the proxy is watching for.
pub struct Trap(oneshot::Receiver<()>);

#[derive(Default)]
struct Shared {
    weather: watch::Sender<Weather>,
    traps: Mutex<Vec<Armed>>,
    round_trips: AtomicU64,
    connects: AtomicU64,
}

#[derive(Clone, Copy, Default)]
struct Weather {
    /// Where new connections go, if not to the first target.
    target: Option<SocketAddr>,
    connect_delay: Duration,
    delay: [Duration; 2],
    stalled: [bool; 2],
    down: bool,
    /// Whether new connections are black-holed from the start.
    black_holing: bool,
    cuts: u64,
    black_holes: u64,
    resumes: u64,
}

struct Armed {
    direction: Direction,
    pattern: Vec<u8>,
    act: Act,
    sprung: oneshot::Sender<()>,
}

impl Proxy {
    /// Listens on a free port, and passes everything on to `target` until told otherwise.
    pub async fn start(target: SocketAddr) -> Self {
        assert!(target.ip().is_loopback(), "the proxy stays on loopback");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let address = listener.local_addr().expect("the listener is bound");
        let (shared, mut task) = (Arc::<Shared>::default(), JoinSet::new());
        task.spawn(accept(listener, target, shared.clone()));
        Self { address, shared, _listener: task }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.shared.weather.send_modify(|weather| weather.cuts += 1);
    }

    /// Closes every connection, new ones too, until [`resume`](Self::resume).
    pub fn go_down(&self) {
        self.shared.weather.send_modify(|weather| weather.down = true);
        self.cut();
    }

    /// Has the connections that are open now lose all that they carry, for good. So does a firewall
    /// that has forgotten them.
    pub fn black_hole(&self) {
        self.shared.weather.send_modify(|weather| weather.black_holes += 1);
    }

    /// [Black-holes](Self::black_hole) every connection, and those that are made before [`resume`](Self::resume).
    pub fn black_hole_all(&self) {
        self.shared.weather.send_modify(|weather| weather.black_holing = true);
        self.black_hole();
    }

    /// Sends new connections to `target`, as a load balancer or a changed DNS name does.
    pub fn retarget(&self, target: SocketAddr) {
        assert!(target.ip().is_loopback(), "the proxy stays on loopback");
        self.shared.weather.send_modify(|weather| weather.target = Some(target));
    }

    /// Makes each new connection wait this long before it gets through.
    pub fn delay_connects(&self, delay: Duration) {
        self.shared.weather.send_modify(|weather| weather.connect_delay = delay);
    }

    /// Holds all that flows one way, a close included, until [`resume`](Self::resume).
    pub fn stall(&self, direction: Direction) {
        self.shared.weather.send_modify(|weather| weather.stalled[direction as usize] = true);
    }

    /// Ends every stall and outage. Delays stay.
    pub fn resume(&self) {
        self.shared.weather.send_modify(|weather| {
            let resumes = weather.resumes + 1;
            *weather = Weather { stalled: [false; 2], down: false, black_holing: false, resumes, ..*weather };
        });
    }

    /// Adds latency one way, without limiting throughput. Timers round up to a millisecond.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.shared.weather.send_modify(|weather| weather.delay[direction as usize] = delay);
    }

    /// Acts once, on the first connection where `pattern` flows in `direction`.
    pub fn on(&self, direction: Direction, pattern: &[u8], act: Act) -> Trap {
        assert!((1..=OVERLAP).contains(&pattern.len()));
        let (sprung, trap) = oneshot::channel();
        self.shared.traps.lock().unwrap().push(Armed { direction, pattern: pattern.to_vec(), act, sprung });
        Trap(trap)
    }

    /// How often a client has spoken first or after hearing from its server. Set a
    /// [delay](Self::delay), or an early answer can split a pipeline in two.
    pub fn round_trips(&self) -> u64 {
        self.shared.round_trips.load(SeqCst)
    }

    /// How many connections clients have made to it.
    pub fn connects(&self) -> u64 {
        self.shared.connects.load(SeqCst)
    }
}

impl Trap {
    /// Waits until the pattern has shown.
    pub async fn sprung(self) {
        soon("the proxy sees its pattern", self.wait()).await;
    }

    /// The same as [`sprung`](Self::sprung), with no time limit.
    pub async fn wait(self) {
        self.0.await.expect("the proxy is still watching");
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, shared: Arc<Shared>) {
    let mut links = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.expect("the proxy can accept");
        while links.try_join_next().is_some() {}
        shared.connects.fetch_add(1, SeqCst);
        let at_start = *shared.weather.borrow();
        if !at_start.down {
            let (answered, doomed) = (true.into(), Default::default());
            let link = Link { shared: shared.clone(), at_start, answered, doomed };
            links.spawn(link.run(client, at_start.target.unwrap_or(target)));
        }
    }
}

/// One client's connection.
struct Link {
    shared: Arc<Shared>,
    /// The proxy's state when the client connected.
    at_start: Weather,
    /// Whether the server spoke last.
    answered: AtomicBool,
    /// For each direction, whether its next bytes close the connection.
    doomed: [AtomicBool; 2],
}

impl Link {
    async fn run(self, mut client: TcpStream, target: SocketAddr) {
        if !self.at_start.connect_delay.is_zero() {
            sleep(self.at_start.connect_delay).await;
        }
        let Ok(mut server) = TcpStream::connect(target).await else { return };
        _ = (client.set_nodelay(true), server.set_nodelay(true));
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = self.until(|weather| weather.cuts != self.at_start.cuts) => {}
            () = self.carry(Direction::ToServer, from_client, to_server) => {}
            () = self.carry(Direction::ToClient, from_server, to_client) => {}
        }
    }

    /// Ends when the connection should close.
    async fn carry(&self, direction: Direction, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let (sender, mut in_transit) = mpsc::channel(1024);
        let read = async move {
            let mut buffer = vec![0; 16 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                if direction == Direction::ToServer && self.answered.swap(false, SeqCst) {
                    self.shared.round_trips.fetch_add(1, SeqCst);
                }
                let delay = self.shared.weather.borrow().delay[direction as usize];
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                _ = sender.send((due, buffer[..length].to_vec())).await;
            }
            drop(sender);
            std::future::pending::<()>().await;
        };
        let write = async {
            let mut recent = Vec::new();
            loop {
                let next = in_transit.recv().await;
                self.until(|weather| !weather.stalled[direction as usize] && !self.is_black_holed(weather))
                    .await;
                let Some((due, bytes)) = next else { return };
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                if !self.may_pass(direction, &mut recent, &bytes).await {
                    return;
                }
                self.answered.fetch_or(direction == Direction::ToClient, SeqCst);
                if to.write_all(&bytes).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = read => {}
            () = write => {}
        }
    }

    fn is_black_holed(&self, now: &Weather) -> bool {
        self.at_start.black_holing || now.black_holes != self.at_start.black_holes
    }

    async fn may_pass(&self, direction: Direction, recent: &mut Vec<u8>, bytes: &[u8]) -> bool {
        let resumes = self.shared.weather.borrow().resumes;
        match self.spring(direction, recent, bytes) {
            Some(Act::Cut) => return false,
            Some(Act::CutReply) => self.doomed[1 - direction as usize].store(true, SeqCst),
            Some(Act::Stall) => self.until(|weather| weather.resumes != resumes).await,
            None => {}
        }
        !self.doomed[direction as usize].load(SeqCst)
    }

    /// Springs the first trap whose pattern ends within `bytes`.
    fn spring(&self, direction: Direction, recent: &mut Vec<u8>, bytes: &[u8]) -> Option<Act> {
        recent.drain(..recent.len().saturating_sub(OVERLAP));
        let seen = recent.len();
        recent.extend(bytes);
        let shows = |pattern: &[u8]| {
            let mut tails =
                (seen.saturating_sub(pattern.len() - 1)..recent.len()).map(|start| &recent[start..]);
            tails.any(|tail| tail.starts_with(pattern) && !tail.starts_with(FENCE_TAGS))
        };
        let mut traps = self.shared.traps.lock().unwrap();
        let index = traps.iter().position(|trap| trap.direction == direction && shows(&trap.pattern))?;
        let trap = traps.remove(index);
        _ = trap.sprung.send(());
        Some(trap.act)
    }

    async fn until(&self, condition: impl FnMut(&Weather) -> bool) {
        _ = self.shared.weather.subscribe().wait_for(condition).await;
    }
}
