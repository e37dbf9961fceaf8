//! Runs the real program against real databases.

mod calls;
mod certificates;
mod console;
mod errors;
mod libpq;
mod migrate;
mod mysql;
mod on_call;
mod outbox;
mod passwords;
mod payloads;
mod postgres;
mod privacy;
mod schedules;
mod sqlite;
mod support;
mod terminal;
mod tls;
mod waits;
