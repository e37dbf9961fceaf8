use super::{Books, send};

recipe!("tracing_and_prometheus");

#[tokio::test]
async fn calls_and_the_backlog_are_exported() {
    let (routes, books) = (install().unwrap(), Books::new().await);
    let runtime = books.runtime().await;
    for _ in 0..2 {
        runtime.once("exported", "key").run(async |_| Ok(())).await.unwrap();
    }
    runtime.admin().status().await.unwrap();

    let page = send(&routes, http::Request::get("/metrics"), "").await.into_body();
    for line in [
        r#"onceward_calls_total{method="once:exported",outcome="replayed",code="OK"} 1"#,
        r#"onceward_call_duration_seconds_bucket{method="once:exported",le="60"} 2"#,
        r#"onceward_backlog_calls{state="parked"} 0"#,
    ] {
        assert!(page.contains(line), "{line} is not in {page}");
    }
}
