//! Start-up and shutdown: a pool, a runtime over it, and an ordinary tonic server.

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use diesel_async::{
    SimpleAsyncConnection,
    pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool},
};
use onceward::Runtime;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    time::timeout,
};
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

use super::{Connection, SET_UP, bank::Bank};
use crate::{
    auth::{self, Caller},
    proto::{DESCRIPTORS, ledger_service_server::LedgerServiceServer},
};

/// As long as the longest method's timeout.
const GRACE: Duration = Duration::from_secs(10);

/// Starts all of the ledger but its port.
pub async fn start(database_url: &str) -> anyhow::Result<(Runtime<Connection>, Routes)> {
    let pool = Pool::builder(AsyncDieselConnectionManager::<Connection>::new(database_url)).build()?;
    pool.get().await.context("cannot open the database")?.batch_execute(SET_UP).await?;

    let runtime = Runtime::builder()
        .database(pool.clone())
        .migrate()
        .tenant(|call| call.extensions().get::<Caller>().map(|caller| caller.tenant.clone()))
        .caller(|call| call.extensions().get::<Caller>().map(|caller| caller.user.clone()))
        .build()
        .await?;
    let ledger = LedgerServiceServer::with_interceptor(runtime.wrap(Bank { pool }), auth::authenticate);
    Ok((runtime, Routes::new(ledger)))
}

pub async fn serve(listen: SocketAddr, database_url: &str) -> anyhow::Result<()> {
    let (runtime, ledger) = start(database_url).await?;
    let (_, health) = tonic_health::server::health_reporter();
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let incoming = TcpIncoming::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on {}", incoming.local_addr()?);
    let (stop, stopped) = oneshot::channel::<()>();
    let mut server = tokio::spawn(
        Server::builder()
            .add_routes(ledger)
            .add_service(health)
            .add_service(reflection)
            .serve_with_incoming_shutdown(incoming.with_nodelay(Some(true)), async { _ = stopped.await }),
    );
    tokio::select! {
        ended = &mut server => return Ok(ended??),
        _ = terminate.recv() => drop(stop),
        _ = interrupt.recv() => drop(stop),
    }

    // tonic waits for the calls that still have a caller, and the runtime for those that do not.
    // A stream may never end, so neither waits for ever.
    let (_, unfinished) = tokio::join!(timeout(GRACE, server), runtime.shutdown(GRACE));
    anyhow::ensure!(unfinished == 0, "{unfinished} calls did not finish in time");
    Ok(())
}
