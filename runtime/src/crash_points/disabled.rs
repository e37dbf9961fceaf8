//! The crash points of a build with no crash test. `enabled` says what each is for.

use std::sync::Arc;

use super::{Action, Event};

#[inline]
pub(crate) fn around<F: Future>(_: Action<'_>, work: F) -> F {
    work
}

#[inline]
pub(crate) fn at_key_for(_: &str) {}

#[inline]
pub(crate) fn note<'a>(_: impl FnOnce() -> Event<'a>) {}

#[inline]
pub(crate) fn wants_dry_run(_: &'static str) -> bool {
    false
}

#[inline]
pub(crate) fn hand_over<T>(_: &Arc<T>) -> bool {
    false
}
