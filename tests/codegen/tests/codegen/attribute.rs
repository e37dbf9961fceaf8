//! The ways that people write an impl. Every trait here comes from another crate.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use diesel_async::{AsyncPgConnection, SimpleAsyncConnection};
use onceward::testing::TestReservation;
use onceward::{Reservation, ResponseExt, Runtime};
use onceward_codegen_tests::shop::till_server::{Till as Register, TillServer};
use onceward_codegen_tests::shop::{self, Item, Receipt};
use onceward_codegen_tests::shop_again;
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::support::{Sqlite, Tally, add, serve};

fn item(key: &str, price: i64) -> Item {
    Item { request_id: key.into(), price }
}

fn receipt(total: i64) -> Response<Receipt> {
    Response::new(Receipt { total })
}

fn seen(reply: Result<Response<Receipt>, Status>) -> (i64, bool) {
    let reply = reply.unwrap();
    (reply.get_ref().total, reply.is_replay())
}

struct Shop;

// A renamed trait, either error type, and two spellings of one connection type.
#[onceward::service]
impl Register for Shop {
    async fn ring(&self, request: Request<Item>, tx: &mut Sqlite) -> onceward::Result<Response<Receipt>> {
        Ok(receipt(add(tx, request.get_ref().price).await?))
    }

    async fn void(
        &self,
        _: Request<Item>,
        conn: &mut crate::support::Sqlite,
    ) -> Result<Response<Receipt>, Status> {
        let total = add(conn, -1000).await.unwrap();
        Err(Status::aborted(total.to_string()))
    }
}

// A second service on the same struct, named by its path, with a method of the same name.
#[onceward::service]
impl shop::refunds_server::Refunds for Shop {
    async fn ring(&self, request: Request<Item>, tx: &mut Sqlite) -> onceward::Result<Response<Receipt>> {
        Ok(receipt(add(tx, -request.get_ref().price).await?))
    }
}

#[onceward::service]
impl shop::courier_server::Courier for Shop {
    async fn ship(
        &self,
        _: Request<Item>,
        reservation: &Reservation<Sqlite>,
    ) -> onceward::Result<Response<Receipt>> {
        let step = reservation.step("postage", async |tx| Ok(Receipt { total: add(tx, 5).await? }));
        Ok(Response::new(step.await?))
    }
}

#[tokio::test]
async fn one_struct_serves_several_services_whose_keys_stay_apart() {
    let (tally, shop) = (Tally::new().await, Arc::new(Shop));
    let routes = Routes::new(TillServer::new(tally.runtime.wrap_arc(shop.clone())))
        .add_service(shop::refunds_server::RefundsServer::new(tally.runtime.wrap_arc(shop.clone())))
        .add_service(shop::courier_server::CourierServer::new(tally.runtime.wrap_arc(shop)));
    let channel = serve(routes);
    let mut till = shop::till_client::TillClient::new(channel.clone());
    let mut refunds = shop::refunds_client::RefundsClient::new(channel.clone());
    let mut courier = shop::courier_client::CourierClient::new(channel);

    for replay in [false, true] {
        assert_eq!(seen(till.ring(item("k", 30)).await), (30, replay));
        assert_eq!(seen(refunds.ring(item("k", 10)).await), (20, replay));
        assert_eq!(seen(courier.ship(item("k", 0)).await), (25, replay));
    }
    assert_eq!(till.void(item("k", 0)).await.unwrap_err().message(), "-975");
    assert_eq!(tally.total().await, 25);
}

#[tokio::test]
async fn a_handler_can_be_called_directly() {
    use shop::courier_server::Courier;

    let tally = Tally::new().await;
    let mut connection = tally.pool.get().await.unwrap();
    let reply = Shop.ring(Request::new(item("", 7)), &mut connection).await.unwrap();
    assert_eq!(reply.get_ref().total, 7);
    // The error is the type that the handler wrote.
    let error: Status = Shop.void(Request::new(item("", 0)), &mut connection).await.unwrap_err();
    assert_eq!(error.code(), Code::Aborted);

    let reservation = TestReservation::new().key("k").build_on(&tally.runtime);
    for _ in 0..2 {
        assert_eq!(Shop.ship(Request::new(item("k", 0)), &reservation).await.unwrap().get_ref().total, -988);
    }
}

/// One impl for every engine.
struct Portable<C, const AMOUNT: i64>(PhantomData<fn() -> C>);

