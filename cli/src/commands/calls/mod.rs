//! `onceward calls`: the calls that a service has received, and its runs of `once`.

mod change;
mod list;
mod show;
mod target;

use anyhow::Result;

use self::change::{All, Cancel, Compensate, Forget, One, Resume};
use crate::args::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find calls, newest first
    List(list::Args),
    /// Show all that is stored of a call, with its timeline
    Show(show::Args),
    /// Show what has happened to a call, even one whose record is gone
    Timeline(target::Target),
    /// Have a replica run a call that has no outcome, such as a parked one
    Resume(One<Resume>),
    /// Ask for a call to be cancelled at its next wait or remote call, if its method allows that
    Cancel(One<Cancel>),
    /// End a call with an error, and have its compensations sent
    Compensate(One<Compensate>),
    /// Delete a call's record, so that the next call with its key runs again
    Forget(One<Forget>),
    /// Resume every call that a filter finds, after a preview
    ResumeAll(All<Resume>),
    /// Cancel every call that a filter finds, after a preview
    CancelAll(All<Cancel>),
    /// Compensate every call that a filter finds, after a preview
    CompensateAll(All<Compensate>),
    /// Forget every call that a filter finds, after a preview
    ForgetAll(All<Forget>),
}

pub async fn run(command: Command, global: &Global) -> Result<()> {
    match command {
        Command::List(args) => list::run(args, global).await,
        Command::Show(args) => show::run(args, global).await,
        Command::Timeline(target) => show::timeline(target, global).await,
        Command::Resume(args) => args.run(global).await,
        Command::Cancel(args) => args.run(global).await,
        Command::Compensate(args) => args.run(global).await,
        Command::Forget(args) => args.run(global).await,
        Command::ResumeAll(args) => args.run(global).await,
        Command::CancelAll(args) => args.run(global).await,
        Command::CompensateAll(args) => args.run(global).await,
        Command::ForgetAll(args) => args.run(global).await,
    }
}
