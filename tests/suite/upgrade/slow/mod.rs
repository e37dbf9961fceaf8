//! The tests that run the `probe-server` of 0.1.1, which `ONCEWARD_RELEASED_SERVER` names. `.ci/released` builds it and runs them.

mod large;
mod load;
mod writing;
