//! Every action of the program, through the console's forms.

use std::time::Duration;

use super::*;

#[tokio::test]
async fn each_action_is_offered_confirmed_and_put_in_the_history() {
    let database = Database::new(Engine::Sqlite).await;
    let node = Probe::on(&database).recovery().start().await;
    let site = Site::start(&Program::on(&database), "--allow-changes").await;
    reject(&node, "mail", "no such inbox");
    for key in ["resumed", "compensated", "forgotten"] {
        park(&node, key).await;
    }
    for key in ["cancelled", "signalled"] {
        node.send(&Call::to(STEPS_BRIEF).key(key).doing([wait_for(key, Duration::from_secs(3600), [])]))
            .await
            .unwrap_err();
    }
    node.send(&Call::to(TRANSACT).doing([publish("mail", ""), publish("mail", ""), publish("stranded", "")]))
        .await
        .unwrap();
    eventually("two are dead", async || node.dead_letters().await.len() == 2).await;
    database.execute("UPDATE onceward_outbox SET state = 'dormant', due_at = NULL, undo_order = 1 WHERE destination = 'topic:stranded'").await;
    let id = "lower(hex(id)) AS v FROM onceward_outbox WHERE destination";
    let [dead, stranded] = [
        database.texts(&format!("SELECT {id} = 'topic:mail'")).await,
        database.texts(&format!("SELECT {id} = 'topic:stranded'")).await,
    ];
    let waiting = |key| CallId::new(TENANT, STEPS_BRIEF, key).to_string();

    assert!(
        site.read(&format!("confirm?do=forget&id={}", parked_id("forgotten"))).await.contains("override=yes")
    );
    for (page, verb, id, more) in [
        ("call", "resume", parked_id("resumed").to_string(), ""),
        ("call", "compensate", parked_id("compensated").to_string(), "&code=NOT_FOUND&message=sold+out"),
        ("call", "forget", parked_id("forgotten").to_string(), "&override=yes"),
        ("call", "cancel", waiting("cancelled"), ""),
        ("outgoing", "retry", dead[0].clone(), ""),
        ("outgoing", "discard", dead[1].clone(), ""),
        ("outgoing", "release", stranded[0].clone(), ""),
    ] {
        assert!(
            site.read(&format!("{page}?id={id}")).await.contains(&format!("confirm?do={verb}")),
            "{verb}"
        );
        let next = site.change(&format!("do={verb}&id={id}{more}&reason=ticket+{verb}")).await;
        assert!(site.read(&next).await.contains(&format!("ticket {verb}")), "{verb}");
    }
    assert!(
        site.read(&format!("call?id={}", parked_id("compensated"))).await.contains("NOT_FOUND: sold out")
    );

    assert!(site.read(&format!("call?id={}", waiting("signalled"))).await.contains("signals?event=event"));
    let signal = format!("do=signal&event=event&key=signalled&tenant={TENANT}&type=string&value=paid");
    let mistyped = signal.replace("key=signalled", "key=mistyped");
    assert_eq!(site.post("change", &mistyped).await.status, 409, "no call waits for it");
    site.change(&signal).await;
    assert_eq!(site.post("confirm", &signal).await.status, 409);
    eventually("it goes on", async || {
        site.read(&format!("call?id={}", waiting("signalled"))).await.contains(">Completed<")
    })
    .await;

    let declaring = Probe::on(&database).schedule("0 0 1 1 *").start().await;
    eventually("it is declared", async || site.read("schedules").await.contains("tick")).await;
    assert_eq!(site.get("confirm?do=remove&name=tick").await.status, 409);
    declaring.runtime().shutdown(MAX_WAIT).await;
    database.execute("UPDATE onceward_schedules SET seen_at = 1").await;
    assert!(site.read("schedules").await.contains("confirm?do=remove"));
    site.change("do=remove&name=tick").await;
    assert_eq!(site.read("activity").await.matches(r#"<span class="">on-call<"#).count(), 9);
}

#[tokio::test]
async fn a_stale_form_changes_nothing_and_a_bulk_action_can_be_stopped() {
    let (database, node, program) = sqlite().await;
    for key in 0..100 {
        park(&node, &key.to_string()).await;
    }
    let (site, id) = (Site::start(&program, "--allow-changes").await, parked_id("0"));
    let stale = site.form(&format!("do=compensate&id={id}")).await;
    site.change(&format!("do=resume&id={id}")).await;
    let answer = site.post("change", &stale).await;
    assert!(answer.status == 409 && answer.text.contains("moved on"), "{answer:?}");

    let job = site.change("do=resume&all=calls&state=parked&rate=1").await;
    assert!(site.read("activity").await.contains(&job));
    site.post("job", job.strip_prefix("job?").unwrap()).await;
    eventually("it has stopped", async || site.read(&job).await.contains("Stopped.")).await;
    assert!(count_actions(&database).await < 100);
}

#[tokio::test]
async fn a_mistake_in_an_address_is_named() {
    let (_database, _node, program) = sqlite().await;
    let site = Site::start(&program, "--allow-changes").await;
    for (path, field) in [
        ("calls?state=lost", "state"),
        ("calls?older=soon", "older"),
        ("calls?newer=18446744073709551615s1000000000ns", "newer"),
        ("calls?after=%ff", "after"),
        ("calls?label=booking", "label"),
        ("outbox?method=Send", "method"),
        ("call", "id"),
        ("job?id=7", "id"),
    ] {
        let page = site.get(path).await;
        assert!(page.status == 400 && page.text.contains(&format!("&#34;{field}&#34;")), "{path}: {page:?}");
    }
    for form in ["do=resume&state=parked&rate=0", "do=forget&q=+", "do=discard&older=1h"] {
        assert_eq!(site.post("change", &format!("{form}&all=yes&seen=1")).await.status, 400, "{form}");
    }
    assert_eq!(site.post("change", &"x".repeat(100_000)).await.status, 413);
}
