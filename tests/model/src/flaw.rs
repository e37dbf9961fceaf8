//! Mistakes to make on purpose in the wrapper. Each shows that a rule is needed, and that a property would notice
//! its absence.
//!
//! The machine's rules have no flaws here. To see that one is checked, break it in the runtime and run these tests.

/// One rule of the wrapper, broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A step commits without checking that its attempt still holds the record.
    StepsNotFenced,
    /// A step checks the record's owner but not its state, so a late COMMIT can follow the attempt's ending.
    StepsFencedByOwnerAlone,
    /// A stored step runs again.
    StepsNotReplayed,
    /// The first reservation commits without its row in recovery's table.
    FirstAttemptNotAdopted,
    /// A retry claims whichever record it finds, not the one that it has compared its request with.
    RetryTakesAnyRecord,
    /// The machine is always told that the call has no compensations.
    CompensationsNotLookedUp,
    /// A reply releases the dormant compensations instead of deleting them.
    ReplyReleasesCompensations,
    /// The oldest compensation is released first.
    OldestCompensationFirst,
    /// A dead letter counts as delivered.
    DeadLettersDoNotBlock,
    /// The sweep deletes an expired record that recovery owns.
    SweepIgnoresRecovery,
    /// The sweep deletes a dead attempt's record after one TTL, even if it has steps.
    SweepIgnoresSteps,
}
