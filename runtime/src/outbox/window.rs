//! How many attempts a destination gets at once, so that neither its outage nor its return brings a storm.
//!
//! As in TCP, a failure halves the window and a success widens it by one. At a window of one, a failure
//! also pauses the destination, so a receiver that is down gets about one attempt a second.
//!
//! A call that fails or hangs again and again may be the cause itself, and must not hold up the others. So its
//! later failures do not count, and a full window still lets one more attempt begin each second.

use std::time::Duration;

use tokio::time::Instant;

use super::FailureScope;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Window {
    max: usize,
    size: usize,
    paused_until: Instant,
    last_began: Instant,
    next_pause: Duration,
}

impl Window {
    pub fn new(max: usize, now: Instant) -> Self {
        Self { max, size: max, paused_until: now, last_began: now, next_pause: FIRST_PAUSE }
    }

    /// How many more attempts may begin, and from when.
    pub fn room(&self, in_flight: usize) -> (usize, Instant) {
        match self.size.saturating_sub(in_flight) {
            0 => (usize::from(in_flight < self.max), self.paused_until.max(self.last_began + LONGEST_PAUSE)),
            room => (room, self.paused_until),
        }
    }

    pub fn began(&mut self, now: Instant) {
        self.last_began = now;
    }

    pub fn succeeded(&mut self) {
        (self.size, self.next_pause) = (self.max.min(self.size + 1), FIRST_PAUSE);
    }

    pub fn failed(&mut self, scope: FailureScope, is_first_attempt: bool, now: Instant) {
        if scope == FailureScope::Call || scope == FailureScope::Receiver && !is_first_attempt {
            return;
        }
        if self.size == 1 && now >= self.paused_until {
            self.paused_until = now + self.next_pause;
            self.next_pause = LONGEST_PAUSE.min(self.next_pause * 2);
        }
        self.size = (self.size / 2).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_narrows_it_to_one_attempt_a_second_and_successes_widen_it() {
        let mut now = Instant::now();
        let mut window = Window::new(32, now);
        (0..32).for_each(|_| window.failed(FailureScope::Destination, true, now));
        let pauses = [(); 7].map(|()| {
            let pause = window.paused_until - now;
            now = window.paused_until;
            window.failed(FailureScope::Destination, false, now);
            pause.as_millis()
        });
        assert_eq!((window.size, pauses), (1, [50, 100, 200, 400, 800, 1000, 1000]));
        (0..3).for_each(|_| window.succeeded());
        assert_eq!(window.size, 4);
        (0..100).for_each(|_| window.succeeded());
        assert_eq!(window.size, 32);
    }

    #[test]
    fn calls_that_keep_failing_do_not_hold_up_the_others() {
        let now = Instant::now();
        let mut window = Window::new(2, now);
        window.failed(FailureScope::Call, true, now);
        (0..9).for_each(|_| window.failed(FailureScope::Receiver, false, now));
        assert_eq!(window.room(0), (2, now));
        window.failed(FailureScope::Receiver, true, now);
        assert_eq!(
            [0, 1, 2].map(|hung| window.room(hung)),
            [(1, now), (1, now + LONGEST_PAUSE), (0, now + LONGEST_PAUSE)]
        );
    }
}
