//! Who may see and change what.

use axum::{Router, http::request::Parts};
use onceward_console::{Access, Console};

use super::*;

const PAGES: [&str; 8] =
    ["", "overview", "calls", "outbox", "schedules", "signals", "activity", "console.css"];

#[tokio::test]
async fn a_request_with_no_token_or_for_another_host_shows_and_changes_nothing() {
    let (database, node, program) = sqlite().await;
    park(&node, "secret-key").await;
    let (site, id) = (Site::start(&program, "--allow-changes").await, parked_id("secret-key"));
    let form = site.form(&format!("do=resume&id={id}")).await;
    let (root, token) = site.url.trim_end_matches('/').rsplit_once('/').unwrap();
    let host = root.strip_prefix("http://").unwrap();
    assert!(host.starts_with("127.0.0.1:") && token.len() == 32, "{}", site.url);

    let wrong = [
        format!("{root}/"),
        format!("{root}/{}/", "0".repeat(32)),
        format!("{root}/{}/", &token[..31]),
        format!("{root}//"),
    ];
    let hosts = ["rebound.example", "127.0.0.1.example", "localhost.example:80", "127.0.0.1@rebound.example"];
    for (url, host) in wrong.iter().map(|url| (url, host)).chain(hosts.map(|host| (&site.url, host))) {
        for path in PAGES.into_iter().chain([&*format!("call?id={id}")]) {
            let page =
                send_request(Request::get(format!("{url}{path}")).header("host", host), String::new()).await;
            assert!(
                page.status == 401 && !page.text.contains("secret-key"),
                "{url}{path} on {host}: {page:?}"
            );
        }
        let page =
            send_request(Request::post(format!("{url}change")).header("host", host), form.clone()).await;
        assert_eq!(page.status, 401, "{url} on {host}");
    }
    assert_eq!(count_actions(&database).await, 0);
    let tunnelled =
        send_request(Request::get(format!("{}calls", site.url)).header("host", "localhost:1"), String::new())
            .await;
    assert!(tunnelled.text.contains("secret-key"));
}

#[tokio::test]
async fn another_origin_and_a_mere_link_change_nothing() {
    let (database, node, program) = sqlite().await;
    park(&node, "key").await;
    let site = Site::start(&program, "--allow-changes").await;
    let form = site.form(&format!("do=resume&id={}", parked_id("key"))).await;
    // Another port of this machine is the same site, and another origin.
    for (name, value) in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        let page =
            send_request(Request::post(format!("{}change", site.url)).header(name, value), form.clone())
                .await;
        assert_eq!(page.status, 403, "{name}: {value}");
    }
    assert_eq!(site.get(&format!("change?{form}")).await.status, 405);
    assert_eq!(count_actions(&database).await, 0);

    let headers = site.get("calls").await.headers;
    assert!(headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    assert!(!headers.contains_key("access-control-allow-origin"));
    assert_eq!(site.post("change", &form).await.status, 303);
}

#[tokio::test]
async fn by_default_it_is_read_only_and_hides_payloads() {
    let (database, node, program) = sqlite().await;
    park(&node, "key").await;
    node.send(&Call::to(TRANSACT).doing([publish("mail", "card 4242")])).await.unwrap();
    let (id, sent) = (parked_id("key"), program.column("outbox list", "id").await.remove(0));
    let proto = r#"syntax = "proto3"; package probe.v1; service Local { rpc Steps(Command) returns (Command); }
        message Command { bytes request_id = 1; int64 amount = 3 [debug_redact = true]; }"#;
    let descriptors = descriptor_set_of(proto);
    let start = async |flags| {
        Site::start(&program, &format!("--descriptor-set {} {flags}", descriptors.path().display())).await
    };
    for (flags, expected) in [
        ("", [false; 3]),
        ("--show-payloads", [true, true, false]),
        ("--show-payloads --show-redacted", [true; 3]),
    ] {
        let site = start(flags).await;
        let pages =
            site.read(&format!("call?id={id}")).await + &site.read(&format!("outgoing?id={sent}")).await;
        assert_eq!(
            ["card 4242", "requestId", "&#34;7&#34;"].map(|text| pages.contains(text)),
            expected,
            "{flags}: {pages}"
        );
        assert!(!pages.contains("confirm?"));
    }

    let (site, seen) = (start("").await, "seen=99999999999999");
    for change in [
        format!("do=resume&id={id}"),
        format!("do=discard&id={sent}"),
        "do=compensate&all=calls".to_owned(),
        "do=signal&event=e&key=k&type=unit".to_owned(),
        "do=remove&name=nightly".to_owned(),
    ] {
        for path in ["confirm", "change", "job"] {
            assert_eq!(site.post(path, &format!("{change}&{seen}")).await.status, 403, "{change}");
        }
    }
    assert_eq!(count_actions(&database).await, 0);
}

