//! A timeout, a rate limit and a circuit breaker around a handler that does nothing.

use std::{hint::black_box, time::Duration};

use onceward::{Runtime, Wrapped};
use tonic::{Request, Response, Status, service::Routes, transport::Channel};
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_resilience::{
    circuitbreaker::CircuitBreakerLayer, ratelimiter::RateLimiterLayer, timelimiter::TimeLimiterLayer,
};

use crate::{
    bank::{CLIENTS, Served},
    measure::{Caller, Schedule, Variant, closed_loop, compare},
    proto::{__guarded_server, Nothing, guarded_client::GuardedClient, guarded_plain_server, guarded_server},
};

struct Empty;

#[onceward::service]
impl guarded_server::Guarded for Empty {
    async fn ping(&self, _: Request<Nothing>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}

#[tonic::async_trait]
impl guarded_plain_server::Guarded for Empty {
    async fn ping(&self, _: Request<Nothing>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}

impl Caller for GuardedClient<Channel> {
    async fn call(&mut self) {
        self.ping(Nothing {}).await.expect("the call is admitted");
    }
}

pub async fn over_grpc(schedule: Schedule) {
    let bare = Served::new(Routes::new(guarded_plain_server::GuardedServer::new(Empty))).await;
    let guarded =
        Served::new(Routes::new(guarded_server::GuardedServer::new(Runtime::in_memory().wrap(Empty)))).await;
    let variants = [("bare tonic", &bare), ("onceward", &guarded)].map(|(name, served)| {
        Variant::new(name, move |length| {
            closed_loop(length, CLIENTS, 1, || GuardedClient::new(served.channel.clone()))
        })
    });
    // Many short turns, for a difference that is smaller than the noise.
    let schedule = Schedule { rounds: schedule.rounds * 8, turn: schedule.turn / 4 };
    compare(
        &format!("Three policies on an empty handler, over gRPC, {CLIENTS} clients"),
        schedule,
        &variants,
    )
    .await;
}

/// Called as tonic's server calls it.
impl Caller for Wrapped<Empty> {
    async fn call(&mut self) {
        let answer = __guarded_server::Guarded::ping(self, black_box(Request::new(Nothing {}))).await;
        assert!(black_box(answer).is_ok());
    }
}

struct Layers<S>(S);

impl<S: Service<Request<Nothing>, Future: Send> + Send + 'static> Caller for Layers<S> {
    async fn call(&mut self) {
        let Ok(service) = self.0.ready().await else { panic!("the layers are ready") };
        assert!(black_box(service.call(black_box(Request::new(Nothing {}))).await).is_ok());
    }
}

pub async fn in_process(schedule: Schedule) {
    let limit =
        RateLimiterLayer::builder().limit_for_period(1_000_000_000).refresh_period(Duration::from_secs(1));
    let layers = ServiceBuilder::new()
        .layer(TimeLimiterLayer::builder().timeout_duration(Duration::from_secs(5)).build())
        .layer(limit.build().expect("a valid limit"))
        .layer(CircuitBreakerLayer::builder().consecutive_failures(5).build().expect("a valid breaker"))
        .service_fn(|request| guarded_plain_server::Guarded::ping(&Empty, request));
    let wrapped = Runtime::in_memory().wrap(Empty);
    for threads in [1, 2] {
        let variants = [
            Variant::new("tower-resilience", |length| {
                closed_loop(length, threads, 1000, || Layers(layers.clone()))
            }),
            Variant::new("onceward", |length| closed_loop(length, threads, 1000, || wrapped.clone())),
        ];
        let schedule = Schedule { turn: schedule.turn / 4, ..schedule };
        compare(&format!("Three policies in process, threads: {threads}"), schedule, &variants).await;
    }
}
