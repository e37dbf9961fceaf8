//! What a reservation knows of its attempt in a build without the feature `steps`. The methods are those of `steps/mod.rs`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::machine::{Call, Effects};
use crate::dedup::{Attempt, Records};
use crate::store::Claim;

#[derive(Default)]
pub(crate) struct Steps {
    pub claim: Option<Arc<Claim>>,
    pub attempt: u32,
    pub version: u32,
    pub validate_only: bool,
    pub has_sent_key: AtomicBool,
}

impl Steps {
    pub fn unkeyed(attempt: &Attempt, _: Option<Arc<Records>>) -> Self {
        let version = attempt.operation.options.versions.current;
        Self { attempt: 1, version, validate_only: attempt.validate_only, ..Self::default() }
    }

    pub fn reserved(_: &Attempt, _: Option<Arc<Records>>, claim: Arc<Claim>, call: &Call) -> Self {
        Self { claim: Some(claim), attempt: call.attempts, version: call.version, ..Self::default() }
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn note_key(&self, _: &str) {
        self.has_sent_key.store(true, SeqCst);
    }

    pub fn effects(&self) -> Effects {
        Effects { has_sent_key: self.has_sent_key.load(SeqCst), ..Effects::default() }
    }
}
