//! The faults that must be made from inside a server, and the figures that only it knows.

use std::{
    fs,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use onceward::{Connection, Runtime};
use onceward_test_protos::faults::{
    Dump, Empty, FillPoolRequest, PanicRequest, Usage, control_server::Control,
};
use tokio::runtime::Handle;
use tonic::{Request, Response, Status};

use super::{
    POOL_SIZE,
    pool::{self, ServerPool},
    spans::OpenSpans,
    teller::Teller,
};

pub struct Controls<C: Connection> {
    pub pool: Arc<dyn ServerPool>,
    pub runtime: Runtime<C>,
    pub teller: Arc<Teller>,
    pub spans: OpenSpans,
}

#[tonic::async_trait]
impl<C: Connection> Control for Controls<C> {
    async fn fill_pool(&self, request: Request<FillPoolRequest>) -> Result<Response<Empty>, Status> {
        pool::hold(&*self.pool, Duration::from_millis(request.get_ref().millis)).await;
        Ok(Response::new(Empty {}))
    }

    async fn panic(&self, request: Request<PanicRequest>) -> Result<Response<Empty>, Status> {
        self.teller.panics_due.fetch_add(request.get_ref().handlers, Relaxed);
        Ok(Response::new(Empty {}))
    }

    async fn get_usage(&self, _: Request<Empty>) -> Result<Response<Usage>, Status> {
        Ok(Response::new(Usage {
            // Only Linux has `/proc`. The commands that judge these two refuse a zero.
            resident_kib: resident_kib().unwrap_or(0),
            descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64,
            tasks: Handle::current().metrics().num_alive_tasks() as u64,
            calls_in_flight: self.runtime.in_flight() as u64,
            connections_in_use: (self.pool.in_use() + self.pool.waiting()) as u64,
        }))
    }

    async fn get_dump(&self, _: Request<Empty>) -> Result<Response<Dump>, Status> {
        let totals = format!(
            "{} calls in flight, {} tasks; {} of {POOL_SIZE} connections in use, and {} queued in the pool",
            self.runtime.in_flight(),
            Handle::current().metrics().num_alive_tasks(),
            self.pool.in_use(),
            self.pool.waiting(),
        );
        Ok(Response::new(Dump { lines: [vec![totals], self.spans.describe()].concat() }))
    }
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}
