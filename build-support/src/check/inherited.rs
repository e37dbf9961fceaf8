//! What a service sets for all its methods, judged once every method has been seen.
//!
//! Such a setting passes over a method that it cannot apply to. One that applies to none is an
//! error, since silence would leave calls unguarded.

use std::collections::BTreeMap;

use super::path::{Found, Miss};
use crate::diagnostic::{Diagnostic, Diagnostics, Place};
use crate::resolve::Setting;

#[derive(Default)]
pub(super) struct Inherited {
    /// How each request took a field path, by the path's place and description.
    paths: BTreeMap<(Place, String), Vec<Option<Miss>>>,
    /// Why each method passed a setting over, and the fix, by the setting's place and name.
    unused: BTreeMap<(Place, String), Vec<(String, String)>>,
    /// The errors of methods that an inherited `dedup.key_field` left with no key, by that setting's place.
    missed_keys: BTreeMap<Place, Vec<Diagnostic>>,
}

impl Inherited {
    pub fn followed(&mut self, place: &Place, subject: String, found: &Found) {
        let outcomes = self.paths.entry((place.clone(), subject)).or_default();
        outcomes.push(found.as_ref().err().cloned());
    }

    pub fn passed_over(&mut self, setting: Setting, why: String, fix: &str) {
        let reasons = self.unused.entry((setting.place.clone(), setting.name.to_owned())).or_default();
        reasons.push((why, fix.to_owned()));
    }

    /// Holds `error` back, since a misspelt path is one mistake however many methods it leaves with no key.
    pub fn missed_key(&mut self, key_field: Setting, error: Diagnostic) {
        self.missed_keys.entry(key_field.place.clone()).or_default().push(error);
    }

    pub fn report(mut self, methods: usize, diagnostics: &mut Diagnostics) {
        for ((place, subject), outcomes) in self.paths {
            let mut misses = outcomes.iter().flatten();
            if let Some(miss) = misses.clone().find(|miss| !miss.absent) {
                diagnostics.add(&place, format!("{subject}, but {}", miss.why), &miss.fix);
                self.missed_keys.remove(&place);
            } else if outcomes.iter().all(Option::is_some)
                && let Some(miss) = misses.next()
            {
                let message = format!("{subject}, which no idempotent method has: {}", miss.why);
                diagnostics.add(&place, message, &miss.fix);
                self.missed_keys.remove(&place);
            }
        }
        for error in self.missed_keys.into_values().flatten() {
            diagnostics.push(error);
        }
        for ((place, name), reasons) in self.unused {
            let Some((why, fix)) = reasons.first().filter(|_| reasons.len() == methods) else {
                continue;
            };
            diagnostics.add(&place, format!("`{name}` has no effect on any method, such as {why}"), fix);
        }
    }
}
