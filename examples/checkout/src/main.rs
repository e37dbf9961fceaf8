//! An order with a remote payment in the middle, which survives a crash.
//!
//! Read `proto/shop/v1/shop.proto` for the policy and `shop.rs` for the handler.

mod database;
mod demo;
mod provider;
mod shop;

#[allow(clippy::pedantic)]
mod proto {
    tonic::include_proto!("payments.v1");
    tonic::include_proto!("shop.v1");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => demo::run().await,
        // The demo runs the shop as a process of its own, so that it can kill it.
        [command, database, provider] if command == "shop" => shop::serve(database.as_ref(), provider).await,
        _ => anyhow::bail!("usage: checkout [shop SQLITE_FILE PROVIDER_URL]"),
    }
}
