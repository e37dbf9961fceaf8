//! Idempotency keys for tonic services: a keyed call's database effect happens exactly once, and
//! every retry gets the first reply, across crashes and replicas.
//!
//! # Example
//!
//! Mark a method in its proto, which `onceward-build` compiles:
//!
//! ```proto
//! rpc Charge(ChargeRequest) returns (ChargeResponse) {
//!   option (onceward.v1.method).idempotent = true;
//! }
//! ```
//!
//! Its handler then gets the transaction in which its reply is recorded. This is with the feature `sqlx-postgres`:
//!
//! ```ignore
//! use my_service::payments::payment_service_server::{PaymentService, PaymentServiceServer};
//! use my_service::payments::{ChargeRequest, ChargeResponse};
//! use tonic::{Request, Response, transport::Server};
//!
//! struct Payments;
//!
//! #[onceward::service]
//! impl PaymentService for Payments {
//!     async fn charge(&self, request: Request<ChargeRequest>, tx: &mut sqlx::PgConnection)
//!         -> onceward::Result<Response<ChargeResponse>>
//!     {
//!         let insert = sqlx::query_scalar("INSERT INTO charges (amount) VALUES ($1) RETURNING id");
//!         let id: i64 = insert.bind(request.get_ref().amount).fetch_one(&mut *tx).await?;
//!         Ok(Response::new(ChargeResponse { charge_id: id.to_string() }))
//!     }
//! }
//!
//! async fn serve(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
//!     let builder = onceward::Runtime::builder().database(pool).migrate();
//!     let runtime = builder.single_tenant().callers_share_keys().build().await?;
//!     let server = Server::builder().add_service(PaymentServiceServer::new(runtime.wrap(Payments)));
//!     Ok(server.serve("127.0.0.1:50051".parse()?).await?)
//! }
//! ```
//!
//! # Where to look
//!
//! The repository's `docs` folder is the manual. These pages have the finer points.
//!
//! - [`#[onceward::service]`](service) goes on the impl, and checks each handler against its rpc.
//! - A [`Runtime`] holds the database and the tenant rule, and [wraps](Runtime::wrap) the impl.
//! - A [`Reservation`] is what a handler with a remote effect gets in place of a transaction.
//! - [`Runtime::once`] gives the same guarantee to a closure, for webhooks and consumers.
//! - A [`Client`] wraps tonic's client, and retries only when that is safe.
//! - A [`Refusal`] is an answer of ours, with a [`Reason`] and an [`Effect`].
//! - [`limit`], [`breaker`] and [`retry`] have the settings of those policies, and each policy for use around any future.
//!
//! # Features
//!
//! `resilience` and `steps` are on by default. Without them there is just dedup.
//!
//! | Feature | Adds |
//! |---|---|
//! | `resilience` | rate limits, circuit breakers, retries and the retrying client |
//! | `steps` | a [`Reservation`]'s `step` and `remote` |
//! | `sqlite`, `postgres`, `mysql`, `mariadb` | that engine's diesel-async connection as a [`Connection`] |
//! | `sqlite-system` | the same as `sqlite`, on the system's SQLite in place of a bundled one |
//! | `deadpool`, `bb8` | that diesel-async pool as a [`Pool`] |
//! | `blocking-postgres`, `blocking-sqlite` | synchronous diesel on its r2d2 pool, as `Blocking` |
//! | `blocking-sqlite-system` | the same as `blocking-sqlite`, on the system's SQLite |
//! | `sqlx-postgres` | sqlx's `PgConnection` and `PgPool`. It needs Rust 1.94 |
//! | `redis` | rate limits shared between replicas, and a [`Store`](store::Store) |
//! | `redis-cluster`, `redis-sentinel` | the same, on Redis Cluster or under Sentinel |
//! | `metrics` | counters and a histogram, through the `metrics` crate |
//! | `outbox` | `Outbox`: calls to other services that commit with your writes |
//! | `admin` | `Runtime::admin`, labels and the history, for operators. It turns `outbox` on |
//! | `recovery` | the `recovery` option, and compensations. It turns `admin` and `steps` on |
//! | `longrunning` | the `operation` option, and the server of `google.longrunning.Operations`. It turns `recovery` on |
//! | `longrunning-client` | only the messages and the client of those, with no SQL |
//! | `schedule` | `Outbox::schedule`, which sends a call on a cron schedule. It turns `outbox` on |
//! | `encryption` | `RuntimeBuilder::encrypt` and its `Keyring`, which encrypt all that is stored of users' data |
//! | `citus` | running on Citus, with onceward's tables distributed by tenant. It turns `outbox` on |
//! | `axum` | the module `http`, for REST endpoints, and `Once::run_to_end` |
//! | `crash-test` | `testing::CrashTest`, for `[dev-dependencies]`. It turns `recovery` on |
//! | `serde` | `Json`, which makes any serde type the result of a step or of `once` |

