use onceward_codegen_tests::shop::catalog_server::{Catalog, CatalogServer};
use onceward_codegen_tests::shop::{Item, Receipt};
use tonic::{Request, Response, Status, transport::Server};

struct Shop;

#[onceward::service]
impl Catalog for Shop {
    async fn get(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn main() {
    Server::builder().add_service(CatalogServer::new(Shop));
}
