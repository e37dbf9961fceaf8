//! Writing what came of a batch of attempts: one call's trouble must not have its neighbours delivered again.

use std::sync::Mutex;

use super::*;

run_on!([all_postgres] an_error_is_stored_whatever_the_databases_encoding);
run_on!([sqlite postgres mariadb] a_row_that_cannot_be_written_spares_its_neighbours);
run_on!([sqlite] a_done_row_that_cannot_be_deleted_spares_the_others, a_done_row_that_falls_due_is_not_sent);
run_on!([postgres sqlx mariadb mysql]
    a_row_that_is_locked_spares_its_neighbours,
    a_relay_that_stops_reading_loses_its_locks,
);

/// The texts that a relay has published, with their repeats.
type Published = Arc<Mutex<Vec<String>>>;

/// Sends 20 good messages and a `bad` one, and relays them. The bad one fails with `error`.
///
/// The attempts all end together, once the returned sender is dropped, so that their results are written in one batch.
async fn relay_a_batch(node: &Node, error: &'static str) -> (Published, tokio::sync::watch::Sender<()>) {
    let texts = (0..21).map(|n| if n == 10 { "bad".to_owned() } else { format!("good {n}") });
    node.enqueue(texts.map(|text| message("news", &text))).await.unwrap();
    let (published, (hold, released)) = (Published::default(), tokio::sync::watch::channel(()));
    let seen = published.clone();
    let publish = move |delivery: Delivery| {
        let (text, mut released) =
            (String::from_utf8_lossy(delivery.payload()).into_owned(), released.clone());
        seen.lock().unwrap().push(text.clone());
        Box::pin(async move {
            _ = released.changed().await;
            if text == "bad" { Err(error.into()) } else { Ok(()) }
        }) as _
    };
    node.outbox().relay_topic("news", RelayOptions::new(), Arc::new(publish));
    eventually("all are in flight", async || published.lock().unwrap().len() == 21).await;
    (published, hold)
}

async fn each_good_one_goes_once(fx: &Fixture, published: &Published) {
    eventually("only the bad one is left", async || fx.db().count("onceward_outbox").await == 1).await;
    assert_eq!(published.lock().unwrap().iter().filter(|text| *text != "bad").count(), 20);
}

async fn an_error_is_stored_whatever_the_databases_encoding(fx: Fixture) {
    fx.db().recreate_in("LATIN1").await;
    let node = fx.probe().recovery().start().await;
    let (published, _) = relay_a_batch(&node, "it didn\u{2019}t work").await;
    each_good_one_goes_once(&fx, &published).await;
    let stored = r"onceward_outbox WHERE last_error = 'it didn\u{2019}t work'";
    eventually("the error is stored", async || fx.db().count(stored).await == 1).await;

    let call = Call::to(STEPS_STRICT).key("key");
    let failure = fail(Status::unavailable("\u{1f600}".repeat(500)));
    node.send(&call.doing([step("s", []), failure])).await.unwrap_err();
    let stored = r"onceward_records WHERE strpos(last_error, '\u{1f600}') > 0 AND length(last_error) = 1000";
    assert_eq!(fx.db().count(stored).await, 1);
}

async fn a_row_that_cannot_be_written_spares_its_neighbours(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    let refuse = match fx.engine() {
        Engine::Sqlite => {
            "CREATE TRIGGER refuse BEFORE UPDATE ON onceward_outbox WHEN new.last_error = 'poison' \
             BEGIN SELECT RAISE(ABORT, 'refused'); END"
        }
        _ => "ALTER TABLE onceward_outbox ADD CHECK (last_error <> 'poison')",
    };
    fx.db().execute(refuse).await;
    let (published, _) = relay_a_batch(&node, "poison").await;
    each_good_one_goes_once(&fx, &published).await;
}

async fn a_done_row_that_cannot_be_deleted_spares_the_others(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    node.enqueue(["stuck", "a", "b"].map(|key| message("news", "cancelled").ordered_by(key))).await.unwrap();
    node.enqueue(["a", "b"].map(|key| message("news", "next").ordered_by(key))).await.unwrap();
    let jam = "UPDATE onceward_outbox SET state = 'done', due_at = NULL WHERE after_id IS NULL; \
               CREATE TRIGGER refuse BEFORE DELETE ON onceward_outbox WHEN old.order_key = 'stuck' \
               BEGIN SELECT RAISE(ABORT, 'refused'); END";
    fx.db().execute(jam).await;
    let mut news = Subscriber::to(&node, "news");
    assert_eq!([news.next().await.payload(), news.next().await.payload()], [b"next"; 2]);
}

async fn a_done_row_that_falls_due_is_not_sent(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    node.enqueue([message("news", "cancelled")]).await.unwrap();
    fx.db().execute("UPDATE onceward_outbox SET state = 'done'").await;
    node.enqueue([message("news", "wanted")]).await.unwrap();
    assert_eq!(Subscriber::to(&node, "news").next().await.payload(), b"wanted");
}

async fn a_row_that_is_locked_spares_its_neighbours(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    let (published, hold) = relay_a_batch(&node, "refused").await;
    let hex = if fx.engine().is_postgres() { "encode(id, 'hex')" } else { "hex(id)" };
    let id = fx
        .db()
        .texts(&format!("SELECT {hex} AS v FROM onceward_outbox WHERE payload = 'bad'"))
        .await
        .remove(0);
    let id = if fx.engine().is_postgres() { format!(r"'\x{id}'") } else { format!("x'{id}'") };
    let mut operator = fx.db().connect().await;
    operator
        .execute(&format!("BEGIN; UPDATE onceward_outbox SET last_error = '' WHERE id = {id}"))
        .await
        .unwrap();
    drop(hold);
    each_good_one_goes_once(&fx, &published).await;
}

/// The server blocks as it writes the leased calls to a socket that is full. No limit on a statement or on idleness ends that.
async fn a_relay_that_stops_reading_loses_its_locks(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (frozen, healthy) = (probe.outbox().start().await, fx.probe().outbox().start().await);
    let large = || Outgoing::message("news", b"payload ".repeat(1 << 19)).tenant(TENANT);
    healthy.enqueue(std::iter::repeat_with(large).take(12)).await.unwrap();

    let stalled = proxy.on(Direction::ToClient, b"payload payload", Act::Stall);
    let _never = Subscriber::to(&frozen, "news");
    stalled.sprung().await;
    proxy.stall(Direction::ToServer);

    let mut news = Subscriber::to(&healthy, "news");
    for _ in 0..12 {
        news.next().await;
    }
}
