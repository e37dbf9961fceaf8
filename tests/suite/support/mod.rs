//! What the suite adds to the harness: a fixture for each test, and assertions on what comes of it.

pub mod answers;
pub mod capture;
pub mod clock;
pub mod fixture;
pub mod subscriber;

/// What nearly every test needs.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use futures_util::future::join_all;
    pub use onceward::{Effect, Reason, store::State};
    pub use onceward_tests::{script::*, *};
    pub use tonic::{Code, Status};

    pub use super::{answers::*, clock::*, fixture::*};
}
