//! A primary and its standby: failovers, and commits that wait for the standby.

use super::prelude::*;

places!(
    [postgres postgres_bb8]
    calls_follow_a_switchover_to_the_new_primary,
    commits_that_wait_for_a_standby_do_not_pile_up,
);
places!([mariadb mysql] semi_synchronous_commits_do_not_pile_up);
places!(
    [postgres postgres_reserve]
    a_synchronous_replay_waits_until_its_record_is_replicated,
    a_synchronous_replay_that_fails_says_that_the_call_has_run,
);
places!([postgres] synchronous_replays_whose_callers_leave_do_not_pile_up);

const WAITING: &str = "pg_stat_activity WHERE wait_event = 'SyncRep'";

/// Starts a standby of the world's database, for which every commit then waits.
async fn synchronous_standby(w: &World) -> Server {
    let standby = Server::postgres_standby(w.db().server()).await;
    let mut admin = w.db().server().connect().await;
    admin.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await.unwrap();
    admin.execute("SELECT pg_reload_conf()").await.unwrap();
    let in_step = "SELECT count(*) AS v FROM pg_stat_replication WHERE sync_state = 'sync'";
    eventually("the standby is synchronous", async || admin.numbers(in_step).await.unwrap() == [1]).await;
    standby
}

async fn promote(standby: &Server) {
    standby.connect().await.execute("SELECT pg_promote()").await.unwrap();
}

async fn calls_follow_a_switchover_to_the_new_primary(w: World) {
    let w = w.apart().await;
    let proxy = w.db().proxy().await;
    let node = w.probe().url(w.db().url_through(&proxy)).pool_size(8).start().await;
    let standby = synchronous_standby(&w).await;
    let first = node.send(&w.call()).await.executed();
    fill_pool(&w, &node, 8).await;

    let mut old = w.db().server().connect().await;
    old.execute("ALTER SYSTEM SET default_transaction_read_only = on").await.unwrap();
    old.execute("SELECT pg_reload_conf()").await.unwrap();
    let is_read_only = "SELECT current_setting('transaction_read_only') AS v";
    eventually("it is demoted", async || w.db().texts(is_read_only).await == ["on"]).await;
    promote(&standby).await;
    proxy.retarget(standby.address());

    // One failure shows that the others in the pool are stale too. The next call may race their closing.
    let mut failures = 0;
    for key in 0..20 {
        failures += usize::from(node.send(&w.call().key([key])).await.is_err());
    }
    assert!((1..=3).contains(&failures), "{failures}");
    assert_eq!(node.send(&w.call()).await.replayed(), first);
}

/// Offers a pool of two more calls than it has connections, for longer than a call waits for its COMMIT.
/// Returns the most commits that were waiting at once.
async fn most_waiting(w: &World, node: &Node, waiting: &str) -> i64 {
    let (started, mut most) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(16) {
        let call = w.call().key(fastrand::u64(..).to_string());
        for answer in join_all([node.send(&call), node.send(&call.key("").doing([w.effect()]))]).await {
            answer.unwrap_err();
        }
        most = most.max(w.db().count(waiting).await);
    }
    most
}

async fn commits_that_wait_for_a_standby_do_not_pile_up(w: World) {
    let w = w.apart().await;
    let node = w.probe().pool_size(2).timeout(BRIEF).start().await;
    let standby = synchronous_standby(&w).await;
    standby.crash();
    assert_eq!(most_waiting(&w, &node, WAITING).await, 2);

    standby.restart().await;
    recovers(&node, &w.call()).await;
}

async fn semi_synchronous_commits_do_not_pile_up(w: World) {
    let (server, setting) = if w.is_on(Engine::Mysql) {
        let flags = "--log-bin --plugin-load-add=semisync_source.so";
        (Server::mysql_with(flags).await, "SET GLOBAL rpl_semi_sync_source")
    } else {
        (Server::mariadb_with("--log-bin --server-id=1").await, "SET GLOBAL rpl_semi_sync_master")
    };
    let w = w.on(server).await;
    let node = w.probe().pool_size(2).timeout(BRIEF).start().await;
    w.db().execute(&format!("{setting}_timeout = 600000; {setting}_enabled = ON")).await;
    assert_eq!(most_waiting(&w, &node, &w.running("COMMIT")).await, 2);

    w.db().execute(&format!("{setting}_enabled = OFF")).await;
    recovers(&node, &w.call()).await;
}

async fn a_synchronous_replay_waits_until_its_record_is_replicated(w: World) {
    let w = w.apart().await;
    let node = w.start().await;
    let standby = synchronous_standby(&w).await;
    let call = w.call().doing([w.effect(), gate("g")]);
    let _first = node.send(&call);
    w.board.reached("g").await;
    standby.crash();
    w.board.open("g");
    eventually("the commit waits", async || w.db().count(WAITING).await == 1).await;
    // The primary forgets that it was waiting, and shows the commit to everyone.
    w.db().server().restart().await;
    let unsafe_reply = w.start().await.send(&call).await.replayed();

    let proxy = w.db().proxy().await;
    let careful = w.probe().url(w.db().url_through(&proxy)).synchronous_replays().start().await;
    // The second time, the server has seen the key, and reads it another way.
    careful.send(&call.clone().deadline(BRIEF)).await.missed_its_deadline();
    let replay = careful.send(&call);
    eventually("both wait for the standby", async || w.db().count(WAITING).await >= 2).await;
    assert!(!replay.is_answered());

    standby.restart().await;
    assert_eq!(replay.await.replayed(), unsafe_reply);
    w.db().server().crash();
    promote(&standby).await;
    proxy.retarget(standby.address());
    assert_eq!(retry_past(&[Reason::StoreUnavailable], &careful, &call).await.replayed(), unsafe_reply);
}

async fn a_synchronous_replay_that_fails_says_that_the_call_has_run(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.synchronous_replays().start().await;
    node.send(&w.call()).await.executed();
    let trap = proxy.on(Direction::ToServer, b"FOR KEY SHARE", Act::Cut);
    assert_eq!(node.send(&w.call()).await.refused(Reason::StoreUnavailable).effect(), Effect::Earlier);
    trap.sprung().await;
}

async fn synchronous_replays_whose_callers_leave_do_not_pile_up(w: World) {
    let w = w.apart().await;
    let node = w.probe().pool_size(2).synchronous_replays().start().await;
    let standby = synchronous_standby(&w).await;
    node.send(&w.call()).await.executed();
    standby.crash();
    for _ in 0..15 {
        node.send(&w.call().deadline(BRIEF / 5)).await.unwrap_err();
    }
    assert_eq!(w.db().count(WAITING).await, 2);
}
