//! `onceward activity`: what operators have done.

use anyhow::Result;
use onceward::admin::Cursor;
use onceward_console::views::lists;

use crate::{advice, args::Global};

#[derive(clap::Args)]
pub struct Args {
    /// Go on from where the page that gave this cursor ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let page = global.admin().await?.activity(args.after).await.map_err(advice::admin)?;
    let rows: Vec<_> = page.actions.iter().map(lists::activity).collect();
    global.output.page_of("actions", &rows, page.next.map(|cursor| cursor.to_string()).as_deref())
}
