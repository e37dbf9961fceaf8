//! Memory and a SQLite that can lose commits keep records only for a user who has asked for that.

use diesel::r2d2::{self, ConnectionManager, CustomizeConnection, Pool};
use onceward::{BuildErrorKind, Reservation, Runtime, store::MemoryStore};
use onceward_test_protos::gallery::{Payment, Receipt, payments_client::PaymentsClient, payments_server};
use tonic::{Request, Response, service::Routes};

use crate::support::prelude::*;

struct Payments;

#[onceward::service]
impl payments_server::Payments for Payments {
    async fn charge(&self, _: Request<Payment>, _: &Reservation) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }

    async fn refund(&self, _: Request<Payment>, _: &Reservation) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }

    async fn get_fee(&self, _: Request<Payment>) -> Result<Response<Receipt>, Status> {
        Ok(Response::new(Receipt::default()))
    }
}

#[tokio::test]
async fn reserve_records_go_to_memory_only_by_name() {
    let builder = || Runtime::builder().single_tenant().callers_share_keys();
    let serve = |runtime: Runtime| {
        let server = payments_server::PaymentsServer::new(runtime.wrap(Payments));
        let (address, server) = probe::listen(0, Routes::new(server));
        (PaymentsClient::new(Client::new(address).channel()), server)
    };
    let payment = |key: &str| Payment { request_id: key.into(), ..Payment::default() };

    let (mut client, _server) = serve(builder().build().await.unwrap());
    for key in ["key", ""] {
        let refusal = client.charge(payment(key)).await.refused(Reason::StoreUnavailable);
        assert_eq!(refusal.effect(), Effect::None);
        assert!([".database(", ".store(MemoryStore"].iter().all(|fix| refusal.to_string().contains(fix)));
    }
    client.get_fee(payment("")).await.executed();

    for runtime in [Runtime::in_memory(), builder().store(MemoryStore::default()).build().await.unwrap()] {
        let (mut client, _server) = serve(runtime);
        client.charge(payment("key")).await.executed();
        client.charge(payment("key")).await.replayed();
    }
}

diesel::define_sql_function! { fn sqlite_version() -> Text }

/// Has the bundled SQLite give another release's number.
#[derive(Debug)]
struct Release(&'static str);

impl CustomizeConnection<diesel::SqliteConnection, r2d2::Error> for Release {
    fn on_acquire(&self, connection: &mut diesel::SqliteConnection) -> Result<(), r2d2::Error> {
        let number = self.0;
        sqlite_version_utils::register_impl(connection, move || number).map_err(r2d2::Error::QueryError)
    }
}

#[tokio::test]
async fn a_sqlite_that_can_lose_commits_fails_the_build_unless_it_is_allowed() {
    let fx = Fixture::sqlite().await;
    let on = |number| {
        let pool = Pool::builder().max_size(2).connection_customizer(Box::new(Release(number)));
        let pool = pool.build_unchecked(ConnectionManager::<diesel::SqliteConnection>::new(fx.db().url()));
        Runtime::builder().database(pool).migrate().single_tenant().callers_share_keys()
    };
    let error = on("3.40.1").build().await.unwrap_err();
    assert_eq!(error.kind(), BuildErrorKind::Other);
    assert!(
        ["3.40.1", "`sqlite`", ".allow_sqlite_wal_reset_bug()"]
            .iter()
            .all(|it| error.to_string().contains(it))
    );

    on("3.50.7").build().await.unwrap();
    on("3.40.1").allow_sqlite_wal_reset_bug().build().await.unwrap();
}
