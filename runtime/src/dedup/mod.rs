//! Running a keyed call once.
//!
//! [`transactional`] and [`reserve`] are the two protocols. Both enter a [`contest`] for the key, get a
//! [`ruling`] on what they find in its place, and leave an [`outcome`] for the retries.

pub(crate) mod attempt;
mod contest;
pub(crate) mod fingerprint;
pub(crate) mod key;
mod lease;
pub(crate) mod load;
pub(crate) mod outcome;
pub(crate) mod reservation;
pub(crate) mod reserve;
mod ruling;
mod step_names;
mod step_result;
pub(crate) mod steps;
pub(crate) mod transactional;
pub(crate) mod turns;
