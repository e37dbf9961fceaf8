use diesel_async::{AsyncPgConnection, sync_connection_wrapper::SyncConnectionWrapper};
use onceward::{Reservation, Runtime};
use onceward_codegen_tests::travel::flights_server::{self, Flights};
use onceward_codegen_tests::travel::{Ticket, Trip};
use tonic::{Request, Response, Status};

type Sqlite = SyncConnectionWrapper<diesel::SqliteConnection>;

struct Desk;

#[onceward::service]
impl Flights for Desk {
    async fn book(&self, _: Request<Trip>, _: &Reservation<AsyncPgConnection>) -> Result<Response<Ticket>, Status> {
        Ok(Response::new(Ticket::default()))
    }
}

async fn start(runtime: Runtime<Sqlite>) {
    flights_server::recover(runtime.wrap(Desk)).await.unwrap();
}

fn main() {}
