//! `onceward calls show` and `timeline`.

use anyhow::Result;
use onceward::admin::{Admin, CallId};
use onceward_console::views::calls;
use onceward_console::views::fields::{Field, Fields};

use super::target::Target;
use crate::{advice, args::Global, descriptors::DescriptorSet, terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    descriptors: DescriptorSet,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let (decoder, admin, id) = (args.descriptors.load()?, global.admin().await?, args.target.id());
    let call = admin.call(id).await.map_err(advice::admin)?;
    let mut fields = calls::summary(&call.summary);
    fields.extend(calls::details(&call));
    fields.extend(calls::steps(&call));
    fields.extend(calls::payloads(&call, Some(&decoder))?);
    fields.push(("timeline", Field::Rows(entries(&admin, id).await?)));
    global.output.item(&fields)
}

pub async fn timeline(target: Target, global: &Global) -> Result<()> {
    global.output.page_of("entries", &entries(&global.admin().await?, target.id()).await?, None)
}

async fn entries(admin: &Admin, id: CallId) -> Result<Vec<Fields>> {
    let timeline = admin.timeline(id).await.map_err(advice::admin)?;
    terminal::note(timeline.is_cut.then_some("The timeline has too many entries to show them all."));
    Ok(timeline.entries.iter().map(calls::entry).collect())
}
