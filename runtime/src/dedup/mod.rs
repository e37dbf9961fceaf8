//! Running a keyed call once.
//!
//! [`transactional`] and [`reserve`] are the two protocols. Both enter a [`contest`] for the key, get a
//! [`ruling`] on what they find in its place, and leave an [`outcome`] for the retries.

mod acquire;
pub(crate) mod attempt;
mod existing;
pub(crate) mod key_locks;
mod lease;
pub(crate) mod outcome;
pub(crate) mod reservation;
pub(crate) mod reserve;
pub(crate) mod steps;
pub(crate) mod stores;
pub(crate) mod transactional;
