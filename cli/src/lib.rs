//! The `onceward` program, with which operators inspect, resume and compensate a service's calls.
//!
//! It is a command line over [`onceward::admin`], and goes straight to the database. Install it with
//! `cargo install --path cli` in a clone, or call [`run`] from a program of your own.

#[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
compile_error!("onceward-cli needs at least one of the features `sqlite`, `postgres` and `mysql`");

mod advice;
mod args;
mod commands;
mod database;
mod descriptors;
mod key;
mod keyring;
mod output;
mod redact;
#[cfg(feature = "redis")]
mod redis;
mod stores;
mod terminal;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;

use self::args::Args;

/// How the program ends. Scripts rely on the numbers.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    /// A limit is exceeded, or an erasure or a rekey has left something.
    LeftToDo = 3,
}

/// Runs the program with these arguments, the first of which is its name. It prints to standard output and
/// standard error, and needs a multi-threaded tokio runtime.
///
/// The exit code is 0 for success, 1 for a failure, 2 for bad arguments, and 3 if `status` finds a limit exceeded, or `erase` or
/// `rekey` has left something.
pub async fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let exit = match Args::try_parse_from(args.into_iter().map(Into::<OsString>::into)) {
        Ok(args) => Box::pin(commands::run(args)).await,
        Err(error) if error.use_stderr() => {
            terminal::note(redact::usage_error(error).to_string().trim_end().lines());
            Ok(Exit::Usage)
        }
        Err(help) => terminal::print(help.to_string().trim_end()).map(|()| Exit::Success),
    };
    let exit = exit.unwrap_or_else(|error| {
        terminal::note([format!("error: {error:#}")]);
        Exit::Failure
    });
    ExitCode::from(exit as u8)
}
