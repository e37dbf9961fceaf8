//! One module for each command, with its arguments.

pub mod activity;
pub mod calls;
mod change;
pub mod console;
pub mod erase;
mod keys;
pub mod migrate;
pub mod outbox;
pub mod schedules;
pub mod signals;
pub mod status;

use anyhow::Result;

use crate::Exit;
use crate::args::{Args, Command};

pub async fn run(Args { command, global }: Args) -> Result<Exit> {
    match command {
        Command::Status(args) => return status::run(args, &global).await,
        Command::Erase(args) => return erase::run(args, &global).await,
        Command::Rekey(stores) => return keys::rekey(stores, &global).await,
        Command::DecryptLog => keys::decrypt_log(&global)?,
        Command::Calls(command) => calls::run(command, &global).await?,
        Command::Outbox(command) => outbox::run(command, &global).await?,
        Command::Schedules(command) => schedules::run(command, &global).await?,
        Command::Signals(command) => signals::run(command, &global).await?,
        Command::Activity(args) => activity::run(args, &global).await?,
        Command::Console(args) => console::run(args, &global).await?,
        Command::Migrate(args) => migrate::run(args, &global).await?,
    }
    Ok(Exit::Success)
}

#[derive(clap::Args)]
struct PageSize {
    /// How many to list, up to 1000
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
}
