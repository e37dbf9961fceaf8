//! `onceward schedules`: the schedules that replicas have declared.

use anyhow::Result;
use onceward_console::views::{change::Change, lists};

use super::change;
use crate::{advice, args::Global};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the schedules, with how many occurrences each has sent, missed and skipped
    List,
    /// Forget a schedule that has stopped, so that `status` no longer counts it
    Remove {
        /// Its name, from `schedules list`
        name: String,
    },
}

pub async fn run(command: Command, global: &Global) -> Result<()> {
    match command {
        Command::List => {
            let schedules = global.admin().await?.schedules().await.map_err(advice::admin)?;
            global.output.page_of(
                "schedules",
                &schedules.iter().map(lists::schedule).collect::<Vec<_>>(),
                None,
            )
        }
        Command::Remove { name } => change::one(Change::RemoveSchedule(name), global).await,
    }
}
