//! Background work that spans the shards, while callers keep the pool busy.

use super::*;

run_on!([all_postgres] the_relay_queues_once_for_all_shards);
on_citus!(the_relay_queues_once_for_all_shards);

/// A lease that queued again for each shard would have run out before it had them all.
async fn the_relay_queues_once_for_all_shards(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    distribute(&fx, "text", TENANT).await;
    let node = fx.probe().pool_size(1).outbox().start().await;
    let tenants: Vec<_> = (0..16).map(|n| format!("tenant-{n}")).collect();
    for tenant in &tenants {
        node.send(&Customer(tenant).call(TRANSACT, "send", [publish("mail", tenant)])).await.executed();
    }

    let keep_busy = async {
        loop {
            node.send(&Call::to(TRANSACT).doing([sleep(Duration::from_millis(1500))])).await.executed();
        }
    };
    let receive_all = async {
        let mut mail = Subscriber::to(&node, "mail");
        for _ in &tenants {
            mail.next().await;
        }
    };
    tokio::select! {
        () = keep_busy => {}
        () = soon("every tenant's message has arrived", receive_all) => {}
    }
}
