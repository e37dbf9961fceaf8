//! An HTTP endpoint that makes one invoice for a key, and sends one notice of it, through crashes.
//!
//! Read `billing.rs` for `once` and the outbox, and `notifier.rs` for the service that gets the notice.
//! `crash_test.rs` tests the two together.

mod billing;
#[cfg(test)]
mod crash_test;
mod database;
mod demo;
mod notifier;

#[allow(clippy::pedantic)]
mod proto {
    tonic::include_proto!("notifier.v1");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let args: Vec<_> = std::env::args().skip(1).collect();
    // The demo runs each service as a process of its own, so that it can kill them.
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => demo::run().await,
        ["billing", file] => billing::serve(file.as_ref(), None).await,
        ["billing", file, notifier] => billing::serve(file.as_ref(), Some(notifier)).await,
        ["notifier", file, address] => notifier::serve(file.as_ref(), address.parse()?, false).await,
        ["notifier", file, address, "--mute"] => notifier::serve(file.as_ref(), address.parse()?, true).await,
        _ => anyhow::bail!("usage: billing [billing FILE [NOTIFIER_URL] | notifier FILE ADDRESS [--mute]]"),
    }
}
