//! Searching, timelines and bulk actions.

use crate::support::*;

#[tokio::test]
async fn a_call_is_found_by_what_a_ticket_gives_and_tells_its_story() {
    let (_database, node, program) = sqlite().await;
    let call = park(&node, "café").await;
    node.send(&Call::to(TRANSACT).key("booked").booking("B=1").doing([publish("mail", "")])).await.unwrap();
    for (filter, key) in [
        ("--key café", r"caf\xc3\xa9"),
        (r"--escaped-key caf\xc3\xa9", r"caf\xc3\xa9"),
        ("--error-code not_found", r"caf\xc3\xa9"),
        ("--label booking=B=1", "booked"),
        ("--search B=1", "booked"),
    ] {
        assert_eq!(program.column(&format!("calls list {filter}"), "key").await, [key], "{filter}");
    }
    program.run("calls list --label booking").await.exits(2, "its name, `=` and its value");
    assert_eq!(program.column("outbox list --due --label booking=B=1", "destination").await, ["topic:mail"]);
    assert_eq!(program.column("outbox list --failing", "id").await, [""; 0]);
    let groups = &program.json("status").await["groups"];
    assert_eq!(
        (&groups[0]["method"], &groups[0]["error_code"], &groups[0]["count"]),
        (&json!(STEPS.name()), &json!("NOT_FOUND"), &json!(1))
    );

    program
        .run_with(
            &format!("calls forget {call} --force --yes --operator on-call --reason"),
            &["ticket \x1b[2J7"],
        )
        .await
        .succeeds();
    let timeline = program.run(&format!("calls timeline {call}")).await.succeeds();
    assert!(
        timeline.contains("NOT_FOUND: on purpose") && timeline.contains(r"on-call   ticket \u{1b}[2J7"),
        "{timeline}"
    );
    let action = &program.json("activity").await["actions"][0];
    assert_eq!((&action["action"], &action["override"]), (&json!("forget"), &json!("by force")));
}

#[tokio::test]
async fn a_change_that_would_be_refused_is_not_announced() {
    let (_database, node, program) = sqlite().await;
    let call = park(&node, "key").await;
    node.send(&Call::to(TRANSACT).doing([publish("mail", "")])).await.unwrap();
    let sent = program.column("outbox list", "id").await.remove(0);
    for (command, why) in [
        (format!("calls forget {call}"), "pass --force"),
        (format!("calls cancel {call}"), "not `cancellable`"),
        (format!("outbox release {sent}"), "not a stranded compensation"),
        ("schedules remove nightly".to_owned(), "no schedule has this name"),
    ] {
        let run = program.run(&command).await;
        run.fails(why);
        assert!(!run.stderr.contains("This will"), "{run:#?}");
    }
}

#[tokio::test]
async fn many_calls_are_resumed_after_a_preview() {
    let (database, node, program) = sqlite().await;
    for key in ["a", "b", "stale"] {
        park(&node, key).await;
    }
    database.execute("UPDATE onceward_records SET retry_until = 1 WHERE idempotency_key = 'stale'").await;
    for command in ["calls resume-all --yes", "outbox discard-all --yes"] {
        program.run(command).await.exits(2, "required");
    }
    let preview = json!({ "safe": 2, "risky": 0, "held_back": 1, "refused": 0 });
    assert_eq!(
        program.json("calls resume-all --state parked --dry-run --yes").await,
        json!({ "preview": preview })
    );
    program.run("calls resume-all --state parked").await.fails("This will resume 2 calls");
    assert_eq!(program.column("calls list --state parked", "key").await.len(), 3);

    let result = json!({ "done": 2, "moved_on": 0, "skipped": 1, "failed": 0 });
    assert_eq!(
        program.json("calls resume-all --state parked --yes --rate 1000").await,
        json!({ "preview": preview, "result": result })
    );
    assert_eq!(program.column("calls list --state parked", "key").await, ["stale"]);

    node.send(&Call::to(TRANSACT).doing([publish("mail", ""), publish("news", "")])).await.unwrap();
    assert_eq!(program.json("outbox discard-all --topic mail --yes").await["result"]["done"], 1);
    assert_eq!(program.column("outbox list", "destination").await, ["topic:news"]);
}
