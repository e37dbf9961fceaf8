//! A primary and its standby: failovers, and commits that wait for the standby.

use crate::support::prelude::*;

run_on!(
    [postgres postgres_bb8]
    calls_follow_a_switchover_to_the_new_primary,
    commits_that_wait_for_a_standby_do_not_pile_up,
);
run_on!([mariadb mysql] semi_synchronous_commits_do_not_pile_up);
run_on!(
    [postgres postgres_reserve]
    a_synchronous_replay_waits_until_its_record_is_replicated,
    a_synchronous_replay_that_fails_says_that_the_call_has_run,
    replays_wait_once_there_is_a_synchronous_standby,
);
run_on!([all_postgres] synchronous_replays_whose_callers_leave_do_not_pile_up);

const WAITING: &str = "pg_stat_activity WHERE wait_event = 'SyncRep'";

/// Starts a standby of the fixture's database, for which every commit then waits.
async fn synchronous_standby(fx: &Fixture) -> Server {
    let standby = Server::postgres_standby(fx.db().server()).await;
    let mut admin = fx.db().server().connect().await;
    admin.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await.unwrap();
    admin.execute("SELECT pg_reload_conf()").await.unwrap();
    let in_step = "SELECT count(*) AS v FROM pg_stat_replication WHERE sync_state = 'sync'";
    eventually("the standby is synchronous", async || admin.numbers(in_step).await.unwrap() == [1]).await;
    standby
}

async fn promote(standby: &Server) {
    standby.connect().await.execute("SELECT pg_promote()").await.unwrap();
}

async fn calls_follow_a_switchover_to_the_new_primary(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let proxy = fx.db().proxy().await;
    let node = fx.probe().url(fx.db().url_through(&proxy)).pool_size(8).start().await;
    let standby = synchronous_standby(&fx).await;
    let first = node.send(&fx.call()).await.executed();
    fill_pool(&fx, &node, 8).await;

    let mut old = fx.db().server().connect().await;
    old.execute("ALTER SYSTEM SET default_transaction_read_only = on").await.unwrap();
    old.execute("SELECT pg_reload_conf()").await.unwrap();
    let is_read_only = "SELECT current_setting('transaction_read_only') AS v";
    eventually("it is demoted", async || fx.db().texts(is_read_only).await == ["on"]).await;
    promote(&standby).await;
    proxy.retarget(standby.address());

    // One failure shows that the others in the pool are stale too. The next call may race their closing.
    let mut failures = 0;
    for key in 0..20 {
        failures += usize::from(node.send(&fx.call().key([key])).await.is_err());
    }
    assert!((1..=3).contains(&failures), "{failures}");
    assert_eq!(node.send(&fx.call()).await.replayed(), first);
}

/// Offers a pool of two more calls than it has connections, for longer than a call waits for its COMMIT.
/// Returns the most commits that were waiting at once.
async fn most_waiting(fx: &Fixture, node: &Node, waiting: &str) -> i64 {
    let (started, mut most) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(16) {
        let call = fx.call().key(fastrand::u64(..).to_string());
        for answer in join_all([node.send(&call), node.send(&call.key("").doing([fx.effect()]))]).await {
            answer.unwrap_err();
        }
        most = most.max(fx.db().count(waiting).await);
    }
    most
}

async fn commits_that_wait_for_a_standby_do_not_pile_up(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let node = fx.probe().pool_size(2).timeout(BRIEF).start().await;
    let standby = synchronous_standby(&fx).await;
    standby.crash();
    assert_eq!(most_waiting(&fx, &node, WAITING).await, 2);

    standby.restart().await;
    recovers(&node, &fx.call()).await;
}

async fn semi_synchronous_commits_do_not_pile_up(fx: Fixture) {
    let (server, setting) = if fx.is_on(Engine::Mysql) {
        let flags = "--log-bin --plugin-load-add=semisync_source.so";
        (Server::mysql_with(flags).await, "SET GLOBAL rpl_semi_sync_source")
    } else {
        (Server::mariadb_with("--log-bin --server-id=1").await, "SET GLOBAL rpl_semi_sync_master")
    };
    let fx = fx.on(server).await;
    let node = fx.probe().pool_size(2).timeout(BRIEF).start().await;
    fx.db().execute(&format!("{setting}_timeout = 600000; {setting}_enabled = ON")).await;
    assert_eq!(most_waiting(&fx, &node, &fx.running("COMMIT")).await, 2);

    fx.db().execute(&format!("{setting}_enabled = OFF")).await;
    recovers(&node, &fx.call()).await;
}

async fn a_synchronous_replay_waits_until_its_record_is_replicated(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let (probe, first_proxy) = fx.proxied().await;
    let node = probe.start().await;
    let standby = synchronous_standby(&fx).await;
    let call = fx.call().doing([fx.effect(), gate("g")]);
    let _first = node.send(&call);
    fx.points.reached("g").await;
    standby.crash();
    fx.points.open("g");
    eventually("the commit waits", async || fx.db().count(WAITING).await == 1).await;
    // Otherwise the first server would complete its reservation again, and hold the row while that waits too.
    first_proxy.go_down();
    // The primary forgets that it was waiting, and shows the commit to everyone.
    fx.db().server().restart().await;
    let unsafe_reply = fx.probe().asynchronous_replays().start().await.send(&call).await.replayed();

    let proxy = fx.db().proxy().await;
    let careful = fx.probe().url(fx.db().url_through(&proxy)).start().await;
    // The second time, the server has seen the key, and reads it another way.
    careful.send(&call.clone().deadline(BRIEF)).await.missed_its_deadline();
    let replay = careful.send(&call);
    eventually("both wait for the standby", async || fx.db().count(WAITING).await >= 2).await;
    assert!(!replay.is_answered());

    standby.restart().await;
    assert_eq!(replay.await.replayed(), unsafe_reply);
    fx.db().server().crash();
    promote(&standby).await;
    proxy.retarget(standby.address());
    assert_eq!(retry_past(&[Reason::StoreUnavailable], &careful, &call).await.replayed(), unsafe_reply);
}

async fn replays_wait_once_there_is_a_synchronous_standby(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let node = fx.start().await;
    let first = node.send(&fx.call()).await.executed();
    let standby = synchronous_standby(&fx).await;
    standby.crash();
    let replay = node.send(&fx.call());
    eventually("it waits or is answered", async || replay.is_answered() || fx.db().count(WAITING).await == 1)
        .await;
    assert!(!replay.is_answered());

    standby.restart().await;
    assert_eq!(replay.await.replayed(), first);
}

async fn a_synchronous_replay_that_fails_says_that_the_call_has_run(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.synchronous_replays().start().await;
    node.send(&fx.call()).await.executed();
    let trap = proxy.on(Direction::ToServer, b"FOR KEY SHARE", Act::Cut);
    assert_eq!(node.send(&fx.call()).await.refused(Reason::StoreUnavailable).effect(), Effect::Earlier);
    trap.sprung().await;
}

async fn synchronous_replays_whose_callers_leave_do_not_pile_up(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let node = fx.probe().pool_size(2).synchronous_replays().start().await;
    let standby = synchronous_standby(&fx).await;
    node.send(&fx.call()).await.executed();
    standby.crash();
    for _ in 0..15 {
        node.send(&fx.call().deadline(BRIEF / 5)).await.unwrap_err();
    }
    assert_eq!(fx.db().count(WAITING).await, 2);
}