#[tokio::test]
async fn a_service_mounts_it_behind_its_own_login_for_each_tenant() {
    let (database, node, _) = sqlite().await;
    park(&node, "their-key").await;
    let ours = Call::to(STEPS)
        .key("our-key")
        .tenant("ours")
        .doing([step("a", []), on_attempt(1, [fail_with(Code::NotFound)])]);
    node.send(&ours).await.unwrap_err();
    node.send(&Call::to(TRANSACT).doing([publish("their-topic", "")])).await.unwrap();
    let sent = node.admin().outbox_calls(&onceward::admin::OutboxFilter::new()).await.unwrap().calls[0].id();

    // The path stands in for a session's cookie.
    let login = async |request: Parts| {
        let path = request.extensions.get::<axum::extract::OriginalUri>()?.path().to_owned();
        let tenant = path.split('/').nth(1).filter(|tenant| *tenant != "stranger")?;
        Some(Access::read_only(tenant).may_change(true).for_tenant(tenant))
    };
    let routes =
        Router::new().nest_service("/{tenant}/ops", Console::new(node.admin().clone()).router(login));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = tokio::spawn(axum::serve(listener, routes).into_future());
    let [site, theirs, stranger] = ["ours", TENANT, "stranger"]
        .map(|name| Site { url: format!("http://{address}/{name}/ops/"), process: None });

    assert_eq!(stranger.get("calls").await.status, 401);
    let root = send_request(Request::get(site.url.trim_end_matches('/')), String::new()).await;
    assert_eq!(
        [&root, &site.get("").await].map(|page| &page.headers["location"]),
        ["./ops/overview", "overview"]
    );
    let their_job =
        theirs.post("change", "do=cancel&all=calls&state=parked&seen=1").await.headers["location"]
            .to_str()
            .unwrap()
            .to_owned();
    assert!(
        theirs.overview().await.contains("1 thing needs") && site.overview().await.contains("1 thing needs")
    );
    let id = parked_id("their-key");
    for path in [
        "calls",
        "calls?q=their-key&state=parked",
        &format!("calls?tenant={TENANT}"),
        &format!("calls?q={id}"),
        "outbox",
        "activity",
    ] {
        let page = site.read(path).await;
        assert!(!page.contains(">their-key<") && !page.contains("their-topic"), "{path}");
    }
    for path in [
        format!("call?id={id}"),
        format!("outgoing?id={sent}"),
        format!("confirm?do=resume&id={id}"),
        their_job,
    ] {
        assert_eq!(site.get(&path).await.status, 404, "{path}");
    }
    for change in [format!("do=resume&id={id}"), format!("do=discard&id={sent}")] {
        assert_eq!(site.post("change", &theirs.form(&change).await).await.status, 404);
    }
    assert_eq!(
        site.post("change", &format!("do=signal&event=e&key=k&type=unit&tenant={TENANT}")).await.status,
        409
    );
    assert_eq!(count_actions(&database).await, 0);

    let job = site.change("do=resume&all=calls&state=parked").await;
    eventually("it has ended", async || site.read(&job).await.contains("Finished.")).await;
    assert_eq!(
        database.texts("SELECT operator_name AS v FROM onceward_history WHERE is_action = 1").await,
        ["ours"]
    );
    server.abort();
}
