use onceward::{Reservation, Runtime};
use onceward_codegen_tests::travel::flights_server::{self, Flights};
use onceward_codegen_tests::travel::{Ticket, Trip};
use tonic::{Request, Response, Status};

struct Desk;

#[onceward::service]
impl Flights for Desk {
    async fn book(&self, _: Request<Trip>, _: &Reservation) -> Result<Response<Ticket>, Status> {
        Ok(Response::new(Ticket::default()))
    }
}

async fn start() {
    flights_server::recover(Runtime::in_memory().wrap(Desk)).await.unwrap();
}

fn main() {}
