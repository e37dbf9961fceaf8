//! The report of an erasure, in the database or in Redis.

use std::ops::AddAssign;

/// What an erasure has done, and what it has left whole. Run it again once those have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// The calls that it has erased. One that an earlier run erased is not counted again.
    pub calls: u64,
    /// The calls that have not ended, or that an operator has yet to settle.
    pub unfinished: u64,
    /// The calls and messages that are still in the outbox, with dead letters and dormant compensations.
    pub undelivered: u64,
    /// The signals that no handler has read.
    pub unread: u64,
}

impl Erased {
    /// Whether it has left nothing.
    pub fn is_complete(&self) -> bool {
        self.unfinished + self.undelivered + self.unread == 0
    }
}

impl AddAssign for Erased {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.unfinished += other.unfinished;
        self.undelivered += other.undelivered;
        self.unread += other.unread;
    }
}
