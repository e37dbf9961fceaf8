//! The options that every command takes. Each command's own are beside its code.

use clap::{Parser, Subcommand};
use onceward::{Runtime, RuntimeBuilder, admin::Admin};

use crate::commands::{activity, calls, console, erase, migrate, outbox, schedules, signals, status};
use crate::{database, keyring, output::Output, stores};

/// Inspect, resume and compensate the calls of a service that uses onceward
#[derive(Parser)]
#[command(
    name = "onceward",
    version,
    after_help = "Exit codes: 0 success, 1 failure, 2 bad arguments, 3 `status` found a limit exceeded, or `erase` or `rekey` left something"
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Count the calls that have not reached their end, and check limits
    Status(status::Args),
    /// Find, show, resume, cancel, compensate and forget calls
    #[command(subcommand)]
    Calls(calls::Command),
    /// List, show, retry and discard what the outbox has yet to deliver
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// List the schedules, or remove one that has stopped
    #[command(subcommand)]
    Schedules(schedules::Command),
    /// List the signals that no handler has read, or send one
    #[command(subcommand)]
    Signals(signals::Command),
    /// List what operators have done
    Activity(activity::Args),
    /// Serve the web console on this machine, and print its address
    Console(console::Args),
    /// Erase a tenant's data, or that of the calls with a label, and keep their keys used
    Erase(erase::Args),
    /// Move every payload to the key that the keyring writes with
    Rekey(stores::Options),
    /// Copy a service's log from standard input, with the errors in it decrypted
    DecryptLog,
    /// Create or upgrade onceward's tables, or print their SQL
    ///
    /// Upgrading the tables of release 0.1 stops every replica of that release, and cannot be undone.
    Migrate(migrate::Args),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    #[command(flatten)]
    pub database: database::Options,
    #[command(flatten)]
    pub keyring: keyring::Options,
    #[command(flatten)]
    pub output: Output,
    /// Make the change without asking
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Who the history says has made a change [default: your login's name]
    #[arg(long, global = true, value_name = "NAME", env = "ONCEWARD_OPERATOR")]
    operator: Option<String>,
    /// Why the change is made, for the history
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
}

impl Global {
    pub fn operator(&self) -> String {
        self.operator.clone().or_else(|| whoami::username().ok()).unwrap_or_default()
    }

    /// Connects to the database.
    pub async fn admin(&self) -> anyhow::Result<Admin> {
        self.admin_with(Runtime::builder()).await
    }

    /// The same, for a runtime that has all that `builder` says.
    pub async fn admin_with(&self, builder: RuntimeBuilder) -> anyhow::Result<Admin> {
        Ok(self
            .database
            .open(self.keyring.load()?.into_iter().fold(builder, RuntimeBuilder::encrypt))
            .await?
            .by(&self.operator())
            .because(self.reason.as_deref().unwrap_or_default()))
    }
}
