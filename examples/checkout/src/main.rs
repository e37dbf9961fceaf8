//! An order that waits for its payment to be confirmed, and is finished or undone without its caller.
//!
//! Read `proto/shop/v1/shop.proto` for the policy, `shop/checkout.rs` for the handler, `shop/events.rs` for
//! what ends its wait and `shop/mod.rs` for how it is served. `provider.rs` shows what the receiver of a
//! compensation must do, and `crash_test.rs` how the handler is tested.
//!
//! With the argument `console`, it keeps the shop busy and serves the operator's console.

#[cfg(test)]
mod crash_test;
mod database;
mod demo;
mod provider;
mod shop;

#[allow(clippy::pedantic)]
mod proto {
    tonic::include_proto!("payments.v1");
    tonic::include_proto!("shop.v1");
}

use tracing_subscriber::filter::LevelFilter;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    // The console shows what has failed, and the log would only push its address off the screen.
    let level = if args == ["console"] { LevelFilter::OFF } else { LevelFilter::WARN };
    tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    match &args[..] {
        [] => demo::run().await,
        [command] if command == "console" => demo::traffic::run().await,
        // The demo runs the shop as a process of its own, so that it can kill it.
        [command, database, provider] if command == "shop" => shop::serve(database.as_ref(), provider).await,
        _ => anyhow::bail!("usage: checkout [console | shop SQLITE_FILE PROVIDER_URL]"),
    }
}
