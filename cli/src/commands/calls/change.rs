//! `onceward calls resume`, `cancel`, `compensate` and `forget`, each for one call or for all that a filter finds.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use onceward::admin::CallAction;
use onceward_console::views::change::{Change, Wording};
use onceward_console::views::code;
use tonic::{Code, Status};

use super::{list::Filter, target::Target};
use crate::args::Global;
use crate::commands::change::{self, BulkOptions};

/// The options of an action.
pub trait Action: clap::Args {
    fn build(self) -> CallAction;
}

#[derive(clap::Args)]
pub struct One<A: Action> {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    action: A,
}

impl<A: Action> One<A> {
    pub async fn run(self, global: &Global) -> Result<()> {
        change::one(Change::Call(self.target.id(), self.action.build()), global).await
    }
}

#[derive(clap::Args)]
#[command(mut_group("Filter", |filter| filter.required(true)))]
pub struct All<A: Action> {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    action: A,
    #[command(flatten)]
    options: BulkOptions,
}

impl<A: Action> All<A> {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (filter, action) = (self.filter.build(), self.action.build());
        let wording = Wording::of_call(&action);
        change::all(global.admin().await?.bulk(&filter, action), wording, &self.options, global).await
    }
}

#[derive(clap::Args)]
pub struct Resume {
    /// Even if remote systems may have forgotten its keys, so that it could take effect there twice
    #[arg(long)]
    past_ttl: bool,
}

#[derive(clap::Args)]
pub struct Cancel {}

#[derive(clap::Args)]
pub struct Compensate {
    /// The code that the call's retries will get
    #[arg(long, default_value = "ABORTED", ignore_case = true, value_parser = error_code())]
    code: Code,
    /// The message that the call's retries will get
    #[arg(long, default_value = CallAction::DEFAULT_MESSAGE)]
    message: String,
    /// Even for a call without `recovery`, which you have undone by hand; one past its point of no return; or one whose record release 0.1 lost
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Forget {
    /// Even if it has a stored request or undelivered compensations, so that it is neither finished nor undone
    #[arg(long)]
    force: bool,
}

fn error_code() -> impl TypedValueParser<Value = Code> {
    PossibleValuesParser::new(&code::NAMES[1..]).map(|name| code::parse_error(&name).unwrap_or(Code::Unknown))
}

impl Action for Resume {
    fn build(self) -> CallAction {
        CallAction::Resume { past_ttl: self.past_ttl }
    }
}

impl Action for Cancel {
    fn build(self) -> CallAction {
        CallAction::Cancel
    }
}

impl Action for Compensate {
    fn build(self) -> CallAction {
        CallAction::Compensate { status: Some(Status::new(self.code, self.message)), force: self.force }
    }
}

impl Action for Forget {
    fn build(self) -> CallAction {
        CallAction::Forget { force: self.force }
    }
}
