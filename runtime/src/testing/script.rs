//! Saying how the waits of a [`TestReservation`] end.

use super::TestReservation;
use crate::format::{Storable, storable};
use crate::reserve::recovery::{Event, EventKey};

/// The events that a line of a [`TestReservation`]'s script is for: all of an [`Event`], or the one with an [`EventKey`].
pub trait ScriptedEvent<T>: sealed::Named {}

impl<T> ScriptedEvent<T> for Event<T> {}
impl<T> ScriptedEvent<T> for EventKey<T> {}

mod sealed {
    pub trait Named {
        fn name_and_key(self) -> (&'static str, Option<String>);
    }
}

impl<T> sealed::Named for Event<T> {
    fn name_and_key(self) -> (&'static str, Option<String>) {
        (self.name(), None)
    }
}

impl<T> sealed::Named for EventKey<T> {
    fn name_and_key(self) -> (&'static str, Option<String>) {
        (self.name(), Some(self.key().to_owned()))
    }
}

impl TestReservation {
    /// Has a wait for `event` give `value` at once. A sleep always ends at once, and a wait that the script leaves out is an error.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> onceward::Result<()> {
    /// # use std::time::Duration;
    /// use onceward::{Event, testing::TestReservation};
    ///
    /// const APPROVED: Event<bool> = Event::new("approved");
    ///
    /// let reservation = TestReservation::new().event(APPROVED, true).time_out(APPROVED.of("carol")).build();
    /// assert_eq!(reservation.wait_for(APPROVED.of("bob"), Duration::from_secs(3600)).await?, Some(true));
    /// assert_eq!(reservation.wait_for(APPROVED.of("carol"), Duration::from_secs(3600)).await?, None);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `value` could not be stored.
    #[expect(clippy::needless_pass_by_value, reason = "it reads as `signal` does")]
    pub fn event<T: Storable>(mut self, event: impl ScriptedEvent<T>, value: T) -> Self {
        let (stored, _) = storable::encode(&value).expect("the value of an event can be stored");
        self.script.insert(event.name_and_key(), Some(stored));
        self
    }

    /// Has a wait for `event` time out at once.
    pub fn time_out<T>(mut self, event: impl ScriptedEvent<T>) -> Self {
        self.script.insert(event.name_and_key(), None);
        self
    }
}
