//! Local transactions inside a reserve handler, each of which commits once for its key.
//!
//! A step's result is written last, in the step's own transaction, and only if the record still
//! names this attempt as its owner, read under a lock that a takeover must wait for. So a successor either sees
//! the step or has made it fail.

mod api;
mod names;
#[cfg(feature = "longrunning")]
pub(crate) mod progress;
#[cfg(feature = "_sql")]
mod run;
#[cfg(feature = "recovery")]
pub(crate) mod waits;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use self::names::StepNames;
use super::machine::{Call, Effects, StepsDone};
#[cfg(feature = "recovery")]
use super::recovery::Compensations;
use crate::base::lock;
use crate::db::{Begin, Purpose};
use crate::dedup::{Attempt, Records};
use crate::format::storable::INTENT;
use crate::store::Claim;

/// The steps of one attempt.
pub(crate) struct Steps {
    operation: &'static str,
    /// Present if the handler has steps.
    pub records: Option<Arc<Records>>,
    pub(super) claim: Option<Arc<Claim>>,
    attempt: AtomicU32,
    pub version: u32,
    begin: Begin,
    pub(super) validate_only: bool,
    /// Whether earlier attempts have committed steps.
    has_earlier: bool,
    last_order: AtomicU32,
    /// How many COMMITs of ours have been sent whose fate we have not heard.
    unconfirmed: AtomicUsize,
    /// The results so far, and the intents that have none. Without a key, the database has none to give back.
    results: Mutex<HashMap<String, Bytes>>,
    /// The labels that `key_for` has been asked for, and the names of the `remote`s, each of which answers for its label's key.
    key_labels: Mutex<HashSet<String>>,
    remotes: Mutex<HashSet<String>>,
    #[cfg(feature = "_sql")]
    order: run::StepOrder,
    pub names: StepNames,
    #[cfg(feature = "recovery")]
    pub compensations: Compensations,
    #[cfg(feature = "recovery")]
    pub waits: waits::Waits,
}

impl Steps {
    /// Steps with no record behind them.
    pub fn new(
        operation: &'static str,
        records: Option<Arc<Records>>,
        begin: Begin,
        validate_only: bool,
    ) -> Self {
        Self {
            operation,
            records,
            claim: None,
            attempt: 1.into(),
            version: 1,
            begin,
            validate_only,
            has_earlier: false,
            last_order: 0.into(),
            unconfirmed: 0.into(),
            results: Mutex::default(),
            key_labels: Mutex::default(),
            remotes: Mutex::default(),
            #[cfg(feature = "_sql")]
            order: run::StepOrder::default(),
            names: StepNames::default(),
            #[cfg(feature = "recovery")]
            compensations: Compensations::Refused,
            #[cfg(feature = "recovery")]
            waits: waits::Waits::default(),
        }
    }

    /// For a call with no key, or a dry run.
    pub fn unkeyed(attempt: &Attempt, records: Option<Arc<Records>>) -> Self {
        // A frozen owner must not keep its locks from the successor that the lease lets in.
        let begin =
            Begin { purpose: Purpose::Step, ..attempt.begin() }.idle_at_most(attempt.operation.options.lease);
        Self {
            version: attempt.operation.options.versions.current,
            #[cfg(feature = "recovery")]
            compensations: Compensations::unstored(attempt.operation.options.recovery),
            ..Self::new(attempt.operation.name, records, begin, attempt.validate_only)
        }
    }

    /// For the attempt that has just reserved `call`.
    pub fn reserved(
        attempt: &Attempt,
        records: Option<Arc<Records>>,
        claim: Arc<Claim>,
        call: &Call,
    ) -> Self {
        Self {
            claim: Some(claim),
            attempt: call.attempts.into(),
            version: call.version,
            has_earlier: call.last_step.is_some(),
            last_order: call.last_step.unwrap_or(0).into(),
            #[cfg(feature = "recovery")]
            compensations: Compensations::of(call),
            #[cfg(feature = "recovery")]
            waits: waits::Waits::of(call),
            ..Self::unkeyed(attempt, records)
        }
    }

    pub fn attempt(&self) -> u32 {
        self.attempt.load(SeqCst)
    }

    /// Begins another attempt, which finds the results of the steps so far.
    pub fn restart(&self) {
        self.names.clear();
        self.attempt.fetch_add(1, SeqCst);
    }

    pub fn note_key(&self, label: &str) {
        lock(&self.key_labels).insert(label.to_owned());
    }

    pub fn effects(&self) -> Effects {
        // In this order, because a step enters `results` before it leaves `unconfirmed`.
        let is_unconfirmed = self.unconfirmed.load(SeqCst) > 0;
        let results = lock(&self.results);
        Effects {
            steps: match (is_unconfirmed, results.is_empty()) {
                (true, _) => StepsDone::MayYetCommit,
                (false, true) => StepsDone::None,
                (false, false) => StepsDone::Committed,
            },
            has_sent_key: !lock(&self.key_labels).is_subset(&lock(&self.remotes)),
            has_unresolved_remote: results.values().any(|result| *result == INTENT),
            #[cfg(feature = "recovery")]
            has_new_result: results.values().any(|result| *result != INTENT),
            #[cfg(feature = "recovery")]
            has_added_compensation: self.compensations.has_added(),
        }
    }
}
