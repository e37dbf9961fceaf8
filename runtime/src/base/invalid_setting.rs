//! A setting that makes no sense, found when it is given to a builder or a constructor.

use std::time::Duration;

/// The longest duration that any option takes: ten years. Sums of these cannot overflow a clock.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(3653 * 24 * 60 * 60);

/// A setting that makes no sense, such as a rate of zero. The message names it and the rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSetting(pub(crate) String);

impl InvalidSetting {
    /// Fails with "`option` must `rule`" unless `holds`.
    pub(crate) fn unless(holds: bool, option: &str, rule: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self(format!("`{option}` must {rule}"))) }
    }

    pub(crate) fn check_duration(option: &str, duration: impl Into<Option<Duration>>) -> Result<(), Self> {
        let holds =
            duration.into().is_none_or(|set| (Duration::from_millis(1)..=MAX_DURATION).contains(&set));
        Self::unless(holds, option, "be between 1 ms and 10 years")
    }

    /// Says whose setting it is.
    pub(crate) fn of(self, owner: impl std::fmt::Display) -> Self {
        Self(format!("{owner}: {}", self.0))
    }
}
