//! The rule on steps, `version`, and the crash test of an upgrade, on a handler that follows a list of [`Part`]s.

mod correct;
mod deploys;
mod hotel;
mod upgrades;

use self::hotel::{Fixture, Part, Release, Service};

/// How a second release's steps differ from those of [`first`].
#[derive(Clone, Copy, Debug)]
enum Change {
    Renamed,
    Added,
    Removed,
}

fn first() -> Vec<Part> {
    vec![Part::step("hold"), Part::remote("charge"), Part::step("book")]
}

impl Change {
    const ALL: [Self; 3] = [Self::Renamed, Self::Added, Self::Removed];

    fn parts(self) -> Vec<Part> {
        let mut parts = first();
        match self {
            Self::Renamed => {
                parts[0] = Part::Step { name: "hold room".into(), effect: "hold".into() };
                parts[1] = Part::Remote { name: "payment".into(), effect: "charge".into() };
            }
            Self::Added => parts.insert(1, Part::step("check")),
            Self::Removed => _ = parts.remove(0),
        }
        parts
    }

    /// The second release, which takes the old path for a call of version 1.
    fn with_version(self) -> Release {
        Release { parts: vec![first(), self.parts()] }
    }
}
