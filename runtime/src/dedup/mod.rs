//! Running a keyed call once.
//!
//! [`transactional`] and [`reserve`] are the two protocols. Both claim the key, read what they find
//! in its place through [`verdict`], and leave an [`outcome`] for the retries.

pub(crate) mod attempt;
pub(crate) mod fingerprint;
pub(crate) mod key;
mod lease;
pub(crate) mod load;
pub(crate) mod outcome;
pub(crate) mod reservation;
pub(crate) mod reserve;
pub(crate) mod steps;
pub(crate) mod transactional;
pub(crate) mod turns;
mod verdict;
