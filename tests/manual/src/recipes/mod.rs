//! Runs the first Rust block of each recipe. The checkout example's crash test runs the payment's.

macro_rules! recipe {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".page.rs"));
    };
}

mod batch;
mod database_per_tenant;
mod database_tls;
mod grpc_web;
mod http_idempotency_key;
mod long_running_operation;
mod nats_consumer;
mod tracing_and_prometheus;
mod webhook;

use axum::body::{Body, to_bytes};
use diesel::QueryDsl;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::{RunQueryDsl, SimpleAsyncConnection};
use onceward::Runtime;
use tempfile::TempDir;
use tower::ServiceExt;

use crate::{Connection, credits};

/// A SQLite file with the recipes' tables.
struct Books(TempDir);

impl Books {
    async fn new() -> Self {
        let books = Self(tempfile::tempdir().unwrap());
        books
            .execute("CREATE TABLE credits (cents BIGINT); CREATE TABLE operations (name TEXT, url TEXT)")
            .await;
        books
    }

    fn pool(&self) -> Pool<Connection> {
        let file = self.0.path().join("books.db");
        Pool::builder(AsyncDieselConnectionManager::new(file.to_string_lossy())).build().unwrap()
    }

    async fn runtime(&self) -> Runtime<Connection> {
        Runtime::builder()
            .database(self.pool())
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .build()
            .await
            .unwrap()
    }

    async fn execute(&self, sql: &str) {
        self.pool().get().await.unwrap().batch_execute(sql).await.unwrap();
    }

    async fn credits(&self) -> Vec<i64> {
        let mut connection = self.pool().get().await.unwrap();
        credits::table.select(credits::cents).order(credits::cents).load(&mut connection).await.unwrap()
    }
}

async fn send(routes: &axum::Router, request: http::request::Builder, body: &str) -> http::Response<String> {
    let response = routes.clone().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap();
    let (parts, body) = response.into_parts();
    http::Response::from_parts(
        parts,
        String::from_utf8(to_bytes(body, 1 << 20).await.unwrap().into()).unwrap(),
    )
}
