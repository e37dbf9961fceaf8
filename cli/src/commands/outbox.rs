//! `onceward outbox`: the calls and messages that a service has yet to deliver.

use anyhow::Result;
use onceward::OutgoingId;
use onceward::admin::{OutboxAction, OutboxFilter};
use onceward_console::views::change::{Change, Wording};
use onceward_console::views::{calls, fields::Field, outbox};

use super::PageSize;
use super::change::{self, BulkOptions};
use crate::{advice, args::Global, descriptors::DescriptorSet};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List pending calls, dead letters and stranded compensations, oldest first
    List(List),
    /// Show a call or a message, with its payload
    Show {
        /// Its id, from `outbox list`
        id: OutgoingId,
        #[command(flatten)]
        descriptors: DescriptorSet,
    },
    /// Have a relay try a dead letter again, or end a pending call's backoff
    Retry {
        /// Its id, from `outbox list`
        id: OutgoingId,
        #[command(flatten)]
        retry: Override,
    },
    /// Have a relay deliver a stranded compensation, once you know that its call has failed
    Release {
        /// Its id, from `outbox list --stranded`
        id: OutgoingId,
    },
    /// Drop a dead letter, a stranded compensation or a pending call, which lets those that wait behind it go
    Discard {
        /// Its id, from `outbox list`
        id: OutgoingId,
    },
    /// Retry every call that a filter finds, after a preview
    RetryAll {
        #[command(flatten)]
        all: All,
        #[command(flatten)]
        retry: Override,
    },
    /// Release every stranded compensation that a filter finds, after a preview
    ReleaseAll(All),
    /// Discard every call that a filter finds, after a preview
    DiscardAll(All),
}

#[derive(clap::Args)]
pub struct Override {
    /// Even if the receiver may have run it and forgotten its key, so that it could run twice
    #[arg(long)]
    past_ttl: bool,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// Go on from the page that ended with this call
    #[arg(long, value_name = "ID")]
    after: Option<OutgoingId>,
    #[command(flatten)]
    page: PageSize,
}

#[derive(clap::Args)]
#[command(mut_group("Filter", |filter| filter.required(true)))]
pub struct All {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    options: BulkOptions,
}

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
struct Filter {
    /// Only dead letters
    #[arg(long)]
    dead: bool,
    /// Only compensations that have lost their link to their call
    #[arg(long, conflicts_with = "dead")]
    stranded: bool,
    /// Only calls whose last attempt failed, dead letters included
    #[arg(long)]
    failing: bool,
    /// Only calls whose time has come
    #[arg(long)]
    due: bool,
    /// Only the calls that `status` counts as undelivered
    #[arg(long)]
    undelivered: bool,
    /// Only to the method with this full name, such as `notifier.v1.Notifier.Notify`
    #[arg(long, value_parser = calls::method_name, conflicts_with_all = ["service", "topic"])]
    method: Option<String>,
    /// Only to the service with this full name, such as `notifier.v1.Notifier`
    #[arg(long)]
    service: Option<String>,
    /// Only to this topic
    #[arg(long, conflicts_with = "service")]
    topic: Option<String>,
    /// Only of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Only if the last error has this code or reason, such as `UNAVAILABLE`
    #[arg(long, value_name = "CODE")]
    error_code: Option<String>,
    /// Only if sent by a call with this label. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = calls::label)]
    label: Vec<(String, String)>,
}

impl Filter {
    fn build(self) -> OutboxFilter {
        let flags: [(_, fn(_) -> _); 5] = [
            (self.dead, OutboxFilter::dead),
            (self.stranded, OutboxFilter::stranded),
            (self.failing, OutboxFilter::failing),
            (self.due, OutboxFilter::due),
            (self.undelivered, OutboxFilter::undelivered),
        ];
        let mut filter = flags
            .into_iter()
            .filter(|(is_set, _)| *is_set)
            .fold(OutboxFilter::new(), |filter, (_, narrow)| narrow(filter));
        filter = self.method.into_iter().fold(filter, OutboxFilter::method);
        filter = self.service.into_iter().fold(filter, OutboxFilter::service);
        filter = self.topic.as_deref().into_iter().fold(filter, OutboxFilter::topic);
        filter = self.tenant.into_iter().fold(filter, OutboxFilter::tenant);
        filter = self.error_code.as_deref().into_iter().fold(filter, OutboxFilter::error_code);
        self.label.into_iter().fold(filter, |filter, (name, value)| filter.label(&name, value))
    }
}

pub async fn run(command: Command, global: &Global) -> Result<()> {
    let one = |id, action| change::one(Change::Outgoing(id, action), global);
    match command {
        Command::List(args) => list(args, global).await,
        Command::Show { id, descriptors } => show(id, &descriptors, global).await,
        Command::Retry { id, retry: Override { past_ttl } } => {
            one(id, OutboxAction::Retry { past_ttl }).await
        }
        Command::Release { id } => one(id, OutboxAction::Release).await,
        Command::Discard { id } => one(id, OutboxAction::Discard).await,
        Command::RetryAll { all, retry: Override { past_ttl } } => {
            all.run(OutboxAction::Retry { past_ttl }, global).await
        }
        Command::ReleaseAll(all) => all.run(OutboxAction::Release, global).await,
        Command::DiscardAll(all) => all.run(OutboxAction::Discard, global).await,
    }
}

impl All {
    async fn run(self, action: OutboxAction, global: &Global) -> Result<()> {
        let bulk = global.admin().await?.outbox_bulk(&self.filter.build(), action);
        change::all(bulk, Wording::of_outgoing(action), &self.options, global).await
    }
}

async fn list(args: List, global: &Global) -> Result<()> {
    let filter =
        args.after.into_iter().fold(args.filter.build().limit(args.page.limit.into()), OutboxFilter::after);
    let page = global.admin().await?.outbox_calls(&filter).await.map_err(advice::outbox)?;
    let next = page.next.map(|id| id.to_string());
    global.output.page_of(
        "calls",
        &page.calls.iter().map(outbox::summary).collect::<Vec<_>>(),
        next.as_deref(),
    )
}

async fn show(id: OutgoingId, descriptors: &DescriptorSet, global: &Global) -> Result<()> {
    let (decoder, admin) = (descriptors.load()?, global.admin().await?);
    let call = admin.outbox_call(id).await.map_err(advice::outbox)?;
    let timeline = admin.outbox_timeline(id).await.map_err(advice::outbox)?;
    let mut fields = outbox::summary(&call);
    fields.extend(outbox::details(&call, admin.outbox_labels(&call).await.map_err(advice::outbox)?));
    fields.extend(outbox::payload(&call, Some(&decoder))?);
    fields.push(("timeline", Field::Rows(timeline.entries.iter().map(calls::entry).collect())));
    global.output.item(&fields)
}
