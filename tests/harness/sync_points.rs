//! Named points in a handler's script, by which a test sees how far handlers have come and holds
//! them there. A handler passes a mark at once, and waits at a gate until the test opens it.
//!
//! The counts live in the test's process, so they cover every server and survive its crash.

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

/// Counts visits to marks and gates, and opens gates. Clones share them.
#[derive(Clone, Default)]
pub struct SyncPoints {
    registry: Registry,
    server: Arc<OnceLock<(String, JoinSet<()>)>>,
}

#[derive(Clone, Default)]
pub(crate) struct Registry(watch::Sender<BTreeMap<String, Point>>);

#[derive(Clone, Copy, Default)]
struct Point {
    visits: usize,
    waiting: usize,
    open: bool,
}

impl SyncPoints {
    /// How many handlers have begun.
    pub fn runs(&self) -> usize {
        self.visits(RUN)
    }

    /// How often handlers have come to a mark or gate.
    pub fn visits(&self, name: &str) -> usize {
        self.registry.0.borrow().get(name).map_or(0, |point| point.visits)
    }

    /// How many handlers are at a gate now.
    pub fn waiting(&self, gate: &str) -> usize {
        self.registry.0.borrow().get(gate).map_or(0, |point| point.waiting)
    }

    /// The distinct keys that [`remote`](crate::script::remote) calls with this label have carried.
    pub fn remote_keys(&self, label: &str) -> Vec<String> {
        let prefix = format!("{label}:");
        self.registry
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
        soon(&format!("{count} reach `{name}`"), self.registry.until(name, |point| point.visits >= count))
            .await;
    }

    /// Waits until no handler is at a gate. If it is shut, they have been stopped.
    pub async fn no_waiters(&self, gate: &str) {
        soon(&format!("nobody waits at `{gate}`"), self.registry.until(gate, |point| point.waiting == 0))
            .await;
    }

    /// Opens a gate for good.
    pub fn open(&self, gate: &str) {
        self.registry.change(gate, |point| point.open = true);
    }

    pub(crate) fn link(&self) -> SyncLink {
        SyncLink::InProcess(self.registry.clone())
    }

    /// The URL that child processes report to.
    pub(crate) fn url(&self) -> String {
        let (url, _) = self.server.get_or_init(|| {
            let (address, task) =
                listen(0, Routes::new(board_server::BoardServer::new(self.registry.clone())));
            (format!("http://{address}"), task)
        });
        url.clone()
    }
}

impl Registry {
    fn change(&self, name: &str, change: impl FnOnce(&mut Point)) {
        self.0.send_modify(|points| change(points.entry(name.to_owned()).or_default()));
    }

    async fn until(&self, name: &str, condition: impl Fn(Point) -> bool) {
        _ = self
            .0
            .subscribe()
            .wait_for(|points| condition(points.get(name).copied().unwrap_or_default()))
            .await;
    }

    async fn arrive(&self, name: &str, wait: bool) {
        struct Waiter<'a>(&'a Registry, &'a str);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.change(self.1, |point| point.waiting -= 1);
            }
        }

        self.change(name, |point| {
            *point = Point { visits: point.visits + 1, waiting: point.waiting + 1, ..*point }
        });
        let _waiter = Waiter(self, name);
        if wait {
            self.until(name, |point| point.open).await;
        }
    }
}

#[tonic::async_trait]
impl board_server::Board for Registry {
    async fn visit(&self, request: Request<VisitRequest>) -> Result<Response<VisitResponse>, Status> {
        self.arrive(&request.get_ref().name, request.get_ref().wait).await;
        Ok(Response::new(VisitResponse {}))
    }
}

/// A handler's way to the sync points, from the test's process or from a child.
#[derive(Clone)]
pub(crate) enum SyncLink {
    InProcess(Registry),
    OverGrpc(BoardClient<Channel>),
}

impl SyncLink {
    pub(crate) fn to(url: &str) -> Self {
        Self::OverGrpc(BoardClient::new(
            Endpoint::new(url.to_owned()).expect("the URL is valid").connect_lazy(),
        ))
    }

    pub(crate) async fn visit(&self, name: &str, wait: bool) -> Result<(), Status> {
        match self {
            Self::InProcess(points) => points.arrive(name, wait).await,
            Self::OverGrpc(client) => {
                _ = client.clone().visit(VisitRequest { name: name.to_owned(), wait }).await?;
            }
        }
        Ok(())
    }
}
