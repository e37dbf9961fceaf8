//! The shop's database and the services around it, how the shop starts, and the checks of its books.

use std::{marker::PhantomData, sync::Arc};

use diesel::r2d2;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use onceward::{Client, Connection, Pool, Runtime};
use onceward_test_protos::gallery::{
    Order, Receipt, payments_client::PaymentsClient, payments_server::PaymentsServer,
    shop_client::ShopClient, shop_server, stock_client::StockClient, stock_server::StockServer,
};
use onceward_tests::{Database, Engine, PoolKind, Sql, probe::listen, with_connection_type};
use tokio::task::JoinSet;
use tonic::{Response, Status, service::Routes, transport::Endpoint};

use super::remotes::{Gateway, Payments};
use super::shop::{Mistake, Shop, Stock};

/// The price, or the error's message.
pub type Answer = Result<i64, String>;

pub struct Fixture {
    pub database: Arc<Database>,
    pub payments: Arc<Payments>,
    pub gateway: Arc<Gateway>,
    payments_endpoint: Endpoint,
    _server: JoinSet<()>,
}

/// The shop while it runs, as its caller sees it.
pub struct Service(ShopClient<Routes>);

impl Fixture {
    /// There are ten items, at 2500 cents each.
    pub async fn new(engine: Engine) -> Self {
        let database = Database::new(engine).await;
        database.execute("UPDATE counters SET n = CASE id WHEN 1 THEN 10 ELSE 2500 END").await;
        let payments = Arc::new(Payments::default());
        let server = PaymentsServer::new(Runtime::in_memory().wrap_arc(payments.clone()));
        let (address, server) = listen(0, Routes::new(server));
        let payments_endpoint = Endpoint::new(format!("http://{address}")).unwrap();
        Self {
            database: database.into(),
            payments,
            gateway: Arc::default(),
            payments_endpoint,
            _server: server,
        }
    }

    pub async fn start(&self, kind: PoolKind, mistake: Option<Mistake>) -> Service {
        let url = self.database.url();
        match (kind, self.database.engine()) {
            (PoolKind::Sqlx, _) => self.start_on(sqlx::PgPool::connect_lazy(&url).unwrap(), mistake).await,
            (PoolKind::R2d2, Engine::Sqlite) => {
                self.start_on(r2d2_pool::<diesel::SqliteConnection>(url), mistake).await
            }
            (PoolKind::R2d2, _) => self.start_on(r2d2_pool::<diesel::PgConnection>(url), mistake).await,
            _ => with_connection_type!(url, C => {
                let pool = deadpool::Pool::builder(AsyncDieselConnectionManager::<C>::new(&url)).build().unwrap();
                self.start_on(pool, mistake).await
            }),
        }
    }

    async fn start_on<C: Connection + Sql>(
        &self,
        pool: impl Pool<Connection = C>,
        mistake: Option<Mistake>,
    ) -> Service {
        let runtime = Runtime::builder()
            .database(pool)
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .build()
            .await
            .unwrap();
        let (outbox, gateway) = (runtime.outbox().await.unwrap(), self.gateway.clone());
        let payments = PaymentsClient::new(self.payments_endpoint.connect_lazy());
        outbox.relay(payments.clone());
        outbox.relay(StockClient::new(StockServer::new(runtime.wrap(Stock::<C>(PhantomData)))));
        for (topic, name) in [("receipts", "receipt"), ("reminders", "reminder")] {
            let gateway = gateway.clone();
            outbox.relay_topic(topic, async move |delivery| {
                gateway.record(name, &delivery.id().to_string(), 0);
                Ok(())
            });
        }
        let (database, payments) = (self.database.clone(), Client::default().wrap(payments));
        let shop = shop_server::recover(runtime.wrap(Shop { mistake, database, outbox, payments, gateway }));
        Service(ShopClient::new(Routes::new(shop_server::ShopServer::new(Box::pin(shop).await.unwrap()))))
    }

    pub async fn raise_price(&self) {
        self.database.execute("UPDATE counters SET n = 2600 WHERE id = 2").await;
    }

    pub async fn check_given(&self, answer: Answer) {
        assert_eq!(answer, Ok(0));
        assert_eq!(self.stock().await, 9, "the stock");
        assert_eq!(self.database.effects().await, ["order"]);
        assert_eq!(self.gateway.posts(), ["receipt 0"], "the messages");
    }

    pub async fn check_sold(&self, answer: Answer) {
        assert_eq!(self.payments.paid(), [answer.unwrap()], "the charges");
        assert_eq!(self.stock().await, 9, "the stock");
    }

    pub async fn check_not_sold(&self) {
        assert_eq!(self.payments.paid(), [0; 0], "the charges");
        assert_eq!(self.stock().await, 10, "the stock");
    }

    pub fn check_paid_out(&self, answer: Answer) {
        assert_eq!(
            self.gateway.posts(),
            [format!("payout {}", answer.unwrap()), "fee 30".to_owned()],
            "the payments"
        );
    }

    async fn stock(&self) -> i64 {
        self.database.number("SELECT n AS v FROM counters WHERE id = 1").await
    }
}

fn r2d2_pool<C: r2d2::R2D2Connection + 'static>(url: String) -> r2d2::Pool<r2d2::ConnectionManager<C>> {
    r2d2::Pool::builder().min_idle(Some(0)).build_unchecked(r2d2::ConnectionManager::new(url))
}

impl Service {
    pub async fn give(&self) -> Answer {
        self.give_with_key("order-7").await
    }

    pub async fn give_with_key(&self, key: &str) -> Answer {
        answer(self.0.clone().give(order(key)).await)
    }

    pub async fn sell(&self) -> Answer {
        answer(self.0.clone().sell(order("order-7")).await)
    }

    pub async fn pay_out(&self) -> Answer {
        answer(self.0.clone().pay_out(order("order-7")).await)
    }
}

fn order(key: &str) -> Order {
    Order { request_id: key.to_owned(), validate_only: false }
}

fn answer(result: Result<Response<Receipt>, Status>) -> Answer {
    result.map(|reply| reply.into_inner().cents).map_err(|status| status.message().to_owned())
}
