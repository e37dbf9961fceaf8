//! What is too large for the store is recorded as such, and never makes the handler run again.

use onceward::breaker::CircuitBreaker;

use crate::support::prelude::*;

run_on!([mariadb mysql mariadb_reserve mysql_reserve] a_reply_over_the_packet_limit_is_recorded_as_not_stored);
run_on!([mariadb_reserve redis_reserve] so_is_a_reply_over_a_limit_that_was_lowered_after_start_up);
run_on!([redis_reserve] a_reply_over_the_limit_does_not_break_the_connection_that_calls_share);
run_on!([postgres_reserve] a_large_reply_outlasts_a_database_that_is_slow_to_take_it);
run_on!([mariadb mysql] a_statement_over_the_packet_limit_is_no_outage);

const LIMIT: u32 = 1 << 20;

async fn lower_the_limit(fx: &Fixture) {
    let server = fx.store_server();
    if fx.backend == Backend::Redis {
        let mut redis =
            redis::Client::open(server.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
        redis::cmd("CONFIG").arg(("SET", "proto-max-bulk-len", LIMIT)).exec_async(&mut redis).await.unwrap();
    } else {
        server.connect().await.execute(&format!("SET GLOBAL max_allowed_packet = {LIMIT}")).await.unwrap();
    }
}

async fn a_reply_over_the_packet_limit_is_recorded_as_not_stored(fx: Fixture) {
    let fx = fx.on_private_server().await;
    lower_the_limit(&fx).await;
    let node = fx.start().await;
    // Either side of the limit, and closer and closer to it, each call has one of two fates.
    let sizes = [2 * LIMIT, LIMIT, LIMIT - 100, LIMIT - 500, LIMIT - 1100, LIMIT - 2000];
    let mut replayed = Vec::new();
    for size in sizes {
        let call = fx.call().key(size.to_string()).doing([fx.effect(), pad(size)]);
        let first = node.send(&call).await.executed();
        match node.send(&call).await {
            Ok(replay) => replayed.push((size, Ok(replay).replayed() == first)),
            refused => _ = refused.refused(Reason::ResponseNotStored),
        }
    }
    assert_eq!(replayed.last(), Some(&(LIMIT - 2000, true)));
    assert_eq!(fx.effects().await, sizes.len());
}

async fn so_is_a_reply_over_a_limit_that_was_lowered_after_start_up(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    lower_the_limit(&fx).await;
    // A connection keeps the limit that it began with.
    proxy.cut();

    let call = fx.call().doing([fx.effect(), pad(2 * LIMIT)]);
    // MariaDB may close the connection before it has said why, and the caller then hears nothing final.
    let answer = retry_past(&[Reason::StoreUnavailable], &node, &call).await;
    if fx.backend != Backend::Redis && answer.is_err() {
        answer.refused(Reason::CommitUnknown);
    } else {
        answer.executed();
    }
    retry_past(&[Reason::StoreUnavailable, Reason::InFlight], &node, &call)
        .await
        .refused(Reason::ResponseNotStored);
    assert_eq!(fx.effects().await, 1);
}

async fn a_reply_over_the_limit_does_not_break_the_connection_that_calls_share(fx: Fixture) {
    lower_the_limit(&fx).await;
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let call = fx.call().doing([pad(2 * LIMIT)]);
    node.send(&call).await.executed();
    retry(&node, &call).await.refused(Reason::ResponseNotStored);
    assert_eq!(proxy.connects(), 1);
}

/// Renewals get through, and the first five writes of the reply end as they would at a `statement_timeout`.
async fn a_large_reply_outlasts_a_database_that_is_slow_to_take_it(fx: Fixture) {
    let node = fx.probe().tune(|builder| builder.lease(RESERVE, LEASE * 3)).start().await;
    let too_slow = "CREATE SEQUENCE tries; CREATE FUNCTION too_slow() RETURNS trigger LANGUAGE plpgsql AS \
                      'BEGIN IF nextval(''tries'') <= 5 THEN RAISE query_canceled; END IF; RETURN new; END'; \
                    CREATE TRIGGER too_slow AFTER UPDATE ON onceward_records \
                      FOR EACH ROW WHEN (length(new.outcome) > 50000) EXECUTE FUNCTION too_slow()";
    fx.db().execute(too_slow).await;
    let call = fx.call().doing([fx.effect(), pad(100_000)]);
    node.send(&call).await.refused(Reason::CommitUnknown);
    assert_eq!(retry(&node, &call).await.replayed().padding.len(), 100_000);
}

async fn a_statement_over_the_packet_limit_is_no_outage(fx: Fixture) {
    let fx = fx.on_private_server().await;
    lower_the_limit(&fx).await;
    let breaker = CircuitBreaker::new().consecutive_failures(1);
    let node = fx.probe().tune(move |builder| builder.default_circuit_breaker(breaker)).start().await;
    let huge = sql(format!("SELECT '{}'", "x".repeat(2 * LIMIT as usize)));
    node.send(&fx.call().doing([huge])).await.refused(Reason::HandlerFailed);
    node.send(&fx.call()).await.executed();
}
