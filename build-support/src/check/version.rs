//! The rules for `version`.

use super::Check;
use crate::model::{Mode, Version};
use crate::resolve::Setting;

const CURRENT: &str = "version.current";
const OLDEST: &str = "version.oldest";

impl Check<'_> {
    /// The versions that the method's handler runs, if a layer sets them. A method that is not idempotent
    /// has no `mode`.
    pub(super) fn version(&mut self, mode: Option<Mode>) -> Option<Version> {
        let policy = self.policy;
        let nearest = policy.under("version.").min_by_key(|setting| setting.distance)?;
        if mode != Some(Mode::Reserve) {
            self.rule_out_unless_reserve(Setting { name: "version", ..nearest }, mode, "have a version");
            return None;
        }
        let Some(current_setting) = policy.get(CURRENT) else {
            self.diagnostics.add(
                nearest.place,
                "this `version` has no `current`",
                "set `version.current` to the version that new calls begin with",
            );
            return None;
        };
        let current = policy.count(CURRENT)?;
        // An `oldest` that was chosen for another `current` could strand calls that are in flight.
        let Some(oldest_setting) = policy.get(OLDEST).filter(|it| it.distance <= current_setting.distance)
        else {
            return Some(Version { current, oldest: 1 });
        };
        let oldest = policy.count(OLDEST)?;
        if oldest > current {
            self.diagnostics.add(
                oldest_setting.place,
                format!("`{OLDEST}` is {oldest}, above `{CURRENT}`, which is {current}"),
                format!("make it at most {current}, or leave it out to run every version from 1"),
            );
        }
        Some(Version { current, oldest })
    }
}
