use diesel::{PgConnection, SqliteConnection};
use onceward_codegen_tests::shop::refunds_server::Refunds;
use onceward_codegen_tests::shop::{Item, Receipt};
use tonic::{Request, Response, Status};

struct OnPostgres;

#[onceward::service]
impl Refunds for OnPostgres {
    async fn ring(&self, _: Request<Item>, _: &mut PgConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

struct OnSqlite;

#[onceward::service]
impl Refunds for OnSqlite {
    async fn ring(&self, _: Request<Item>, _: &mut SqliteConnection) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

fn main() {}
