//! Where handlers leave marks and wait at gates. It lives in the test's process, so it adds up
//! every server's handlers and survives their crashes.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use onceward_test_protos::probe::{VisitRequest, VisitResponse, board_client::BoardClient, board_server};
use tokio::{sync::watch, task::JoinSet};
use tonic::{
    Request, Response, Status,
    service::Routes,
    transport::{Channel, Endpoint},
};

use crate::{probe::listen, soon};

/// The mark that every handler leaves as it begins.
pub(crate) const RUN: &str = "run";

/// Counts marks and holds gates, by name. Clones share them.
#[derive(Clone, Default)]
pub struct Board {
    spots: Spots,
    server: Arc<OnceLock<(String, JoinSet<()>)>>,
}

#[derive(Clone, Default)]
pub(crate) struct Spots(watch::Sender<BTreeMap<String, Spot>>);

#[derive(Clone, Copy, Default)]
struct Spot {
    visits: usize,
    waiting: usize,
    open: bool,
}

impl Board {
    /// How many handlers have begun.
    pub fn runs(&self) -> usize {
        self.visits(RUN)
    }

    /// How often handlers have come to a mark or gate.
    pub fn visits(&self, name: &str) -> usize {
        self.spots.0.borrow().get(name).map_or(0, |spot| spot.visits)
    }

    /// How many handlers are at a gate now.
    pub fn waiting(&self, gate: &str) -> usize {
        self.spots.0.borrow().get(gate).map_or(0, |spot| spot.waiting)
    }

    /// The distinct keys that [`remote`](crate::script::remote) calls with this label have carried.
    pub fn remote_keys(&self, label: &str) -> Vec<String> {
        let prefix = format!("{label}:");
        self.spots
            .0
            .borrow()
            .keys()
            .filter_map(|name| name.strip_prefix(&prefix))
            .map(str::to_owned)
            .collect()
    }

    /// Waits until a handler has come to a mark or gate.
    pub async fn reached(&self, name: &str) {
        self.reached_by(name, 1).await;
    }

    /// Waits until handlers have come to a mark or gate `count` times.
    pub async fn reached_by(&self, name: &str, count: usize) {
        soon(&format!("{count} reach `{name}`"), self.spots.until(name, |spot| spot.visits >= count)).await;
    }

    /// Waits until no handler is at a gate. If it is shut, they have been stopped.
    pub async fn deserted(&self, gate: &str) {
        soon(&format!("nobody waits at `{gate}`"), self.spots.until(gate, |spot| spot.waiting == 0)).await;
    }

    /// Opens a gate for good.
    pub fn open(&self, gate: &str) {
        self.spots.change(gate, |spot| spot.open = true);
    }

    pub(crate) fn link(&self) -> BoardLink {
        BoardLink::Near(self.spots.clone())
    }

    /// Where child processes find it.
    pub(crate) fn url(&self) -> String {
        let (url, _) = self.server.get_or_init(|| {
            let (address, task) = listen(0, Routes::new(board_server::BoardServer::new(self.spots.clone())));
            (format!("http://{address}"), task)
        });
        url.clone()
    }
}

impl Spots {
    fn change(&self, name: &str, change: impl FnOnce(&mut Spot)) {
        self.0.send_modify(|spots| change(spots.entry(name.to_owned()).or_default()));
    }

    async fn until(&self, name: &str, condition: impl Fn(Spot) -> bool) {
        _ = self
            .0
            .subscribe()
            .wait_for(|spots| condition(spots.get(name).copied().unwrap_or_default()))
            .await;
    }

    async fn arrive(&self, name: &str, wait: bool) {
        struct Waiter<'a>(&'a Spots, &'a str);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.change(self.1, |spot| spot.waiting -= 1);
            }
        }

        self.change(name, |spot| {
            *spot = Spot { visits: spot.visits + 1, waiting: spot.waiting + 1, ..*spot }
        });
        let _waiter = Waiter(self, name);
        if wait {
            self.until(name, |spot| spot.open).await;
        }
    }
}

#[tonic::async_trait]
impl board_server::Board for Spots {
    async fn visit(&self, request: Request<VisitRequest>) -> Result<Response<VisitResponse>, Status> {
        self.arrive(&request.get_ref().name, request.get_ref().wait).await;
        Ok(Response::new(VisitResponse {}))
    }
}

/// A handler's way to the board.
#[derive(Clone)]
pub(crate) enum BoardLink {
    Near(Spots),
    Far(BoardClient<Channel>),
}

impl BoardLink {
    pub(crate) fn to(url: &str) -> Self {
        Self::Far(BoardClient::new(Endpoint::new(url.to_owned()).expect("the URL is valid").connect_lazy()))
    }

    pub(crate) async fn visit(&self, name: &str, wait: bool) -> Result<(), Status> {
        match self {
            Self::Near(spots) => spots.arrive(name, wait).await,
            Self::Far(client) => {
                _ = client.clone().visit(VisitRequest { name: name.to_owned(), wait }).await?;
            }
        }
        Ok(())
    }
}
