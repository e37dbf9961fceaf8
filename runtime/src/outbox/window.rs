//! How many attempts a destination gets at once, so that neither its outage nor its return brings a storm.
//!
//! As in TCP, a failure halves the window and a success widens it by one. At a window of one, a failure
//! also pauses the destination, so a receiver that is down gets about one attempt a second.

use std::time::Duration;

use tokio::time::Instant;

use super::Blame;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Window {
    max: usize,
    pub size: usize,
    pub paused_until: Instant,
    next_pause: Duration,
}

impl Window {
    pub fn new(max: usize, now: Instant) -> Self {
        Self { max, size: max, paused_until: now, next_pause: FIRST_PAUSE }
    }

    pub fn succeeded(&mut self) {
        (self.size, self.next_pause) = (self.max.min(self.size + 1), FIRST_PAUSE);
    }

    pub fn failed(&mut self, blame: Blame, is_first_attempt: bool, now: Instant) {
        let may_pause = match blame {
            Blame::Call => return,
            // A call that fails again and again may be the cause itself, and must not hold up the others.
            Blame::Receiver => is_first_attempt,
            Blame::Connection => true,
        };
        if self.size == 1 && may_pause && now >= self.paused_until {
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
        (0..32).for_each(|_| window.failed(Blame::Connection, true, now));
        let pauses = [(); 7].map(|()| {
            let pause = window.paused_until - now;
            now = window.paused_until;
            window.failed(Blame::Connection, false, now);
            pause.as_millis()
        });
        assert_eq!((window.size, pauses), (1, [50, 100, 200, 400, 800, 1000, 1000]));
        (0..3).for_each(|_| window.succeeded());
        assert_eq!(window.size, 4);
        (0..100).for_each(|_| window.succeeded());
        assert_eq!(window.size, 32);
    }

    #[test]
    fn calls_that_keep_failing_do_not_pause_the_others() {
        let now = Instant::now();
        let mut window = Window::new(2, now);
        window.failed(Blame::Call, true, now);
        assert_eq!(window.size, 2);
        (0..9).for_each(|_| window.failed(Blame::Receiver, false, now));
        assert_eq!((window.size, window.paused_until), (1, now));
    }
}
