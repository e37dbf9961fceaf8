//! Crashes the shop at every point of an order, and checks its books and the provider's after each.

use std::{path::PathBuf, sync::LazyLock};

use diesel::prelude::*;
use diesel_async::{RunQueryDsl, pooled_connection::deadpool::Pool};
use onceward::{Runtime, testing::CrashTest};
use tempfile::TempDir;
use tonic::{
    Response, Status,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

use crate::{
    database::{self, Connection},
    demo::slot_in_days,
    proto::{
        PlaceOrderRequest, PlaceOrderResponse, checkout_service_client::CheckoutServiceClient,
        order_event_service_client::OrderEventServiceClient, payment_service_server::PaymentServiceServer,
        refund_service_server::RefundServiceServer,
    },
    provider::{self, Provider, charges},
    shop::{
        self,
        checkout::SETTLED,
        tables::{self, orders, stock},
    },
};

/// It is worked out once, since each attempt must send the same request.
static TOMORROW: LazyLock<u32> = LazyLock::new(|| slot_in_days(1));

#[test]
fn an_order_is_placed_and_paid_for_once_or_else_undone() {
    let check_undone = async |fixture: &Fixture| {
        assert_eq!(fixture.books().await, Books { stock: 10, orders: Vec::new(), paid: Vec::new() });
    };
    let report = CrashTest::new(Fixture::new, Fixture::start_shop)
        .between_attempts(Fixture::raise_price)
        .event(SETTLED, async |fixture, shop, _charge_id| fixture.confirm_payment(shop).await)
        .check_timed_out(check_undone)
        .check_cancelled(check_undone)
        .check_compensated(check_undone)
        .run(place_order, async |fixture, answer| {
            let PlaceOrderResponse { order_id, charge_id } = answer.unwrap();
            assert_eq!(
                fixture.books().await,
                Books { stock: 9, orders: vec![order_id], paid: vec![charge_id] }
            );
        });
    assert_eq!(report.undelivered(), ["reminders"]);
}

#[test]
fn an_order_that_fails_after_its_charge_is_undone() {
    let set_up = async || {
        let fixture = Fixture::new().await;
        fixture.take_delivery_slot().await;
        fixture
    };
    let check_undone = async |fixture: &Fixture| {
        assert_eq!(
            fixture.books().await,
            Books { stock: 10, orders: vec!["other".to_owned()], paid: Vec::new() }
        );
    };
    CrashTest::new(set_up, Fixture::start_shop)
        .event(SETTLED, async |fixture, shop, _charge_id| fixture.confirm_payment(shop).await)
        .check_compensated(check_undone)
        .run(place_order, async |fixture, answer| {
            answer.unwrap_err();
            check_undone(fixture).await;
        });
}

async fn place_order(shop: &Routes) -> Result<PlaceOrderResponse, Status> {
    let order = PlaceOrderRequest {
        customer: "C-1".into(),
        request_id: "order-7".to_owned(),
        item: "teapot".to_owned(),
        quantity: 1,
        card: "visa".to_owned(),
        delivery_slot: *TOMORROW,
    };
    CheckoutServiceClient::new(shop.clone()).place_order(order).await.map(Response::into_inner)
}

/// What outlasts a crash of the shop: its database, and the provider.
struct Fixture {
    shop: Pool<Connection>,
    shop_file: PathBuf,
    provider: Pool<Connection>,
    provider_url: String,
    _folder: TempDir,
}

#[derive(Debug, PartialEq)]
struct Books {
    stock: i64,
    orders: Vec<String>,
    paid: Vec<String>,
}

impl Fixture {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let shop_file = folder.path().join("shop.db");
        let shop = database::open(&shop_file, tables::SQL).await.unwrap();
        let provider = database::open(&folder.path().join("provider.db"), provider::TABLES).await.unwrap();

        let runtime = Runtime::builder()
            .database(provider.clone())
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .build()
            .await
            .unwrap();
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let provider_url = format!("http://{}", incoming.local_addr().unwrap());
        let server = Server::builder()
            .add_service(PaymentServiceServer::new(runtime.wrap(Provider)))
            .add_service(RefundServiceServer::new(runtime.wrap(Provider)));
        tokio::spawn(server.serve_with_incoming(incoming.with_nodelay(Some(true))));
        Self { shop, shop_file, provider, provider_url, _folder: folder }
    }

    async fn start_shop(&self) -> Routes {
        shop::start(&self.shop_file, &self.provider_url).await.unwrap()
    }

    async fn confirm_payment(&self, shop: &Routes) {
        let webhook = provider::confirm_latest(&self.provider).await.unwrap();
        OrderEventServiceClient::new(shop.clone()).settle_payment(webhook).await.unwrap();
    }

    async fn raise_price(&self) {
        let raise = diesel::update(stock::table).set(stock::price.eq(stock::price + 100));
        raise.execute(&mut self.shop.get().await.unwrap()).await.unwrap();
    }

    async fn take_delivery_slot(&self) {
        let insert = diesel::sql_query(format!(
            "INSERT INTO orders VALUES ('other', 'kettle', 1, {}, 'cash')",
            *TOMORROW
        ));
        insert.execute(&mut self.shop.get().await.unwrap()).await.unwrap();
    }

    async fn books(&self) -> Books {
        let (mut shop, mut provider) = (self.shop.get().await.unwrap(), self.provider.get().await.unwrap());
        let paid = charges::table.filter(charges::state.eq("paid")).select(charges::id.assume_not_null());
        Books {
            stock: stock::table.select(stock::units).first(&mut shop).await.unwrap(),
            orders: orders::table.select(orders::id).load(&mut shop).await.unwrap(),
            paid: paid.load(&mut provider).await.unwrap(),
        }
    }
}
