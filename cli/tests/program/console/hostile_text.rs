//! Whatever anyone has managed to store stays text on every page.

use super::*;

const HOSTILE: &str = "\"'><img src=x onerror=alert(1)>&lt;\u{202e}\x1b";

/// Each text column that a caller, a handler, a receiver or an operator has a say in.
const COLUMNS: [(&str, &[&str]); 7] = [
    ("records", &["tenant", "method", "idempotency_key", "last_error", "error_code"]),
    ("steps", &["tenant", "name"]),
    ("recovery", &["tenant", "traceparent"]),
    ("outbox", &["tenant", "destination", "method", "order_key", "last_error", "error_code"]),
    ("labels", &["tenant", "name"]),
    ("history", &["tenant", "detail", "operator_name", "reason", "title"]),
    ("events", &["tenant", "name", "event_key"]),
];

#[tokio::test]
async fn hostile_text_in_every_stored_field_stays_text() {
    let database = Database::new(Engine::Sqlite).await;
    let node = Probe::on(&database).recovery().schedule("0 0 1 1 *").start().await;
    reject(&node, "mail", HOSTILE);
    let sends = step("a", [publish("mail", HOSTILE), undo_with(publish("undo", HOSTILE))]);
    let ends = [
        fail_with(Code::NotFound),
        wait_for("key", std::time::Duration::from_secs(3600), []),
        fail_with(Code::NotFound),
        note(HOSTILE),
    ];
    for (key, end) in ends.into_iter().enumerate() {
        _ = node
            .send(&Call::to(STEPS_BRIEF).key(key.to_string()).booking(HOSTILE).doing([sends.clone(), end]))
            .await;
    }
    let ids = ["0", "1", "2", "3"].map(|key| CallId::new(TENANT, STEPS_BRIEF, key));
    node.admin().compensate(ids[2], Some(tonic::Status::aborted(HOSTILE))).await.unwrap();
    _ = node.admin().signal(TENANT, "event", "unread", ()).await.unwrap();
    eventually("it has settled", async || {
        node.dead_letters().await.len() == 4 && database.count("onceward_schedules").await == 1
    })
    .await;
    let dead = node.dead_letters().await[0].id();
    node.runtime().shutdown(MAX_WAIT).await;

    let literal = format!("'{}'", HOSTILE.replace('\'', "''"));
    for (table, columns) in
        COLUMNS.into_iter().chain([("schedules", &["name", "expression", "time_zone"][..])])
    {
        let changes: Vec<_> =
            columns.iter().map(|column| format!("{column} = coalesce({column}, '') || {literal}")).collect();
        database.execute(&format!("UPDATE onceward_{table} SET {}", changes.join(", "))).await;
    }
    database
        .execute("UPDATE onceward_events SET changed_at = 1; UPDATE onceward_schedules SET seen_at = 1")
        .await;

    let site = Site::start(&Program::on(&database), "--allow-changes --show-payloads").await;
    let typed = |names: &[&str]| encode(&names.iter().map(|name| (*name, HOSTILE)).collect::<Vec<_>>());
    let mut paths = ["calls", "outbox", "schedules", "signals", "activity"].map(String::from).to_vec();
    paths.extend(ids.map(|id| format!("call?id={id}")));
    paths.extend([
        format!("outgoing?id={dead}"),
        format!("confirm?do=resume&id={}", ids[0]),
        format!("confirm?do=discard&id={dead}"),
        format!("confirm?do=compensate&all=calls&{}", typed(&["q", "message"])),
        format!("confirm?do=remove&{}", encode(&[("name", &format!("tick{HOSTILE}"))])),
        format!("confirm?do=signal&override=yes&type=string&{}", typed(&["event", "key", "tenant", "value"])),
        format!("confirm?do=signal&{}", typed(&["type"])),
        format!("calls?{}", typed(&["q", "tenant", "error"])),
        format!("signals?{}", typed(&["event", "key", "tenant"])),
    ]);
    let mut pages = vec![("overview".to_owned(), site.overview().await)];
    for path in paths {
        pages.push((path.clone(), site.get(&path).await.text));
    }
    for (path, page) in pages {
        assert!(
            page.contains("&#60;img src=x onerror=alert(1)&#62;&#38;lt;"),
            "{path} should show it: {page}"
        );
        assert!(!page.contains("<img src=x") && !page.contains("\"'"), "{path}: {page}");
        // A field holds what was typed in it, so that it is sent back as it was.
        let shown: String =
            page.split("<input").map(|part| part.split_once('>').map_or(part, |(_, rest)| rest)).collect();
        assert!(!shown.contains(['\u{202e}', '\x1b']), "{path}: {page}");
    }
}
