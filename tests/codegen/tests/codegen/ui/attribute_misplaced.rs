use onceward_codegen_tests::shop::{Item, Receipt, catalog_server::Catalog, no_policy_server::NoPolicy};
use tonic::{Request, Response, Status};

struct Forgotten;

impl Catalog for Forgotten {
    async fn get(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

struct Boxed;

#[tonic::async_trait]
#[onceward::service]
impl Catalog for Boxed {
    async fn get(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

struct Shop;

#[onceward::service(timeout = "5s")]
impl Catalog for Shop {
    async fn get(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Shop {}

#[onceward::service]
impl NoPolicy for Shop {
    async fn get(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn main() {}
