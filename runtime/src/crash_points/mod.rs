//! The places where a user's crash test can stop the runtime, and what the runtime tells such a test.
//!
//! Without the feature `crash-test` none of this is compiled. With it, it does nothing on a thread that no crash test owns.

#[cfg(feature = "crash-test")]
mod events;
#[cfg(feature = "crash-test")]
mod observer;

#[cfg(feature = "crash-test")]
pub(crate) use self::{events::*, observer::*};

/// Gives the future `work`, with a crash point before and after it: `crash_point!(Commit(name), tx.commit())`.
macro_rules! crash_point {
    ($action:ident $fields:tt, $work:expr) => {{
        let work = $work;
        #[cfg(feature = "crash-test")]
        let work = $crate::crash_points::around($crate::crash_points::Action::$action $fields, work);
        work
    }};
}
pub(crate) use crash_point;
