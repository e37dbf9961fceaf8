use onceward::{Blocking, Reservation, Runtime};
use onceward_codegen_tests::shop::courier_server::{Courier, CourierServer};
use onceward_codegen_tests::shop::refunds_server::{Refunds, RefundsServer};
use onceward_codegen_tests::shop::{Item, Receipt};
use tonic::{Request, Response, Status, transport::Server};

struct Shop;

#[onceward::service]
impl Refunds for Shop {
    async fn ring(&self, _: Request<Item>, _: &mut sqlx::PgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Courier for Shop {
    async fn ship(&self, _: Request<Item>, _: &Reservation<diesel::PgConnection>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn on_r2d2(runtime: Runtime<Blocking<diesel::PgConnection>>) {
    Server::builder().add_service(RefundsServer::new(runtime.wrap(Shop)));
    Server::builder().add_service(CourierServer::new(runtime.wrap(Shop)));
}

fn on_diesel_async(runtime: Runtime<diesel_async::AsyncPgConnection>) {
    Server::builder().add_service(RefundsServer::new(runtime.wrap(Shop)));
}

fn main() {}
