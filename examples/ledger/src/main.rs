//! Money transfers that happen once, however often they are sent.
//!
//! Read `proto/ledger/v1/ledger.proto` for the policy, `bank.rs` for the handlers and `server.rs`
//! for the set-up. `crash_test.rs` tests a transfer.

mod auth;
mod demo;
mod postgres;
mod schema;
mod sqlite;

#[allow(clippy::pedantic)]
mod proto {
    tonic::include_proto!("ledger.v1");

    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("ledger_descriptors");
}

use std::net::SocketAddr;

use clap::{Parser, Subcommand};

/// Money transfers that happen once, however often they are sent. With no command, runs the demo.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Starts a server, retries transfers against it, and checks that the money moves once
    Demo {
        /// A postgres:// URL, or the path of an SQLite file [default: a temporary file]
        #[arg(long, value_name = "URL")]
        database_url: Option<String>,
    },
    /// Serves until SIGTERM or Ctrl-C, then lets the calls in flight finish
    Serve {
        /// The address to listen on
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// A postgres:// URL, or the path of an SQLite file
        #[arg(long, value_name = "URL")]
        database_url: String,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match Arguments::parse().command.unwrap_or(Command::Demo { database_url: None }) {
        Command::Demo { database_url } => demo::run(database_url).await,
        Command::Serve { listen, database_url } => match database_url.split_once("://") {
            Some(("postgres" | "postgresql", _)) => postgres::serve(listen, &database_url).await,
            Some(("sqlite", path)) => sqlite::serve(listen, path).await,
            Some((scheme, _)) => anyhow::bail!("the ledger runs on PostgreSQL or SQLite, not on {scheme}"),
            None => sqlite::serve(listen, &database_url).await,
        },
    }
}
