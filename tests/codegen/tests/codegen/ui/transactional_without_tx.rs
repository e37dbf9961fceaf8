use diesel_async::AsyncPgConnection;
use onceward_codegen_tests::shop::{Item, Receipt, refunds_server::Refunds, till_server::Till};
use tonic::{Request, Response, Status};

struct Shop;

#[onceward::service]
impl Refunds for Shop {
    async fn ring(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Till for Shop {
    async fn ring(&self, _: Request<Item>, _: &mut AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }

    async fn void(&self, _: Request<Item>, tx: &AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn main() {}
