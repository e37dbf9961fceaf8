use onceward::{BuildErrorKind, Runtime};
use onceward_tests::Server;

recipe!("database_tls");

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn it_connects_only_to_a_server_that_its_authority_has_signed() {
    let (server, stranger) = (Server::postgres_with_tls().await, Server::postgres_with_tls().await);
    server.connect().await.execute("GRANT ALL ON SCHEMA public TO app").await.unwrap();
    let url = format!("postgres://app@{}/postgres", server.address());
    #[allow(deprecated, reason = "ring lacks post-quantum ciphers, but it builds in seconds")]
    let build = |authority: &Server| {
        let pool = pool(&url, &authority.certificate(), rustls::crypto::ring::default_provider()).unwrap();
        Runtime::builder().database(pool).migrate().single_tenant().callers_share_keys().build()
    };
    build(&server).await.unwrap();
    let refused = build(&stranger).await.unwrap_err();
    assert!(
        refused.kind() == BuildErrorKind::Unavailable && refused.to_string().contains("Certificate"),
        "{refused}"
    );
}
