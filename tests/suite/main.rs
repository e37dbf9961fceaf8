//! Every test that goes over real gRPC, in one binary so that it links once.

mod breakers;
mod client;
mod conformance;
mod faults;
mod fingerprints;
mod formats;
mod limits;
mod redis_limits;
mod round_trips;
mod support;
