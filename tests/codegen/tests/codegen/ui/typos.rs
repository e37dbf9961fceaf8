use onceward_codegen_tests::shop::{Item, Receipt, catalog_server::Catalog, refunds_methods, refunds_server::Refunds};
use tonic::{Request, Response, Status};

struct Shop;

#[onceward::service]
impl Refunds for Shop {
    async fn rign(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[onceward::service]
impl Catalog for Shop {
    async fn get(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt { total: "one" }))
    }
}

fn main() {
    onceward::Runtime::builder().timeout(refunds_methods::RIGN, None);
}
