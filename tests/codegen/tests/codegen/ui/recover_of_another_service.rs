use diesel_async::AsyncPgConnection;
use onceward::{Reservation, Runtime};
use onceward_codegen_tests::travel::flights_server::{Flights, FlightsServer};
use onceward_codegen_tests::travel::hotels_server::{self, Hotels};
use onceward_codegen_tests::travel::{Ticket, Trip};
use tonic::{Request, Response, Status, transport::Server};

struct Desk;

#[onceward::service]
impl Flights for Desk {
    async fn book(&self, _: Request<Trip>, _: &Reservation<AsyncPgConnection>) -> Result<Response<Ticket>, Status> {
        Ok(Response::new(Ticket::default()))
    }
}

#[onceward::service]
impl Hotels for Desk {
    async fn book(&self, _: Request<Trip>, _: &Reservation<AsyncPgConnection>) -> Result<Response<Ticket>, Status> {
        Ok(Response::new(Ticket::default()))
    }
}

async fn serve(runtime: Runtime<AsyncPgConnection>) {
    let hotels = hotels_server::recover(runtime.wrap(Desk)).await.unwrap();
    Server::builder().add_service(FlightsServer::new(hotels));
}

fn main() {}
