//! The contract, written once and run over real gRPC on every engine, store and mode.
//!
//! A test is an async function of a [`Fixture`](crate::support::fixture::Fixture). A macro of
//! [`setups`] at the head of its file says where it runs, and makes a `#[test]` for each setup.

#[macro_use]
mod setups;

mod callers;
mod changed_steps;
mod connections;
mod crashes;
mod database_errors;
mod deadlines;
mod deploys;
mod direct;
mod drivers;
mod duplicates;
mod durability;
mod errors;
mod expiry;
mod final_answers;
mod forgotten_keys;
mod isolation;
mod keys;
mod layouts;
mod leases;
mod load;
mod logs;
mod memory;
mod mysql;
mod once;
mod outages;
mod outbox;
mod oversize;
mod own_store;
mod path;
mod plain;
mod postgres;
mod records;
mod recovery;
mod remotes;
mod replay;
mod replication;
mod reserve;
mod roles;
mod shutdown;
mod startup;
mod steps;
mod telemetry;
mod tenants;
mod tls;
mod transactions;
mod unfinished;
