//! Services with `recovery`: each shape of handler serves its callers, and is the one that a resumed call reaches.

use std::{sync::Arc, time::Duration};

use onceward::admin::{CallId, CallState};
use onceward::{Method, Reservation, ResponseExt, Result};
use onceward_codegen_tests::travel::{self, Ticket, Trip};
use onceward_codegen_tests::travel_stubs;
use tokio_stream::StreamExt;
use tonic::{Code, Request, Response, Status, service::Routes};

use crate::support::{Sqlite, Tally, add, serve};

struct Desk;

/// Leaves a call without an outcome, for recovery to resume.
fn fail_first_attempt<C>(reservation: &Reservation<C>) -> Result<()> {
    if reservation.attempt() == 1 { Err(Status::unavailable("not yet").into()) } else { Ok(()) }
}

fn ticket(total: i64) -> Response<Ticket> {
    Response::new(Ticket { total })
}

fn trip() -> Trip {
    Trip { request_id: "k".into(), price: 5 }
}

/// Waits until recovery has finished the call of `method` with the key of [`trip`].
async fn completion(tally: &Tally, method: Method) {
    let (admin, id) = (tally.runtime.admin(), CallId::new("", method, trip().request_id));
    let poll = async {
        while admin.call(id).await.unwrap().summary.state != CallState::Completed {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.expect("recovery finishes the call");
}

#[onceward::service]
impl travel::flights_server::Flights for Desk {
    async fn book(&self, request: Request<Trip>, reservation: &Reservation) -> Result<Response<Ticket>> {
        fail_first_attempt(reservation)?;
        Ok(ticket(request.get_ref().price))
    }
}

#[tokio::test]
async fn a_handler_without_steps_is_resumed() {
    use travel::{flights_client::FlightsClient, flights_methods, flights_server};

    let tally = Tally::new().await;
    let flights = flights_server::recover(tally.runtime.wrap(Desk)).await.unwrap();
    let mut client = FlightsClient::new(serve(Routes::new(flights_server::FlightsServer::new(flights))));
    assert_eq!(client.book(trip()).await.unwrap_err().code(), Code::Unavailable);
    completion(&tally, flights_methods::BOOK).await;
    let reply = client.book(trip()).await.unwrap();
    assert_eq!((reply.get_ref().total, reply.is_replay()), (5, true));
}

#[onceward::service]
impl travel::agency_server::Agency for Desk {
    type WatchStream = tokio_stream::Once<Result<Ticket, Status>>;

    async fn book(
        &self,
        request: Request<Trip>,
        reservation: &Reservation<Sqlite>,
    ) -> Result<Response<Ticket>> {
        let total = reservation.step("add", async |tx| Ok(add(tx, request.get_ref().price).await?)).await?;
        fail_first_attempt(reservation)?;
        Ok(ticket(total))
    }

    async fn recover(&self, request: Request<Trip>, reservation: &Reservation) -> Result<Response<Ticket>> {
        fail_first_attempt(reservation)?;
        Ok(ticket(-request.get_ref().price))
    }

    async fn hold(&self, _: Request<Trip>, _: &Reservation) -> Result<Response<Ticket>> {
        Ok(ticket(1))
    }

    async fn pay(&self, request: Request<Trip>, tx: &mut Sqlite) -> Result<Response<Ticket>> {
        Ok(ticket(add(tx, request.get_ref().price).await?))
    }

    async fn remind(&self, _: Request<Trip>) -> Result<Response<Ticket>> {
        Ok(ticket(2))
    }

    async fn quote(&self, _: Request<Trip>) -> Result<Response<Ticket>> {
        Ok(ticket(3))
    }

    async fn watch(&self, _: Request<Trip>) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(tokio_stream::once(Ok(Ticket { total: 4 }))))
    }
}

async fn agency(tally: &Tally) -> travel::agency_client::AgencyClient<tonic::transport::Channel> {
    let agency = travel::agency_server::recover(tally.runtime.wrap(Desk)).await.unwrap();
    travel::agency_client::AgencyClient::new(serve(Routes::new(travel::agency_server::AgencyServer::new(
        agency,
    ))))
}

#[tokio::test]
async fn each_method_is_resumed_by_its_own_handler_even_one_named_recover() {
    let tally = Tally::new().await;
    let mut client = agency(&tally).await;
    client.book(trip()).await.unwrap_err();
    client.recover(trip()).await.unwrap_err();
    completion(&tally, travel::agency_methods::BOOK).await;
    completion(&tally, travel::agency_methods::RECOVER).await;
    assert_eq!(client.book(trip()).await.unwrap().get_ref().total, 5);
    assert_eq!(client.recover(trip()).await.unwrap().get_ref().total, -5);
    assert_eq!(tally.total().await, 5);
}

#[tokio::test]
async fn streams_and_other_modes_are_served_beside_a_method_with_recovery() {
    let tally = Tally::new().await;
    let mut client = agency(&tally).await;
    for replay in [false, true] {
        let replies = [client.hold(trip()).await, client.remind(trip()).await, client.pay(trip()).await];
        let replies = replies.map(Result::unwrap).map(|reply| (reply.get_ref().total, reply.is_replay()));
        assert_eq!(replies, [(1, replay), (2, replay), (5, replay)]);
    }
    assert_eq!(client.quote(trip()).await.unwrap().get_ref().total, 3);
    let tickets = client.watch(trip()).await.unwrap().into_inner();
    assert_eq!(tickets.map(|ticket| ticket.unwrap().total).collect::<Vec<_>>().await, [4]);
}

#[onceward::service]
impl travel_stubs::agency_server::Agency for Desk {
    async fn book(
        self: Arc<Self>,
        request: Request<travel_stubs::Trip>,
        reservation: &Reservation<Sqlite>,
    ) -> Result<Response<travel_stubs::Ticket>> {
        let total = reservation.step("add", async |tx| Ok(add(tx, request.get_ref().price).await?)).await?;
        fail_first_attempt(reservation)?;
        Ok(Response::new(travel_stubs::Ticket { total }))
    }

    async fn pay(
        self: Arc<Self>,
        _: Request<travel_stubs::Trip>,
        _: &mut Sqlite,
    ) -> Result<Response<travel_stubs::Ticket>> {
        Ok(Response::new(travel_stubs::Ticket::default()))
    }
}

#[tokio::test]
async fn arc_self_is_resumed_and_stubs_answer_unimplemented() {
    use travel_stubs::{agency_client::AgencyClient, agency_methods, agency_server};

    let tally = Tally::new().await;
    let agency = agency_server::recover(tally.runtime.wrap(Desk)).await.unwrap();
    let mut client = AgencyClient::new(serve(Routes::new(agency_server::AgencyServer::new(agency))));
    let trip = || travel_stubs::Trip { request_id: trip().request_id, price: 5 };
    client.book(trip()).await.unwrap_err();
    completion(&tally, agency_methods::BOOK).await;
    assert_eq!(client.book(trip()).await.unwrap().get_ref().total, 5);

    assert_eq!(client.recover(trip()).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(client.watch(trip()).await.unwrap_err().code(), Code::Unimplemented);
}
