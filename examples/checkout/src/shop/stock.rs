//! The local job that undoes a hold on stock. Its method is deduplicated, so it runs once however often it is sent.

use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use onceward::Result;
use tonic::{Request, Response};

use super::tables::stock;
use crate::{
    database::Connection,
    proto::{RestockRequest, RestockResponse, stock_service_server::StockService},
};

pub struct Stock;

#[onceward::service]
impl StockService for Stock {
    async fn restock(
        &self,
        request: Request<RestockRequest>,
        tx: &mut Connection,
    ) -> Result<Response<RestockResponse>> {
        let RestockRequest { item, quantity, .. } = request.into_inner();
        let restocked = stock::units.eq(stock::units + i64::from(quantity));
        diesel::update(stock::table.find(item)).set(restocked).execute(tx).await?;
        Ok(Response::new(RestockResponse {}))
    }
}