// Much is shared between engines and features, and is unused if only some are on. With all of them on, nothing may be.
#![cfg_attr(
    not(all(
        feature = "postgres",
        feature = "sqlite",
        feature = "mysql",
        feature = "deadpool",
        feature = "blocking-postgres",
        feature = "citus",
        feature = "crash-test",
        feature = "encryption",
        feature = "redis"
    )),
    allow(dead_code)
)]
#![cfg_attr(
    not(feature = "_sql"),
    allow(unused, clippy::diverging_sub_expression, clippy::unused_async, clippy::needless_pass_by_value)
)]

#[cfg(feature = "admin")]
pub mod admin;
mod base;
mod crash_points;
mod db;
mod dedup;
mod exec;
mod format;
mod grpc;
#[cfg(feature = "axum")]
pub mod http;
mod once;
#[cfg(feature = "outbox")]
mod outbox;
mod pipeline;
#[cfg(feature = "resilience")]
mod policy;
mod reserve;
mod runtime;
pub mod store;
pub mod testing;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use async_trait::async_trait;
pub use onceward_macros::service;

#[cfg(feature = "admin")]
pub use self::admin::label::label;
pub use self::base::{Effect, Error, InvalidSetting, Reason, Refusal, Result};
#[cfg(feature = "_sql")]
pub use self::db::migrations;
#[cfg(feature = "_blocking")]
pub use self::db::{Blocking, BlockingConnection};
pub use self::db::{Connection, Isolation, NoDatabase, Pool, PostgresConnection};
#[cfg(feature = "serde")]
pub use self::format::Json;
pub use self::format::Storable;
#[cfg(feature = "encryption")]
pub use self::format::cipher::Keyring;
pub use self::grpc::ResponseExt;
#[cfg(feature = "resilience")]
pub use self::grpc::client::{CallError, Client, ClientBuilder, with_key};
#[cfg(feature = "longrunning-client")]
pub use self::grpc::longrunning;
#[cfg(feature = "outbox")]
pub use self::grpc::outbox::RelayClient;
pub use self::grpc::server::Wrapped;
#[cfg(feature = "recovery")]
pub use self::grpc::server::recovering::Recovering;
pub use self::once::{Done, Once, OnceError};
#[cfg(feature = "schedule")]
pub use self::outbox::schedule::Schedule;
#[cfg(feature = "outbox")]
pub use self::outbox::{
    Delivery, DeliveryError, InvalidOutgoingId, Outbox, Outgoing, OutgoingId, QueuedCall, RelayOptions,
};
pub use self::pipeline::{Call, RequestExt, Tenant, spec::Method};
#[cfg(feature = "resilience")]
pub use self::policy::{breaker, limit, retry};
pub use self::reserve::Reservation;
#[cfg(feature = "recovery")]
pub use self::reserve::{machine::Cancellation, machine::Signalled, recovery::Event, recovery::EventKey};
pub use self::runtime::{BuildError, BuildErrorKind, Runtime, RuntimeBuilder};
