//! A process that goes silent between its BEGIN and the settings for the workers, which follow in a message of their own.

use super::*;

run_on!([all_postgres] a_transaction_whose_settings_never_arrive_is_ended);
on_citus!(a_transaction_whose_settings_never_arrive_is_ended);

async fn a_transaction_whose_settings_never_arrive_is_ended(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    distribute(&fx, "text", TENANT).await;
    let (probe, proxy) = fx.proxied().await;
    let node = probe.timeout(BRIEF).start().await;

    let settings = proxy.on(Direction::ToServer, b"onceward.settings", Act::Stall);
    let _lost = node.send(&fx.call());
    settings.sprung().await;
    proxy.black_hole_all();

    let open = "pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'";
    eventually("the server has ended the transaction", async || fx.db().count(open).await == 0).await;
}
