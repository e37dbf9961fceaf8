use diesel_async::AsyncPgConnection;
use onceward::{Reservation, Runtime};
use onceward_codegen_tests::travel::flights_server::{Flights, FlightsServer};
use onceward_codegen_tests::travel::{Ticket, Trip};
use tonic::{Request, Response, Status, transport::Server};

struct Desk;

#[onceward::service]
impl Flights for Desk {
    async fn book(&self, _: Request<Trip>, _: &Reservation<AsyncPgConnection>) -> Result<Response<Ticket>, Status> {
        Ok(Response::new(Ticket::default()))
    }
}

fn only_wrapped(runtime: Runtime<AsyncPgConnection>) {
    Server::builder().add_service(FlightsServer::new(runtime.wrap(Desk)));
}

fn bare_handlers() {
    Server::builder().add_service(FlightsServer::new(Desk));
}

fn main() {}
