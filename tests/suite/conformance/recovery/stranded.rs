//! A compensation's link to its call, without which nothing would ever release it.

use onceward::admin::OutboxFilter;

use super::*;

run_on!([mariadb mysql] the_link_survives_a_statement_being_prepared_again);
run_on!([sqlite postgres mysql] one_that_has_lost_its_link_is_left_to_an_operator);

/// After `FLUSH TABLES`, MySQL prepares each statement again, and then types its parameters as the driver sent them.
async fn the_link_survives_a_statement_being_prepared_again(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let node = fx.probe().recovery().pool_size(1).start().await;
    let mut undo = Subscriber::to(&node, "undo");
    for key in ["a", "b", "c"] {
        let call = call(STEPS, [undoable(key), compensate(Code::NotFound)]).key(key);
        node.send(&call).await.failed(Code::NotFound);
        reaches(&node, &call, CallState::Compensated).await;
        fx.db().execute("FLUSH TABLES").await;
    }
    assert_eq!(undo.texts(), ["a", "b", "c"]);
}

async fn one_that_has_lost_its_link_is_left_to_an_operator(fx: Fixture) {
    let node = recovering(&fx).await;
    let (held, mut undo) = (node.outbox().hold().await, Subscriber::to(&node, "undo"));
    let _running = node.send(&call(STEPS, [undoable("a"), undoable("b"), undoable("linked"), gate("g")]));
    fx.points.reached("g").await;
    fx.db().execute("UPDATE onceward_outbox SET recovery_id = NULL WHERE length(payload) = 1").await;

    let admin = node.admin();
    assert_eq!(admin.status().await.unwrap().stranded.count, 2);
    let stranded = admin.outbox_calls(&OutboxFilter::new().stranded()).await.unwrap().calls;
    let [a, b] = &stranded[..] else { panic!("{stranded:?}") };
    assert!(matches!(admin.outbox_retry(a.id()).await, Err(AdminError::Refused(_))));
    let linked = show(&node, &call(STEPS, [])).await.outbox[0].id();
    assert!(matches!(admin.outbox_release(linked).await, Err(AdminError::Refused(_))));
    assert_eq!(held.deliver_due().await.unwrap(), 0);

    admin.outbox_release(a.id()).await.unwrap();
    admin.outbox_discard(b.id()).await.unwrap();
    held.deliver_due().await.unwrap();
    assert_eq!((undo.texts(), fx.db().count("onceward_outbox").await), (vec!["a".to_owned()], 1));
}
