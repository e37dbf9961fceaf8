use diesel_async::{AsyncPgConnection, sync_connection_wrapper::SyncConnectionWrapper};
use onceward_codegen_tests::shop::{Item, Receipt, refunds_server::Refunds, till_server::Till};
use tonic::{Request, Response, Status};

type Sqlite = SyncConnectionWrapper<diesel::SqliteConnection>;

struct Shop;

#[onceward::service]
impl Till for Shop {
    async fn ring(&self, _: Request<Item>, _: &mut AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }

    async fn void(&self, _: Request<Item>, _: &mut Sqlite) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Refunds for Shop {
    async fn ring(&self, _: Request<Item>, _: &mut String) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn main() {}
