//! Where in a destination's queue the next lease begins, while there is a backlog.
//!
//! A delivered call stays in the index until the database cleans it up, which an old snapshot prevents. A lease from the
//! start of the queue would step over all those. So each begins where the last one ended.
//!
//! That skips a call whose sender commits late. So a lease goes back to the start once a second, and when the backlog ends.

use std::time::Duration;

use tokio::time::Instant;

use super::sql::Position;

const REWIND_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Cursor {
    /// Present while leases come back full.
    position: Option<Position>,
    rewound_at: Instant,
}

impl Cursor {
    pub fn new(now: Instant) -> Self {
        Self { position: None, rewound_at: now }
    }

    pub fn has_backlog(&self) -> bool {
        self.position.is_some()
    }

    /// Where the lease that is about to be sent begins.
    pub fn next(&mut self, now: Instant) -> Position {
        self.position.filter(|_| now < self.rewound_at + REWIND_EVERY).unwrap_or_else(|| {
            self.rewound_at = now;
            Position::default()
        })
    }

    /// A lease that began at `from` has come back: full and ending at `end`, or else short. Says whether more may be due.
    pub fn leased(&mut self, from: Position, end: Option<Position>) -> bool {
        self.position = end;
        end.is_some() || from != Position::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_backlog_and_goes_back_for_what_it_may_have_skipped() {
        let (now, start) = (Instant::now(), Position::default());
        let mut cursor = Cursor::new(now);
        assert_eq!(cursor.next(now), start);
        assert!(cursor.leased(start, Some(Position(7))));
        let later = now + REWIND_EVERY;
        assert_eq!([now, later, later].map(|now| cursor.next(now)), [Position(7), start, Position(7)]);

        assert!(cursor.leased(Position(7), None), "the backlog has ended, but the start is unread");
        assert_eq!(cursor.next(later), start);
        assert!(!cursor.leased(start, None));
    }
}
