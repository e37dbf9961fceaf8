//! A compensation's link to its call, without which nothing would ever release it.

use super::*;

run_on!([mariadb mysql] the_link_survives_a_statement_being_prepared_again);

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
