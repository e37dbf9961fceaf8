use super::{Books, send};

recipe!("http_idempotency_key");

#[tokio::test]
async fn a_retry_gets_the_first_response_and_another_customer_does_not() {
    let books = Books::new().await;
    let builder = Runtime::builder().database(books.pool()).migrate().multi_tenant().callers_share_keys();
    let routes = routes(builder.build().await.unwrap());
    let post = async |customer, key, body| {
        let request = http::Request::post("/credits").header("authorization", customer);
        send(&routes, request.header("idempotency-key", key), body).await
    };
    let (first, retry) =
        (post("acme", "k", r#"{"cents": 5}"#).await, post("acme", "k", r#"{"cents": 5}"#).await);
    assert_eq!((retry.status(), retry.body()), (StatusCode::CREATED, first.body()));
    assert_eq!([&first, &retry].map(|it| &it.headers()["idempotent-replayed"]), ["false", "true"]);

    assert_ne!(post("other", "k", r#"{"cents": 5}"#).await.body(), first.body());
    assert_eq!(post("acme", "k", r#"{"cents": 6}"#).await.status(), 422);
    assert_eq!(post("acme", "", r#"{"cents": 7}"#).await.status(), 400);
    assert_eq!(books.credits().await, [5, 5]);
}
