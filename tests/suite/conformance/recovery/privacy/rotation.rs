//! Switching encryption on and changing its key, one replica at a time, while calls go on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use onceward::store::RedisStore;
use tokio::sync::RwLock;

use super::*;

run_on!([any_sqlite any_postgres sqlx mariadb mysql redis_reserve] no_call_fails_or_runs_twice);

/// Each deploy's keys, the key that it writes with, and whether a rekey follows it.
const DEPLOYS: [(&str, &str, bool); 5] =
    [("a", "clear", false), ("a", "a", true), ("ab", "a", false), ("ab", "b", true), ("b", "b", false)];

struct Service<'a> {
    fx: &'a Fixture,
    /// A deploy takes a replica's lock, as a load balancer drains one.
    replicas: [RwLock<Node>; 2],
    calls: AtomicUsize,
    /// How many calls there may be so far. With no limit, a rekey on a slow machine would have ever more to move.
    allowed: AtomicUsize,
    is_over: AtomicBool,
}

impl Service<'_> {
    fn has_database(&self) -> bool {
        self.fx.backend != Backend::Redis
    }

    /// The call of this number. On a database a third of them are transactional, a third sleep between two steps, and a third wait to the end.
    fn call(&self, number: usize) -> Call {
        let name = &number.to_string();
        let call = match number % 3 {
            _ if !self.has_database() => return Call::to(RESERVE).key(name).doing([mark(name), note(CARD)]),
            0 => call(TRANSACT, [write(name), publish("news", name), signal(name, CARD)]),
            1 => call(STEPS, [step("a", []), nap("nap", Duration::from_millis(5)), step("b", [write(name)])]),
            _ => call(STEPS, [step("a", [write(name)]), wait_for(&format!("end {name}"), DAY, [])]),
        };
        call.key(name).booking(CARD)
    }

    /// Sends the call of this number to either replica, and fails unless it has ended or is on its way.
    async fn send(&self, number: usize) {
        let replica = self.replicas[fastrand::usize(..2)].read().await;
        if let Err(status) = replica.send(&self.call(number)).await {
            let reason = Refusal::from_status(&status).map(|refusal| refusal.reason());
            assert!(
                matches!(reason, Some(Reason::Waiting | Reason::InFlight)),
                "call {number} failed: {status:?}"
            );
        }
    }

    /// Makes new calls, and retries old ones.
    async fn load(&self) {
        while !self.is_over.load(SeqCst) {
            let next = |count| (count < self.allowed.load(SeqCst)).then_some(count + 1);
            if let Ok(number) = self.calls.fetch_update(SeqCst, SeqCst, next) {
                self.send(number).await;
            }
            self.send(fastrand::usize(..self.calls.load(SeqCst))).await;
        }
    }

    /// It leaves a few more new calls to come during whatever is done next.
    async fn serve_a_while(&self) {
        let enough = self.calls.load(SeqCst) + 6;
        self.allowed.store(enough + 6, SeqCst);
        eventually("more calls are served", async || self.calls.load(SeqCst) >= enough).await;
    }

    async fn deploy_all(&self) {
        for (keys, write, rekeys) in DEPLOYS {
            for replica in &self.replicas {
                self.serve_a_while().await;
                let mut replica = replica.write().await;
                assert_eq!(replica.runtime().shutdown(RECOVERY).await, 0);
                *replica = probe(self.fx).encrypt(keys, write).start().await;
            }
            if rekeys {
                self.allowed.fetch_add(12, SeqCst);
                // A rekey skips the rows that calls have locked, so it may take a few. They are bounded by count, since
                // one alone can outlast `MAX_WAIT` where other tests fill the processor.
                for run in 1.. {
                    let started = Instant::now();
                    let in_use = self.rekey(keys, write).await;
                    println!("rekey {run} took {:?}, and left {in_use:?}", started.elapsed());
                    if in_use == [write] {
                        break;
                    }
                    assert!(run < 100, "payloads are still under {in_use:?}");
                }
            }
        }
        self.serve_a_while().await;
        self.is_over.store(true, SeqCst);
    }

    /// Gives the keys that are then in use.
    async fn rekey(&self, keys: &str, write: &str) -> Vec<String> {
        if self.has_database() {
            let admin = self.replicas[0].read().await.admin().clone();
            assert_eq!(admin.rekey().await.unwrap().unreadable, 0);
            return in_use(admin.payloads_by_key().await.unwrap());
        }
        let redis = RedisStore::new(self.fx.store_server().url()).unwrap();
        assert_eq!(redis.rekey(&keyring(keys, write).parse().unwrap()).await.unwrap().unreadable, 0);
        in_use(redis.payloads_by_key(None).await.unwrap())
    }
}

fn probe(fx: &Fixture) -> Probe {
    if fx.backend == Backend::Redis { fx.probe() } else { fx.probe().recovery().pool_size(8) }
}

async fn no_call_fails_or_runs_twice(fx: Fixture) {
    let start = async || RwLock::new(probe(&fx).without_keyring().start().await);
    let service = Service {
        fx: &fx,
        replicas: [start().await, start().await],
        calls: 0.into(),
        allowed: 1.into(),
        is_over: false.into(),
    };
    tokio::join!(service.deploy_all(), join_all((0..3).map(|_| service.load())));

    let (count, node) = (service.calls.load(SeqCst), service.replicas[0].read().await);
    let mut names: Vec<_> = (0..count).map(|number| number.to_string()).collect();
    for name in names.iter().skip(2).step_by(3).filter(|_| service.has_database()) {
        _ = node.admin().signal(TENANT, "event", &format!("end {name}"), CARD.to_owned()).await.unwrap();
    }
    for number in 0..count {
        retry_past(&[Reason::Waiting, Reason::InFlight], &node, &service.call(number)).await.unwrap();
    }
    if !service.has_database() {
        return assert!(names.iter().all(|name| fx.points.visits(name) == 1));
    }
    let mut news = Subscriber::to(&node, "news");
    for _ in (0..count).step_by(3) {
        let number: usize = str::from_utf8(news.next().await.payload()).unwrap().parse().unwrap();
        assert!(number.is_multiple_of(3) && number < count);
    }
    names.sort();
    assert_eq!(fx.db().effects().await, names);
    assert_eq!(fx.db().count("onceward_history WHERE kind IN ('failed', 'abandoned', 'parked')").await, 0);
    assert_eq!(fx.db().count("onceward_labels WHERE index_key <> 0").await, i64::try_from(count).unwrap());
    assert_eq!(fx.db().columns_with(&[CARD]).await, [""; 0]);
}
