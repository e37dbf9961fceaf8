//! What compiles under `#[tonic::async_trait]` compiles under our attribute, and does the same.

use onceward::Reservation;
use onceward::testing::TestReservation;
use onceward_codegen_tests::shop::catalog_server::Catalog;
use onceward_codegen_tests::shop::courier_server::Courier;
use onceward_codegen_tests::shop::till_server::Till;
use onceward_codegen_tests::shop::{Item, Receipt};
use tonic::{Request, Response, Status};

use crate::support::{Sqlite, Tally, add};

type Reply = onceward::Result<Response<Receipt>>;

fn item(price: i64) -> Request<Item> {
    Request::new(Item { price, ..Item::default() })
}

fn receipt(total: i64) -> Response<Receipt> {
    Response::new(Receipt { total })
}

/// `Absent` is no type, so nothing that is gated off may be looked at.
struct Gated;

#[onceward::service]
impl Till for Gated {
    #[cfg(false)]
    async fn ring(&self, _: Request<Item>, tx: &mut Absent) -> Reply {}

    #[cfg(test)]
    #[cfg_attr(test, cfg(true), allow(unused_variables))]
    async fn ring(&self, unused: Request<Item>, tx: &mut Sqlite) -> Reply {
        Ok(receipt(add(tx, 1).await?))
    }

    #[cfg_attr(true, cfg(not(test)))]
    async fn ring(&self, no_transaction: Request<Item>) -> Reply {}

    async fn void(
        &self,
        #[cfg(false)] _: Absent,
        _: Request<Item>,
        #[cfg(true)] tx: &mut Sqlite,
        #[cfg(false)] tx: &mut Absent,
    ) -> Reply {
        Ok(receipt(add(tx, 10).await?))
    }

    async fn void(&self, _: Request<Item>, tx: &mut Absent) -> Reply {
        #![cfg(false)]
    }
}

#[onceward::service]
impl Courier for Gated {
    #[cfg(test)]
    async fn ship(&self, _: Request<Item>, _: &Reservation) -> Reply {
        Ok(receipt(100))
    }

    #[cfg(not(test))]
    async fn ship(&self, _: Request<Item>, _: &Reservation<Absent>) -> Reply {}
}

#[tokio::test]
async fn cfg_chooses_among_handlers_and_among_parameters() {
    let tally = Tally::new().await;
    let mut tx = tally.pool.get().await.unwrap();
    assert_eq!(Gated.ring(item(0), &mut tx).await.unwrap().get_ref().total, 1);
    assert_eq!(Gated.void(item(0), &mut tx).await.unwrap().get_ref().total, 11);
    assert_eq!(Gated.ship(item(0), &TestReservation::new().build()).await.unwrap().get_ref().total, 100);
}

/// In each, the second handler spells its connection another way than the first.
struct Traced;
struct Unnamed;

#[onceward::service]
impl Till for Traced {
    #[tracing::instrument(skip(self, tx), err)]
    async fn ring(&self, request: Request<Item>, tx: &mut Sqlite) -> Reply {
        Ok(receipt(add(tx, request.get_ref().price).await?))
    }

    #[tracing::instrument(skip(self, tx), fields(price = request.get_ref().price), ret)]
    async fn void(&self, request: Request<Item>, tx: &mut crate::support::Sqlite) -> Reply {
        Ok(receipt(add(tx, -request.get_ref().price).await?))
    }
}

#[onceward::service]
impl Till for Unnamed {
    async fn ring(&self, _: Request<Item>, _tx: &mut Sqlite) -> Reply {
        Ok(receipt(1))
    }

    #[tracing::instrument(skip(self))]
    async fn void(&self, _: Request<Item>, _: &mut crate::support::Sqlite) -> Reply {
        Ok(receipt(2))
    }
}

#[onceward::service]
impl Courier for Traced {
    #[tracing::instrument(skip(self, reservation))]
    async fn ship(&self, request: Request<Item>, reservation: &Reservation) -> Reply {
        const POSTAGE: i64 = 5;
        Ok(receipt(request.get_ref().price + if reservation.validate_only() { 0 } else { POSTAGE }))
    }
}

#[tokio::test]
async fn another_attribute_finds_each_parameter_as_it_was_written() {
    let tally = Tally::new().await;
    let mut tx = tally.pool.get().await.unwrap();
    Traced.ring(item(7), &mut tx).await.unwrap();
    assert_eq!(Traced.void(item(3), &mut tx).await.unwrap().get_ref().total, 4);
    assert_eq!(Unnamed.void(item(3), &mut tx).await.unwrap().get_ref().total, 2);
    assert_eq!(Traced.ship(item(1), &TestReservation::new().build()).await.unwrap().get_ref().total, 6);
}

struct Recursive;

#[onceward::service]
impl Catalog for Recursive {
    async fn get(&self, mut request: Request<Item>) -> Result<Response<Receipt>, Status> {
        let price = request.get_ref().price;
        if price == 0 {
            return Ok(receipt(0));
        }
        request.get_mut().price -= 1;
        Ok(receipt(price + self.get(request).await?.get_ref().total))
    }
}

#[onceward::service]
impl Till for Recursive {
    async fn ring(&self, request: Request<Item>, tx: &mut Sqlite) -> Reply {
        match request.get_ref().price {
            0 => Ok(receipt(add(tx, 0).await?)),
            price => self.void(item(price - 1), tx).await,
        }
    }

    async fn void(&self, request: Request<Item>, tx: &mut Sqlite) -> Reply {
        add(tx, 1).await?;
        Self::ring(self, request, tx).await
    }
}

#[tokio::test]
async fn handlers_can_call_themselves_and_each_other() {
    assert_eq!(Recursive.get(item(4)).await.unwrap().get_ref().total, 10);
    let tally = Tally::new().await;
    assert_eq!(
        Recursive.ring(item(3), &mut tally.pool.get().await.unwrap()).await.unwrap().get_ref().total,
        3
    );
}
