//! One state of the system: the tables, the running attempts, and what has happened so far.

use crate::tables::{
    AttemptId, Expiry, Incarnation, OutboxRows, Outcome, Record, RecoveryRow, RecoveryState, STEPS,
};

/// Two are enough for an owner and a rival. A third would have been replaced too, and could do no more.
pub(crate) const ATTEMPTS: usize = 2;

/// Everything about one key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub(crate) record: Option<Record>,
    /// One for each record that has been created, indexed by incarnation.
    pub(crate) calls: Vec<Call>,
    pub(crate) attempts: [Option<Attempt>; ATTEMPTS],
}

/// What belongs to one incarnation, and can outlive its record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub row: Option<RecoveryRow>,
    pub outbox: OutboxRows,
    pub history: History,
}

/// A handler that is running, or frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attempt {
    pub replica: Replica,
    /// The call whose request it runs.
    pub call: Incarnation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Replica {
    New,
    Released,
}

/// What really happened to a call, for the properties to judge it by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct History {
    /// Who last created or took over the record.
    pub last_taken_by: Option<Replica>,
    /// How many attempts have begun, up to two. A released replica knows whether its own is the first.
    pub attempts: u8,
    /// Whether a new replica has made an attempt, and so promised to see the call through.
    pub accepted: bool,
    /// Counted up to two, for the call whose request the attempt runs, whichever record it writes to.
    pub step_commits: [u8; STEPS],
    /// The steps whose effects a compensation is expected to undo, and has not yet.
    pub to_undo: [bool; STEPS],
    /// The last ending that committed, and who wrote it.
    pub stored: Option<(Answer, Replica)>,
    /// The last final answer that a caller heard.
    pub heard: Option<Answer>,
    pub succeeded: bool,
    pub compensated: bool,
}

/// An answer after which a caller stops retrying. All others say that the effect is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Answer {
    Outcome(Outcome),
    /// A client fault, which says that the call had no effect.
    Rejected,
}

impl History {
    pub fn note_attempt(&mut self, replica: Replica) {
        self.last_taken_by = Some(replica);
        self.attempts = (self.attempts + 1).min(2);
        self.accepted |= replica == Replica::New;
    }

    pub fn note_stored(&mut self, answer: Answer, replica: Replica) {
        self.stored = Some((answer, replica));
        self.succeeded |= answer == Answer::Outcome(Outcome::Reply);
    }
}

impl Call {
    pub fn recovery_state(&self) -> Option<RecoveryState> {
        self.row.map(|row| row.state)
    }

    pub fn set_recovery_state(&mut self, state: RecoveryState) {
        if let Some(row) = &mut self.row {
            row.state = state;
        }
    }

    /// Deletes the recovery row and the dormant compensations. Ordinary outbox calls are still delivered.
    pub fn clean_up(&mut self) {
        self.row = None;
        self.outbox.compensations = [None; STEPS];
    }
}

impl State {
    /// The record, if it is that of `call` and has not expired.
    pub(crate) fn live_record(&self, call: Incarnation) -> Option<Record> {
        self.record.filter(|record| record.incarnation == call && record.expiry != Expiry::Expired)
    }

    /// Starts an attempt, unless as many are running as the model allows.
    pub(crate) fn start_attempt(&mut self, replica: Replica, call: Incarnation) -> Option<AttemptId> {
        let id = self.attempts.iter().position(Option::is_none)?;
        self.attempts[id] = Some(Attempt { replica, call });
        self.calls[call].history.note_attempt(replica);
        Some(id)
    }

    /// A later attempt may reuse the id, so the record must not go on naming it.
    pub(crate) fn end_attempt(&mut self, id: AttemptId) {
        self.attempts[id] = None;
        if let Some(record) = &mut self.record {
            record.owner.take_if(|owner| *owner == id);
        }
    }

    /// Inserts the record of a new call, if the key has none and has had fewer than `limit`.
    pub(crate) fn insert_record(
        &mut self,
        replica: Replica,
        expiry: Expiry,
        limit: usize,
    ) -> Option<Incarnation> {
        let call = self.calls.len();
        if self.record.is_some() || call >= limit {
            return None;
        }
        self.calls.push(Call::default());
        self.record = Some(Record::new(call, self.start_attempt(replica, call)?, expiry));
        Some(call)
    }
}
