//! Mistakes to make on purpose. Each shows that a rule of the protocol is needed, and that a property
//! would notice its absence.

/// One rule of the protocol, broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A step commits without checking that its attempt still holds the record.
    StepsNotFenced,
    /// A stored step runs again.
    StepsNotReplayed,
    /// An ending is stored without checking the owner.
    EndingsNotFenced,
    /// The caller hears the outcome whether or not it was stored.
    AnswerBeforeConfirmation,
    /// A client fault frees a record with no step, even if an earlier attempt may have had an effect.
    FreeOnAnyAttempt,
    /// The attempt that adopts a released replica's record counts as the first.
    AdoptionCountsAsFirst,
    /// An operator's `resume` counts the attempts from zero again.
    OperatorResetsAttempts,
    /// Compensating leaves the request in the recovery row.
    CompensateKeepsRequest,
    /// A reply releases the dormant compensations instead of deleting them.
    ReplyReleasesCompensations,
    /// The recovery row is written after the reservation, so a crash can come between them.
    RecoveryRowWrittenLater,
    /// The first reservation gives the record its ordinary expiry.
    UnfinishedRecordExpires,
    /// The record never expires, but its `sweep_at` is the ordinary one. The sweep then deletes it if its
    /// owner died before the first step, whatever its expiry.
    SweepTimeNotPostponed,
    /// A takeover leaves the expiry that a released replica set.
    TakeoverKeepsExpiry,
    /// The record's expiry starts before its compensations are delivered.
    CompensatingRecordExpires,
    /// The resumer takes any record that has the key.
    ResumerIgnoresIncarnation,
    /// The resumer inserts the record again if it is gone.
    ResumerRecreatesRecord,
    /// The resumer deletes a recovery row whose record is gone.
    OrphansDeleted,
    /// The recovery table is keyed by the record's id alone, so a new call replaces an older one's row.
    NewCallReplacesOrphan,
    /// Compensations start while the steps' outbox calls are still being tried.
    CompensationsDoNotWait,
    /// Compensations wait for pending outbox calls, but not for dead letters.
    DeadLettersDoNotBlock,
    /// An operator's `compensate` leaves the owner as it is.
    OperatorKeepsOwner,
    /// An operator can compensate a call whose record is gone.
    OperatorCompensatesWithoutRecord,
    /// `forget` deletes a call that is not finished.
    ForgetIgnoresRecovery,
}
