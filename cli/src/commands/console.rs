//! `onceward console`: the web console, for whoever runs this.

use anyhow::{Context, Result};
use onceward_console::{Access, Console};
use serde_json::json;

use crate::{advice, args::Global, descriptors::DescriptorSet, terminal};

#[derive(clap::Args)]
#[command(mut_arg("show_redacted", |arg| arg.requires("show_payloads")))]
pub struct Args {
    /// The port of 127.0.0.1 to listen on [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Let it resume, compensate and otherwise change calls
    #[arg(long)]
    allow_changes: bool,
    /// Show requests, replies and messages, and not only their sizes
    #[arg(long)]
    show_payloads: bool,
    #[command(flatten)]
    descriptors: DescriptorSet,
    /// Limit it to this tenant
    #[arg(long)]
    tenant: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let (decoder, admin) = (args.descriptors.load()?, global.admin().await?);
    // This checks the tables, so that a mistake shows here and not on every page.
    admin.schedules().await.map_err(advice::admin)?;
    let access = Access::read_only(global.operator())
        .may_change(args.allow_changes)
        .may_see_payloads(args.show_payloads)
        .may_see_redacted(args.descriptors.show_redacted);
    let access = args.tenant.into_iter().fold(access, Access::for_tenant);
    let console = Console::new(admin).decoder(decoder).listen_locally(args.port.unwrap_or(0), access).await;
    let console = console.context("cannot listen on that port")?;
    let rights = if args.allow_changes {
        "Whoever has this address can change calls"
    } else {
        "It is read-only without --allow-changes"
    };
    terminal::note([format!("The console is at the address below, until you press Ctrl-C. {rights}.")]);
    global.output.either(console.url(), &json!({ "url": console.url() }))?;
    Ok(console.serve().await?)
}
