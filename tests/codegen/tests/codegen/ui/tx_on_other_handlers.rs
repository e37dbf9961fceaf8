use diesel_async::AsyncPgConnection;
use onceward_codegen_tests::shop::{Item, Receipt, bell_server::Bell, catalog_server::Catalog};
use onceward_codegen_tests::shop::{courier_server::Courier, feed_server::Feed};
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

struct Shop;

#[onceward::service]
impl Catalog for Shop {
    async fn get(&self, _: Request<Item>, tx: &mut AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Bell for Shop {
    async fn chime(&self, _: Request<Item>, tx: &mut AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Courier for Shop {
    async fn ship(&self, _: Request<Item>, tx: &mut AsyncPgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Feed for Shop {
    type WatchStream = BoxStream<Receipt>;
    type HaggleStream = BoxStream<Receipt>;

    async fn watch(&self, _: Request<Item>, tx: &mut AsyncPgConnection) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::aborted(""))
    }

    async fn import(&self, _: Request<Streaming<Item>>) -> Result<Response<Receipt>, Status> {
        Err(Status::aborted(""))
    }

    async fn haggle(&self, _: Request<Streaming<Item>>) -> Result<Response<Self::HaggleStream>, Status> {
        Err(Status::aborted(""))
    }
}

fn main() {}
