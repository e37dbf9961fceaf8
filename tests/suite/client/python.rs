//! grpcio, which knows nothing of onceward but the exported service config.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use onceward::{Admission, LimitRequest, RateLimit, RateLimiter};
use onceward_test_protos::resilience::{BANK_SERVICE_CONFIG, bank_service_methods::SETTLE};
use onceward_tests::{Direction, Proxy, eventually, python::Python};

use crate::desk::{Desk, HOUR};

const PUSHBACK: Duration = Duration::from_millis(1500);

/// Refuses the third attempt that it sees and all after the fifth, and notes when each came.
#[derive(Default)]
struct Doorman(Mutex<Vec<Instant>>);

#[onceward::async_trait]
impl RateLimiter for Doorman {
    async fn admit(&self, _: LimitRequest<'_>) -> Admission {
        let mut arrivals = self.0.lock().unwrap();
        arrivals.push(Instant::now());
        match arrivals.len() {
            3 => Admission::Refuse(PUSHBACK),
            6.. => Admission::Refuse(Duration::from_millis(1)),
            _ => Admission::Admit,
        }
    }
}

#[tokio::test]
#[ignore = "needs python3 with venv, and installs grpcio"]
async fn grpcio_retries_a_lost_reply_and_obeys_pushback() {
    let python = Python::with_stubs("tests/protos/proto", "resilience/v1/resilience.proto").unwrap();
    let doorman = Arc::new(Doorman::default());
    let desk = Desk::with(|builder| {
        builder.rate_limiter(doorman.clone()).rate_limit(SETTLE, RateLimit::new(1, HOUR))
    })
    .await;
    let proxy = Proxy::start(desk.address).await;
    let address = proxy.address().to_string();
    let script = tokio::task::spawn_blocking(move || {
        python.run("service_config_client.py", &[&address, BANK_SERVICE_CONFIG])
    });

    desk.until_runs(1).await;
    proxy.stall(Direction::ToClient);
    desk.let_go();
    eventually("the first call commits", async || desk.database.count("effects").await == 1).await;
    proxy.cut();
    proxy.resume();

    let printed = script.await.unwrap().unwrap();
    assert_eq!(
        printed.lines().collect::<Vec<_>>(),
        [
            "lost: run 1, replayed",
            "limited: run 2, first",
            "may have no key: UNAVAILABLE",
            "ran, then limited: RESOURCE_EXHAUSTED, effect unknown",
        ]
    );
    assert_eq!(desk.runs(), ["lost", "limited", "may have no key", "ran, then limited"]);
    assert_eq!(desk.database.effects().await, ["limited", "lost"]);
    let arrivals = doorman.0.lock().unwrap();
    assert_eq!(arrivals.len(), 4 + 5);
    // grpcio rounds its timers to a millisecond, by a clock that it reads only now and then.
    assert!(arrivals[3] - arrivals[2] > PUSHBACK * 9 / 10);
}
