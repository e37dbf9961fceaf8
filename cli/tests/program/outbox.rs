//! `outbox`.

use crate::support::*;

on_every_engine!(dead_letters_are_shown_retried_and_discarded);
on_every_engine!(a_stranded_compensation_is_shown_and_released);

async fn dead_letters_are_shown_retried_and_discarded(database: Database) {
    let (node, program) = (Probe::on(&database).outbox().start().await, Program::on(&database));
    let script = [send(&Call::to(TRANSACT).amount(7)), publish("mail", "hello")];
    node.send(&Call::to(TRANSACT).doing(script)).await.unwrap();
    let ids = program.column("outbox list", "id").await;
    let [call, message] = &ids[..] else { panic!("{ids:?}") };
    assert_eq!(program.json("outbox list --limit 1").await["next"], **call);
    for filter in [&format!("--after {call}"), "--topic mail"] {
        assert_eq!(program.column(&format!("outbox list {filter}"), "id").await, [&**message]);
    }

    let set = descriptor_set();
    let shown = program.json(&format!("outbox show {call} --descriptor-set {}", set.path().display())).await;
    assert_eq!(shown["payload"]["content"], json!({ "amount": "7" }));
    assert_eq!(program.json(&format!("outbox show {message}")).await["payload"]["content"], "hello");

    // As a relay leaves a call that may have run long ago.
    let give_up = "state = 'dead', due_at = NULL, attempts = 1, first_effect_at = 1";
    database.execute(&format!("UPDATE onceward_outbox SET {give_up} WHERE method = 'Transact'")).await;
    assert_eq!(program.column("outbox list --dead --service probe.v1.Local", "id").await, [&**call]);
    program.run("status --max DEAD=0").await.exits(3, "dead: the count is 1");
    program.run(&format!("outbox retry {call} --yes")).await.fails("pass --past-ttl");
    program.run(&format!("outbox retry {call} --yes --past-ttl")).await.succeeds();

    program.run(&format!("outbox discard {message}")).await.fails("pass --yes");
    program.run(&format!("outbox discard {message} --yes")).await.succeeds();
    program.run(&format!("outbox show {message}")).await.fails("no such call in the outbox");
    assert_eq!(program.column("outbox list", "state").await, ["pending"]);
}

async fn a_stranded_compensation_is_shown_and_released(database: Database) {
    let (node, program) = (Probe::on(&database).outbox().start().await, Program::on(&database));
    node.send(&Call::to(TRANSACT).doing([publish("undo", ""), publish("mail", "")])).await.unwrap();
    let strand = "state = 'dormant', due_at = NULL, undo_order = 1 WHERE destination = 'topic:undo'";
    database.execute(&format!("UPDATE onceward_outbox SET {strand}")).await;

    program.run("status --max stranded=0").await.exits(3, "stranded: the count is 1");
    assert_eq!(program.column("outbox list", "state").await, ["stranded", "pending"]);
    let [id] = &program.column("outbox list --stranded", "id").await[..] else { panic!("one is stranded") };
    program.run(&format!("outbox retry {id} --yes")).await.fails("release it or discard it");
    program.run(&format!("outbox release {id}")).await.fails("pass --yes");
    program.run(&format!("outbox release {id} --yes")).await.succeeds();
    assert_eq!(program.column("outbox list", "state").await, ["pending", "pending"]);
}