mod globbed {
    #[allow(clippy::wildcard_imports)]
    use super::{shop::refunds_server::*, *};

    #[onceward::service]
    impl<C, const AMOUNT: i64> Refunds for Portable<C, AMOUNT>
    where
        C: onceward::Connection + SimpleAsyncConnection,
    {
        async fn ring(&self, _: Request<Item>, tx: &mut C) -> onceward::Result<Response<Receipt>> {
            tx.batch_execute(&format!("UPDATE tally SET total = total + {AMOUNT}")).await?;
            Ok(receipt(AMOUNT))
        }
    }
}

#[tokio::test]
async fn an_impl_can_be_generic_over_its_connection() {
    fn on_postgres(_: impl shop::refunds_server::Refunds) {}
    on_postgres(Portable::<AsyncPgConnection, 3>(PhantomData));

    let tally = Tally::new().await;
    let server =
        shop::refunds_server::RefundsServer::new(tally.runtime.wrap(Portable::<Sqlite, 3>(PhantomData)));
    let mut client = shop::refunds_client::RefundsClient::new(serve(Routes::new(server)));
    for replay in [false, true] {
        assert_eq!(seen(client.ring(item("k", 0)).await), (3, replay));
    }
    assert_eq!(tally.total().await, 3);
}

#[derive(Default)]
struct Counter(AtomicI64);

macro_rules! courier {
    ($package:ident, $reservation:ty) => {
        // As an impl looks that was plain tonic's until now.
        #[onceward::service]
        #[tonic::async_trait]
        impl $package::courier_server::Courier for Counter {
            async fn ship(
                &self,
                _: Request<$package::Item>,
                _: $reservation,
            ) -> Result<Response<$package::Receipt>, Status> {
                Ok(Response::new($package::Receipt { total: self.0.fetch_add(1, Ordering::Relaxed) + 1 }))
            }
        }
    };
}

courier!(shop, &Reservation);
courier!(shop_again, &Reservation);

#[tokio::test]
async fn a_reservation_with_no_steps_fits_any_runtime() {
    let tally = Tally::new().await;
    let in_memory = shop::courier_server::CourierServer::new(Runtime::in_memory().wrap(Counter::default()));
    let on_sqlite = shop_again::courier_server::CourierServer::new(tally.runtime.wrap(Counter::default()));
    for routes in [Routes::new(in_memory), Routes::new(on_sqlite)] {
        let mut client = shop::courier_client::CourierClient::new(serve(routes));
        for replay in [false, true] {
            assert_eq!(seen(client.ship(item("k", 0)).await), (1, replay));
        }
    }
    assert_eq!(shop::courier_methods::SHIP, shop_again::courier_methods::SHIP);
}

#[onceward::service]
impl shop::feed_server::Feed for Shop {
    type WatchStream = tokio_stream::Once<Result<Receipt, Status>>;
    type HaggleStream = BoxStream<Receipt>;

    async fn watch(&self, request: Request<Item>) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(tokio_stream::once(Ok(Receipt { total: request.get_ref().price }))))
    }

    async fn import(&self, request: Request<Streaming<Item>>) -> onceward::Result<Response<Receipt>> {
        let items: Vec<_> = request.into_inner().collect::<Result<_, _>>().await?;
        Ok(receipt(items.iter().map(|item| item.price).sum()))
    }

    async fn haggle(
        &self,
        request: Request<Streaming<Item>>,
    ) -> Result<Response<Self::HaggleStream>, Status> {
        Ok(Response::new(Box::pin(request.into_inner().map(|item| Ok(Receipt { total: item?.price / 2 })))))
    }
}

#[tokio::test]
async fn streams_pass_through_the_wrapper_and_the_retrying_client() {
    let channel = serve(Routes::new(shop::feed_server::FeedServer::new(Runtime::in_memory().wrap(Shop))));
    let client = shop::feed_client::FeedRetryingClient::new(shop::feed_client::FeedClient::new(channel));
    let items = || tokio_stream::iter([item("", 4), item("", 6)]);
    let totals = |replies: Response<Streaming<Receipt>>| {
        replies.into_inner().map(|receipt| receipt.unwrap().total).collect::<Vec<_>>()
    };
    assert_eq!(totals(client.watch(item("", 1)).await.unwrap()).await, [1]);
    assert_eq!(client.import(items()).await.unwrap().get_ref().total, 10);
    assert_eq!(totals(client.haggle(items()).await.unwrap()).await, [2, 3]);
}
