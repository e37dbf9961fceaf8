//! Retries by Python's grpcio, which knows nothing of onceward but the exported service config.

use std::sync::{Arc, Mutex};

use onceward::limit::{Admission, LimitRequest, RateLimit, RateLimiter};
use onceward_test_protos::probe::{BANK_SERVICE_CONFIG, bank_service_methods::SETTLE};
use onceward_tests::python::Python;

use super::server;
use crate::support::prelude::*;

const WAIT: Duration = Duration::from_millis(1500);

/// Refuses the third attempt that it sees and all after the fifth, and notes when each came.
#[derive(Default)]
struct ScriptedLimiter(Mutex<Vec<Instant>>);

#[onceward::async_trait]
impl RateLimiter for ScriptedLimiter {
    async fn admit(&self, _: LimitRequest<'_>) -> Admission {
        let mut arrivals = self.0.lock().unwrap();
        arrivals.push(Instant::now());
        match arrivals.len() {
            3 => Admission::Refuse(WAIT),
            6.. => Admission::Refuse(Duration::from_millis(1)),
            _ => Admission::Admit,
        }
    }
}

#[tokio::test]
#[ignore = "needs python3 with venv, and installs grpcio"]
async fn grpcio_retries_a_lost_reply_and_obeys_pushback() {
    let protos = ["probe/v1/resilience.proto", "probe/v1/probe.proto", "probe/v1/script.proto"];
    let python = Python::with_stubs("tests/protos/proto", &protos).unwrap();
    let limiter = Arc::new(ScriptedLimiter::default());
    let theirs = limiter.clone();
    let fx = Fixture::sqlite().await;
    let node = server(&fx)
        .tune(|builder| builder.rate_limiter(theirs).rate_limit(SETTLE, RateLimit::new(1, HOUR)))
        .start()
        .await;
    let proxy = Proxy::start(node.address()).await;
    let address = proxy.address().to_string();
    let script = tokio::task::spawn_blocking(move || {
        python.run("service_config_client.py", &[&address, BANK_SERVICE_CONFIG])
    });

    fx.points.reached("g").await;
    proxy.stall(Direction::ToClient);
    fx.points.open("g");
    eventually("the first call commits", async || fx.db().count("effects").await == 1).await;
    proxy.cut();
    proxy.resume();

    let printed = script.await.unwrap().unwrap();
    assert_eq!(
        printed.lines().collect::<Vec<_>>(),
        [
            "lost: replayed",
            "limited: first",
            "may have no key: UNAVAILABLE",
            "ran, then limited: RESOURCE_EXHAUSTED, effect unknown",
        ]
    );
    for name in ["lost", "limited", "may have no key", "ran, then limited"] {
        assert_eq!(fx.points.visits(name), 1, "{name}");
    }
    assert_eq!(fx.db().effects().await, ["limited", "lost"]);
    let arrivals = limiter.0.lock().unwrap();
    assert_eq!(arrivals.len(), 4 + 5);
    // grpcio rounds its timers to a millisecond, by a clock that it reads only now and then.
    assert!(arrivals[3] - arrivals[2] > WAIT * 9 / 10);
}
