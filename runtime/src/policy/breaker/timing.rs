//! What a call's deadline says about who is to blame when it runs out.

use tokio::time::Instant;

use crate::exec::Deadline;

impl Deadline {
    /// Whether a call that ends at `end` has had the time that its method allows. Nine tenths will
    /// do: a client that copies the method's timeout gives up just before we do.
    pub(super) fn is_used_up_at(&self, end: Instant) -> bool {
        self.method.is_some_and(|method| end + (method - self.started) / 10 >= method)
    }

    pub(super) fn has_half_left_at(&self, now: Instant) -> bool {
        self.method.is_none_or(|method| now - self.started <= method - now)
    }

    /// Whether the caller allows less time than the method does.
    pub(super) fn is_cut_short(&self) -> bool {
        self.caller.is_some_and(|caller| !self.is_used_up_at(caller))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_deadline_well_under_the_timeout_is_short() {
        let millis = |count| Some(Duration::from_millis(count));
        let short = |timeout, caller| Deadline::new(Instant::now(), timeout, caller).is_cut_short();
        assert!(short(millis(1000), millis(800)));
        assert!(short(None, millis(800)));
        assert!(!short(millis(1000), millis(995)));
        assert!(!short(millis(100), millis(99)));
        assert!(!short(millis(1000), None));
        assert!(!short(millis(1000), Some(Duration::MAX)));
    }
}
