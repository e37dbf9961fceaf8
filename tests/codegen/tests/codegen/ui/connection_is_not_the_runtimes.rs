use diesel_async::{AsyncPgConnection, sync_connection_wrapper::SyncConnectionWrapper};
use onceward::{Reservation, Runtime};
use onceward_codegen_tests::shop::courier_server::{Courier, CourierServer};
use onceward_codegen_tests::shop::refunds_server::{Refunds, RefundsServer};
use onceward_codegen_tests::shop::{Item, Receipt};
use tonic::{Request, Response, Status, transport::Server};

type Sqlite = SyncConnectionWrapper<diesel::SqliteConnection>;

struct Shop;

#[onceward::service]
impl Refunds for Shop {
    async fn ring(&self, _: Request<Item>, _: &mut AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Courier for Shop {
    async fn ship(&self, _: Request<Item>, _: &Reservation<AsyncPgConnection>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn on_another_engine(runtime: Runtime<Sqlite>) {
    Server::builder().add_service(RefundsServer::new(runtime.wrap(Shop)));
    Server::builder().add_service(CourierServer::new(runtime.wrap(Shop)));
}

fn with_no_database() {
    Server::builder().add_service(RefundsServer::new(Runtime::in_memory().wrap(Shop)));
}

fn main() {}
