use onceward_codegen_tests::shop::{Item, Receipt, courier_server::Courier};
use tonic::{Request, Response, Status};

struct Without;

#[onceward::service]
impl Courier for Without {
    async fn ship(&self, _: Request<Item>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

struct Other;

#[onceward::service]
impl Courier for Other {
    async fn ship(&self, _: Request<Item>, _: &String) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn main() {}
