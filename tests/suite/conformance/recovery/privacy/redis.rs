//! Encrypting and erasing the records in Redis.

use ::redis::{AsyncCommands, aio::MultiplexedConnection};
use onceward::store::RedisStore;

use super::*;

run_on!([redis_reserve] no_dump_holds_a_secret_unless_encryption_is_off, a_changed_or_moved_outcome_is_refused);

async fn connect(server: &Server) -> MultiplexedConnection {
    ::redis::Client::open(server.url()).unwrap().get_multiplexed_async_connection().await.unwrap()
}

/// Whether any field of any key holds `text`.
async fn holds(server: &Server, text: &str) -> bool {
    let (mut redis, mut dump) = (connect(server).await, Vec::new());
    for key in redis.keys::<_, Vec<String>>("*").await.unwrap() {
        dump.extend(redis.hvals::<_, Vec<Vec<u8>>>(key).await.unwrap().concat());
    }
    hex(dump).contains(&hex(text))
}

/// A reply, and a recorded error.
async fn make_calls(node: &Node, person: &Person) -> [Call; 2] {
    let calls = [(RESERVE, note(person.secret)), (RESERVE_STRICT, person.error(Code::NotFound))];
    let calls = calls.map(|(method, action)| person.call(method, "key", [mark("ran"), action]).booking(""));
    node.send(&calls[0]).await.executed();
    node.send(&calls[1]).await.failed(Code::NotFound);
    calls
}

async fn no_dump_holds_a_secret_unless_encryption_is_off(fx: Fixture) {
    let encrypting = fx.probe().encrypt("a", "a").start().await;
    let [reply, error] = make_calls(&encrypting, &ALICE).await;
    assert!(!holds(fx.store_server(), CARD).await);
    assert_eq!(encrypting.send(&reply).await.replayed().notes, [CARD]);
    assert_eq!(encrypting.send(&error).await.replayed_error(Code::NotFound).message(), CARD);

    let [in_clear, _] =
        make_calls(&fx.probe().without_keyring().start().await, &Person { name: "again", ..ALICE }).await;
    assert!(holds(fx.store_server(), CARD).await);
    let store = RedisStore::new(fx.store_server().url()).unwrap();
    assert_eq!(store.rekey(&keyring("a", "a").parse().unwrap()).await.unwrap().moved, 4);
    assert!(!holds(fx.store_server(), CARD).await);
    assert_eq!(encrypting.send(&in_clear).await.replayed().notes, [CARD]);
    assert!(record(&encrypting, &in_clear).await.unwrap().expires_in <= DAY, "a rekey keeps the expiry");
}

async fn a_changed_or_moved_outcome_is_refused(fx: Fixture) {
    let (node, mut redis) = (fx.probe().encrypt("a", "a").start().await, connect(fx.store_server()).await);
    let calls = make_calls(&node, &ALICE).await;
    let keys: Vec<String> = redis.keys("*").await.unwrap();
    let mut outcome: Vec<u8> = redis.hget(&keys[0], "outcome").await.unwrap();
    let () = redis.hset(&keys[1], "outcome", &outcome).await.unwrap();
    outcome[50] ^= 1;
    let () = redis.hset(&keys[0], "outcome", &outcome).await.unwrap();
    for call in &calls {
        node.send(call).await.refused(Reason::OutcomeLost);
    }
    assert_eq!(fx.points.visits("ran"), 2);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_admin_erases_a_tenant_in_the_database_and_in_redis() {
    let (fx, server) = (Fixture::sqlite().await, Server::redis(Fsync::Off).await);
    // Another store's records, whose prefix this one's would match as a pattern.
    let start = |prefix: &str| {
        let store = RedisStore::new(server.url()).unwrap().prefix(prefix);
        fx.probe().without_keyring().tune(|it| it.store(store)).start()
    };
    let (node, neighbour) = (start("[app]*:").await, start("a:").await);
    let bob = Person { tenant: "other", name: "bob", secret: "card-5500000000000004" };
    let ([reply, error], [others, _]) = (make_calls(&node, &ALICE).await, make_calls(&node, &bob).await);
    let [neighbours, _] = make_calls(&neighbour, &Person { tenant: TENANT, ..bob }).await;
    let failed = Call::to(RESERVE).key("failed");
    node.send(&failed.doing([fail_with(Code::Unavailable)])).await.unwrap_err();
    node.send(&ALICE.call(TRANSACT, "key", [note(CARD)])).await.executed();

    let erasure = Erasure::of_tenant(TENANT);
    let preview = node.admin().check_erase(&erasure).await.unwrap();
    assert!((preview.calls, preview.unfinished) == (3, 1) && holds(&server, CARD).await, "{preview:?}");
    assert_eq!(node.admin().erase(&erasure).await.unwrap(), preview);
    assert!(!holds(&server, CARD).await && fx.db().columns_with(&[CARD]).await.is_empty());
    node.send(&reply).await.refused(Reason::ResponseNotStored);
    node.send(&error).await.replayed_error(Code::NotFound);
    assert_eq!(node.admin().erase(&erasure).await.unwrap().calls, 0);
    node.send(&others).await.replayed();
    neighbour.send(&neighbours).await.replayed();
    node.send(&failed).await.executed();
    assert_eq!(fx.points.visits("ran"), 6);
}
