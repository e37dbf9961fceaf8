//! Runs the real program against real databases.

mod calls;
mod errors;
mod migrate;
mod outbox;
mod passwords;
mod payloads;
mod postgres;
mod sqlite;
mod support;
mod terminal;
mod tls;
