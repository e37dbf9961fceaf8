//! The second service. It knows nothing of the outbox: its method is idempotent, and that is enough.

use std::{future::pending, net::SocketAddr, path::Path};

use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use onceward::{Result, Runtime};
use tonic::{
    Request, Response,
    transport::{Server, server::TcpIncoming},
};
use tower::util::ThenLayer;

use crate::{
    database::{self, Connection},
    proto::{
        InvoiceCreatedRequest, InvoiceCreatedResponse,
        notifier_service_server::{NotifierService, NotifierServiceServer},
    },
};

pub struct Notifier;

#[onceward::service]
impl NotifierService for Notifier {
    async fn invoice_created(
        &self,
        request: Request<InvoiceCreatedRequest>,
        tx: &mut Connection,
    ) -> Result<Response<InvoiceCreatedResponse>> {
        let InvoiceCreatedRequest { invoice_id, customer, .. } = request.into_inner();
        let row = notices::text.eq(format!("{customer} has a new invoice, {invoice_id}"));
        diesel::insert_into(notices::table).values(row).execute(tx).await?;
        Ok(Response::new(InvoiceCreatedResponse {}))
    }
}

/// Prints its address, and serves. If `is_mute`, it commits but never answers: the worst moment for a crash.
pub async fn serve(file: &Path, address: SocketAddr, is_mute: bool) -> anyhow::Result<()> {
    let pool = database::open(file, TABLES).await?;
    let runtime =
        Runtime::builder().database(pool).migrate().single_tenant().callers_share_keys().build().await?;
    let incoming = TcpIncoming::bind(address)?;
    println!("{}", incoming.local_addr()?);
    let mute = ThenLayer::new(move |reply| async move { if is_mute { pending().await } else { reply } });
    let service = NotifierServiceServer::new(runtime.wrap(Notifier));
    Ok(Server::builder().layer(mute).add_service(service).serve_with_incoming(incoming).await?)
}

/// It has no unique column, so only the key keeps a notice from being written twice.
pub const TABLES: &str = "CREATE TABLE IF NOT EXISTS notices (text TEXT NOT NULL)";

diesel::table! {
    notices (text) {
        text -> Text,
    }
}
