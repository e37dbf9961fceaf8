//! What a failed build says: every mistake at once, each with its place, its rule and its fix.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::panic::Location;

/// A failed build. Its `Debug` output is its message, so `main` can return it or unwrap it.
pub struct Error(BTreeSet<Diagnostic>);

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.len() {
            1 => write!(f, "onceward-build found 1 error")?,
            count => write!(f, "onceward-build found {count} errors")?,
        }
        self.0.iter().try_for_each(|one| write!(f, "\n\n{one}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(BTreeSet::from([diagnostic]))
    }
}

impl From<Diagnostics> for Error {
    fn from(diagnostics: Diagnostics) -> Self {
        Self(diagnostics.errors)
    }
}

/// In file order. A mistake that many methods inherit appears once.
#[derive(Default)]
pub(crate) struct Diagnostics {
    errors: BTreeSet<Diagnostic>,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.errors.insert(diagnostic);
    }

    pub fn add(&mut self, place: &Place, message: impl Into<String>, fix: impl Into<String>) {
        self.push(Diagnostic::at(place, message).fix(fix));
    }

    pub fn finish(self) -> Result<(), Error> {
        if self.errors.is_empty() { Ok(()) } else { Err(self.into()) }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Diagnostic {
    place: Option<Place>,
    message: String,
    fix: Option<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into(), fix: None }
    }

    pub fn at(place: &Place, message: impl Into<String>) -> Self {
        Self { place: Some(place.clone()), ..Self::new(message) }
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)?;
        match &self.fix {
            Some(fix) => write!(f, "\n  fix: {fix}"),
            None => Ok(()),
        }
    }
}

/// Somewhere in a proto or in `build.rs`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub file: String,
    /// Line and column, from 1. A descriptor set may come without them.
    pub position: Option<(usize, usize)>,
}

impl Place {
    pub fn file(file: impl Display) -> Self {
        Self { file: file.to_string(), position: None }
    }

    #[track_caller]
    pub fn caller() -> Self {
        let caller = Location::caller();
        Self {
            file: caller.file().to_owned(),
            position: Some((caller.line() as usize, caller.column() as usize)),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some((line, column)) => write!(f, "{}:{line}:{column}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// The candidate that `typed` most likely meant, if any is near enough.
pub(crate) fn closest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = typed.to_lowercase();
    let distance = |candidate: &S| {
        let candidate = candidate.as_ref().to_lowercase();
        // A name that only lacks its package is a near miss, however long the package.
        if candidate.ends_with(&format!(".{typed}")) { 1 } else { strsim::osa_distance(&typed, &candidate) }
    };
    candidates.into_iter().min_by_key(distance).filter(|best| distance(best) <= typed.len().div_ceil(3))
}
