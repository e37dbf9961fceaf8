//! The integration suite, in one binary so that it links once. `tests/README.md` says how to add to it.

mod breakers;
mod changing;
mod client;
mod conformance;
mod crash_test;
mod faults;
mod fingerprints;
mod formats;
mod limits;
mod redis_limits;
mod round_trips;
mod support;
mod upgrade;
