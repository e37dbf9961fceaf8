//! `calls show` and `calls cancel` on a call that waits, and `signals`.

use std::time::Duration;

use onceward::Json;

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_call_is_shown_signalled_and_cancelled() {
    let (_database, node, program) = sqlite().await;
    for (method, key) in [(STEPS, "firm"), (STEPS_BRIEF, "cancellable")] {
        node.send(&Call::to(method).key(key).doing([wait_for(key, DAY, [])])).await.unwrap_err();
    }
    let firm = format!("--method {STEPS} --tenant {TENANT} --key firm");
    let cancellable = format!("--method {STEPS_BRIEF} --tenant {TENANT} --key cancellable");
    let shown = program.json(&format!("calls show {firm}")).await;
    assert_eq!([&shown["state"], &shown["waits_for"], &shown["event_key"]], ["waiting", "event", "firm"]);
    assert!(shown["wait_ends_in_seconds"].as_u64() > Some(86_000), "{shown}");

    program.run(&format!("calls cancel {firm} --yes")).await.fails("not `cancellable`");
    program.run(&format!("calls cancel {cancellable} --yes")).await.succeeds();
    let send = |key: &str, value: &str| {
        format!("signals send --yes --event event --tenant {TENANT} --key {key} {value}")
    };
    program.run(&send("cancellable", "--type string --value v")).await.fails("timed out or been cancelled");
    program.run(&send("firm", "--type i64 --value -7")).await.fails("of the type string");
    program.run(&send("mistyped", "--type string --value v")).await.fails("pass --force");
    assert_eq!(program.json(&send("firm", "--type String --value v")).await["result"], "delivered");
    program.run(&send("firm", "--type string --value w")).await.fails("signalled before");

    for (call, state) in [(firm, "completed"), (cancellable, "compensated")] {
        eventually("it ends", async || program.json(&format!("calls show {call}")).await["state"] == state)
            .await;
        program.run(&format!("calls cancel {call} --yes")).await.fails("the call has ended");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signals_value_is_stored_as_the_services_own_would_be() {
    let ((database, node, program), set) = (sqlite().await, descriptor_set());
    let send = |key: &str, value: &str| format!("signals send --yes --force --event e --key {key} {value}");
    let message = format!(
        r#"--type probe.v1.Command --descriptor-set {} --value {{"amount":"7"}}"#,
        set.path().display()
    );
    for (key, value) in [
        ("unit", "--type unit"),
        ("bool", "--type bool --value true"),
        ("json", "--type json --value [1]"),
        ("message", &message),
    ] {
        assert_eq!(program.json(&send(key, value)).await["result"], "kept");
    }
    let admin = node.admin();
    _ = admin.signal("", "own", "unit", ()).await.unwrap();
    _ = admin.signal("", "own", "bool", true).await.unwrap();
    _ = admin.signal("", "own", "json", Json([1])).await.unwrap();
    _ = admin.signal("", "own", "message", Call::to(TRANSACT).amount(7).command).await.unwrap();
    let alike = "onceward_events a JOIN onceward_events b USING (event_key, kind, payload) WHERE a.name = 'e' AND b.name = 'own'";
    assert_eq!(database.count(alike).await, 4);

    program.run(&send("k", "--type bool --value yes")).await.fails("not of the type bool");
    program.run(&send("k", "--type bool")).await.fails("--value");
    program.run(&send("k", "--type shop.v1.Order --value {}")).await.fails("--descriptor-set");

    assert_eq!(program.run("signals unclaimed").await.succeeds(), "No signals match.\n");
    database
        .execute("UPDATE onceward_events SET changed_at = 1 WHERE name = 'e' AND event_key = 'bool'")
        .await;
    assert_eq!(program.json("signals unclaimed").await["signals"][0]["key"], "bool");
    program.run("status --max unclaimed=0").await.exits(3, "unclaimed: the count is 1");
}
