//! `onceward signals`: the events that calls wait for.

use std::path::PathBuf;

use anyhow::Result;
use onceward::admin::Cursor;
use onceward_console::views::signal::{self, Signal};
use onceward_console::views::{change::Change, lists};

use super::change;
use crate::{advice, args::Global, descriptors};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the signals that no handler has read in a day, oldest first
    Unclaimed {
        /// Go on from where the page that gave this cursor ended
        #[arg(long, value_name = "CURSOR")]
        after: Option<Cursor>,
    },
    /// Signal an event, as its sender would have
    Send(Send),
}

#[derive(clap::Args)]
pub struct Send {
    /// The event's name, which `calls show` prints as `waits for`
    #[arg(long, value_name = "NAME")]
    event: String,
    /// The event's key
    #[arg(long)]
    key: String,
    /// The event's tenant, if the service has tenants
    #[arg(long)]
    tenant: Option<String>,
    /// The `T` of its `Event<T>`: unit, bool, i32, i64, u32, u64, f32, f64, string, json, or a message's full name
    #[arg(long = "type", value_name = "TYPE")]
    type_name: String,
    /// The value. That of a message is its JSON
    #[arg(long, allow_hyphen_values = true)]
    value: Option<String>,
    /// The encoded `FileDescriptorSet` that has the message
    #[arg(long, value_name = "FILE")]
    descriptor_set: Option<PathBuf>,
    /// Even if no call waits for it yet, so that its key and its type cannot be checked
    #[arg(long)]
    force: bool,
}

pub async fn run(command: Command, global: &Global) -> Result<()> {
    match command {
        Command::Unclaimed { after } => list_unclaimed(after, global).await,
        Command::Send(args) => send(args, global).await,
    }
}

async fn list_unclaimed(after: Option<Cursor>, global: &Global) -> Result<()> {
    let page = global.admin().await?.unclaimed_signals(after).await.map_err(advice::admin)?;
    let rows: Vec<_> = page.signals.iter().map(lists::signal).collect();
    global.output.page_of("signals", &rows, page.next.map(|cursor| cursor.to_string()).as_deref())
}

async fn send(
    Send { event, key, tenant, type_name, value, descriptor_set, force }: Send,
    global: &Global,
) -> Result<()> {
    let value = signal::parse(&type_name, value.as_deref(), &descriptors::read(descriptor_set.as_deref())?)?;
    change::one(
        Change::Signal(Signal { tenant: tenant.unwrap_or_default(), event, key, value, force }),
        global,
    )
    .await
}
