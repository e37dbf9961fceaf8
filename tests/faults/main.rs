//! The fault test: real server processes on a real database, broken on purpose, and a checker that
//! knows nothing of onceward's insides. The README beside this file describes it.

mod activity;
mod books;
mod checker;
mod clients;
mod cluster;
mod databases;
mod driver;
mod flaw;
mod history;
mod nemesis;
mod operator;
mod overload;
mod partner;
mod provider;
mod run;
mod server;
mod soak;
mod stalls;
mod workload;

use clap::Parser;

/// Breaks onceward servers on purpose, and checks what they promise. All of it stays on loopback.
#[derive(Parser)]
enum Command {
    /// Sends operations through faults, and checks that each happened exactly once
    Run(run::Options),
    /// Runs at full load with a short TTL, and checks that nothing keeps growing
    Soak(soak::Options),
    /// Sends ten times what the pool can serve, and checks that the server copes and recovers
    Overload(overload::Options),
    /// One server process of the other commands
    #[command(hide = true)]
    Serve(server::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run(options) => run::run(options).await,
        Command::Soak(options) => soak::run(options).await,
        Command::Overload(options) => overload::run(options).await,
        Command::Serve(options) => server::serve(options).await,
    }
}

/// Prints a line of the verdict, and passes it on.
fn verdict(holds: bool, claim: &str) -> bool {
    println!("{} {claim}", if holds { "ok    " } else { "FAILED" });
    holds
}
