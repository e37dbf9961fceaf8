//! The console in Chromium. With `ONCEWARD_SCREENSHOTS` set to a folder, a picture of each page is saved there.

use std::{path::PathBuf, time::Duration};

use super::webdriver::{Browser, ENTER};
use super::*;

/// Checks the page that is open at a desktop's width and at a phone's, in light and dark.
async fn look_at(browser: &Browser, name: &str) {
    for (width, scheme) in [(360, "dark"), (1280, "light")] {
        browser.emulate(width, scheme).await;
        let too_wide = "[document.documentElement, ...document.querySelectorAll('nav, .rows')].filter(it => it.scrollWidth > it.clientWidth).length";
        assert_eq!(browser.evaluate(too_wide).await, 0, "{name} scrolls sideways at {width}");
        let is_dark = browser
            .evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]) < 128")
            .await;
        assert_eq!(is_dark, scheme == "dark", "{name}");
        if let Some(folder) = std::env::var_os("ONCEWARD_SCREENSHOTS") {
            browser.save_screenshot(&PathBuf::from(folder).join(format!("{name}-{width}.png"))).await;
        }
    }
    assert_eq!(browser.problems().await, json!([]), "{name}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn an_operator_finds_a_call_reads_its_timeline_and_resumes_two_hundred() {
    let database = Database::new(Engine::Sqlite).await;
    let node = Probe::on(&database).recovery().schedule("30 2 * * *").start().await;
    for number in 0..200 {
        let hold = step("hold", [write(&number.to_string()), undo_with(publish("stock", "release"))]);
        let script =
            [hold, on_attempt(1, [fail_with(Code::NotFound)]), step("confirm", [publish("mail", "")])];
        node.send(
            &Call::to(STEPS).key(format!("key-{number}")).booking(&format!("B-{number}")).doing(script),
        )
        .await
        .unwrap_err();
    }
    let site = Site::start(&Program::on(&database), "--allow-changes --show-payloads").await;
    let browser = Browser::start().await;
    browser.open(&site.url).await;
    browser.find("h1", "200 things need a person").await;
    look_at(&browser, "overview").await;

    // With the keyboard alone.
    browser.press(&format!("/booking=B-137{ENTER}")).await;
    browser.find("td", "key-137").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('tbody tr').length").await, 1);
    browser.press(&format!("j{ENTER}")).await;
    browser.find("h2", "Timeline").await;
    let timeline = async || {
        browser.evaluate("[...document.querySelectorAll('.headline')].map(it => it.innerText)").await
    };
    assert_eq!(timeline().await, json!(["Attempt 1 began", "Step done", "Parked for an operator"]));
    look_at(&browser, "parked-call").await;
    browser.click("a", "Compensate").await;
    browser.find("h1", "Compensate?").await;
    look_at(&browser, "confirm").await;

    browser.open(&site.url).await;
    browser.click("a", "Parked calls").await;
    browser.find("a", "Resume all").await;
    look_at(&browser, "calls").await;
    browser.click("a", "Resume all").await;
    browser.find("button", "Resume 200 calls").await;
    look_at(&browser, "confirm-all").await;
    browser.press(&format!("the hotel is back{ENTER}")).await;
    // The page keeps itself current.
    browser.find("p", "Finished.").await;
    look_at(&browser, "job").await;
    eventually("all have completed", async || {
        database.count("onceward_records WHERE state = 'completed'").await == 200
    })
    .await;
    assert_eq!((database.effects().await.len(), count_actions(&database).await), (200, 200));

    browser.open(&format!("{}call?id={}", site.url, parked_id("key-137"))).await;
    browser.find("li", "the hotel is back").await;
    let timeline = timeline().await;
    assert_eq!(
        (&timeline[3], &timeline[4], &timeline[7]),
        (&json!("on-call resumed it"), &json!("Attempt 2 began"), &json!("Completed"))
    );
    look_at(&browser, "resumed-call").await;
    browser.click("a", "topic:mail").await;
    browser.find("h1", "topic:mail").await;
    look_at(&browser, "outgoing").await;

    // Long values with no place to break them must not widen a page.
    let long = "W".repeat(255);
    reject(&node, "unheard", "NOT_FOUND: nobody listens");
    let script = [step(&long, [publish("unheard", &long)]), wait_for(&long, Duration::from_secs(3600), [])];
    node.send(&Call::to(STEPS).key(&long).booking(&long).doing(script)).await.unwrap_err();
    _ = node.admin().signal(TENANT, "paid", &long, ()).await.unwrap();
    database.execute("UPDATE onceward_events SET changed_at = changed_at - 100000000").await;
    eventually("it is dead", async || node.dead_letters().await.len() == 1).await;
    let waiting = format!("call?id={}", parked_id(&long));
    for (name, path) in
        [("all-calls", "calls"), ("waiting-call", &waiting), ("outbox", "outbox?state=failing")]
            .into_iter()
            .chain(["schedules", "signals", "activity"].map(|name| (name, name)))
    {
        browser.open(&format!("{}{path}", site.url)).await;
        look_at(&browser, name).await;
    }

    // A page that has lost its console says so.
    browser.open(&site.url).await;
    drop(site);
    eventually("it is marked", async || {
        browser.evaluate("document.querySelector('main').className").await == "stale"
    })
    .await;
}
