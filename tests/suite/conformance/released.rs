//! A server built from the last release and today's, side by side on one store.

use onceward_test_protos::probe::Header;
use prost::Message;

use crate::support::prelude::*;

macro_rules! beside_the_release {
    ($($tests:tt)+) => {
        run_on!([sqlite_released postgres_reserve mariadb_reserve mysql_reserve] $($tests)+);
    };
}

beside_the_release!(
    each_replays_what_the_other_completed,
    each_resumes_what_the_other_left_in_a_crash,
    each_resumes_what_the_other_released,
    each_replays_the_others_request_in_an_unusual_encoding,
    the_released_sweep_spares_our_unfinished_calls,
);
run_on!([redis_reserve] each_honours_the_others_reservations);

#[derive(Clone, Copy, Debug)]
enum Build {
    Released,
    Today,
}

/// Each build goes first once.
const ORDERS: [[Build; 2]; 2] = [[Build::Released, Build::Today], [Build::Today, Build::Released]];

impl Build {
    async fn spawn(self, probe: Probe) -> Child {
        match self {
            Self::Released => probe.spawn_released().await,
            Self::Today => probe.spawn().await,
        }
    }
}

/// Two servers, and a key that no other pair uses.
async fn pair(fx: &Fixture, [first, second]: [Build; 2]) -> (Child, Child, String) {
    (first.spawn(fx.probe()).await, second.spawn(fx.probe()).await, format!("{first:?} first"))
}

async fn each_replays_what_the_other_completed(fx: Fixture) {
    for order in ORDERS {
        let (first, second, key) = pair(&fx, order).await;
        for (method, script) in [(TRANSACT, write("tx")), (STEPS, step("s", [write("step")]))] {
            let mut call = Call::to(method).key(&key).amount(5).doing([script]);
            call.command.labels = (0..8).map(|n| (n.to_string(), n.to_string())).collect();
            call.command.header = Some(Header { name: "a".into(), value: "b".into() });
            assert_eq!(first.send(&call).await.executed(), second.send(&call).await.replayed());
            second.send(&call.amount(6)).await.refused(Reason::KeyReused);
        }
        let declined = Call::to(TRANSACT_STRICT).key(&key).doing([fail(Status::not_found("no such card"))]);
        first.send(&declined).await.failed(Code::NotFound);
        second.send(&declined).await.replayed_error(Code::NotFound);
    }
    assert_eq!(fx.db().effects().await, ["step", "step", "tx", "tx"]);
}

async fn each_resumes_what_the_other_left_in_a_crash(fx: Fixture) {
    for order in ORDERS {
        let (first, second, key) = pair(&fx, order).await;
        let call = Call::to(STEPS_BRIEF).key(&key);
        let _dying = first.send(&call.doing([step("hold", [write("hold")]), remote(&key), gate(&key)]));
        fx.points.reached(&key).await;
        first.kill();

        let script = [step("hold", [write("again")]), remote(&key), step("order", [write("order")])];
        let reply = retry(&second, &call.doing(script)).await.executed();
        let run_that_held = reply.notes[0].strip_prefix("hold:").unwrap().parse::<u64>().unwrap();
        assert_ne!(run_that_held, reply.run);
        assert_eq!(fx.points.remote_keys(&key), [&*reply.notes[1]]);
    }
    assert_eq!(fx.db().effects().await, ["hold", "hold", "order", "order"]);
}

async fn each_resumes_what_the_other_released(fx: Fixture) {
    for order in ORDERS {
        let (first, second, key) = pair(&fx, order).await;
        for code in [Code::Unavailable, Code::FailedPrecondition] {
            let call = Call::to(STEPS).key(format!("{key}, {code:?}"));
            let hold = step("hold", [write("hold")]);
            first.send(&call.doing([hold.clone(), fail(Status::new(code, ""))])).await.failed(code);
            second.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
            let reply = second.send(&call.doing([hold])).await.executed();
            assert_eq!(first.send(&call).await.replayed(), reply);
        }
    }
    assert_eq!(fx.db().effects().await, ["hold"; 4]);
}

async fn each_replays_the_others_request_in_an_unusual_encoding(fx: Fixture) {
    let half = |name: &str, value: &str| Header { name: name.into(), value: value.into() }.encode_to_vec();
    for order in ORDERS {
        let (first, second, key) = pair(&fx, order).await;
        let call = Call::to(TRANSACT).key(key);
        let mut request = call.command.encode_to_vec();
        prost::encoding::bytes::encode(7, &[half("", "value"), half("name", "")].concat(), &mut request);
        let reply: Reply = first.exchange(&call, Encoded(request.clone())).await.executed();
        assert_eq!(second.exchange::<_, Reply>(&call, Encoded(request)).await.replayed(), reply);
    }
}

async fn the_released_sweep_spares_our_unfinished_calls(fx: Fixture) {
    let ttl = Duration::from_millis(50);
    let today = fx.probe().ttl(ttl).spawn().await;
    let hold = || step("hold", [write("hold")]);
    let (failed, crashed) = (Call::to(STEPS).key("failed"), Call::to(STEPS_BRIEF).key("crashed"));
    today.send(&failed.doing([hold(), fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
    let _dying = today.send(&crashed.doing([hold(), gate("g")]));
    fx.points.reached("g").await;
    today.kill();

    // This record expires after the others would have, so once it is swept they have been passed over.
    let released = fx.probe().ttl(LEASE + ttl * 2).sweep_every(ttl).spawn_released().await;
    released.send(&Call::to(TRANSACT).key("later")).await.executed();
    let later = "onceward_records WHERE idempotency_key = 'later'";
    eventually("the later record is swept", async || fx.db().count(later).await == 0).await;
    for call in [failed, crashed] {
        retry(&released, &call.doing([hold()])).await.executed();
    }
    assert_eq!(fx.db().effects().await, ["hold", "hold"]);
}

async fn each_honours_the_others_reservations(fx: Fixture) {
    for order in ORDERS {
        let (first, second, key) = pair(&fx, order).await;
        let call = Call::to(RESERVE_BRIEF).key(&key);
        let _dying = first.send(&call.doing([gate(&key)]));
        fx.points.reached(&key).await;
        second.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
        first.kill();

        let reply = retry(&second, &call).await.executed();
        assert_eq!(order[0].spawn(fx.probe()).await.send(&call).await.replayed(), reply);
    }
}
