//! What the database holds for one key.

/// The handler has at most this many steps.
pub(crate) const STEPS: usize = 2;

/// Stands for a record's `created_at`: the first record of the key is 0, and its replacement is 1.
pub(crate) type Incarnation = usize;

/// Names a running attempt, and stands for its owner token.
pub(crate) type AttemptId = usize;

/// A row of the records table, with its steps. Every replica reads and writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Record {
    pub incarnation: Incarnation,
    /// `None` is a token that no running attempt has: an operator's, or that of an attempt that has ended.
    pub owner: Option<AttemptId>,
    pub state: RecordState,
    pub expiry: Expiry,
    pub steps: [bool; STEPS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RecordState {
    Leased,
    /// The lease has run out or was given up. The owner can still write until it is replaced.
    Vacant,
    Completed(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Reply,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expiry {
    /// Neither `expires_at` nor `sweep_at` ever comes.
    Never,
    Ttl,
    /// The TTL has passed, but the record has not been deleted yet.
    Expired,
}

impl Record {
    pub fn new(incarnation: Incarnation, owner: AttemptId, expiry: Expiry) -> Self {
        Self { incarnation, owner: Some(owner), state: RecordState::Leased, expiry, steps: [false; STEPS] }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            RecordState::Completed(outcome) => Some(outcome),
            RecordState::Leased | RecordState::Vacant => None,
        }
    }

    pub fn is_held_by(&self, attempt: AttemptId) -> bool {
        self.owner == Some(attempt) && self.outcome().is_none()
    }

    pub fn can_be_taken_over(&self) -> bool {
        self.state == RecordState::Vacant && self.expiry != Expiry::Expired
    }

    pub fn has_steps(&self) -> bool {
        self.steps.contains(&true)
    }
}

/// A row of the recovery table. It belongs to one incarnation, and only new replicas know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RecoveryRow {
    pub state: RecoveryState,
    pub has_request: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RecoveryState {
    /// Running, or waiting to be resumed.
    Pending {
        attempts: u8,
    },
    /// Waiting for an operator.
    Parked,
    /// Shown to an operator and never run, because a released replica lost the record or failed the call.
    Orphaned,
    Compensating,
    Compensated,
}

impl RecoveryRow {
    pub fn pending(attempts: u8) -> Self {
        Self { state: RecoveryState::Pending { attempts }, has_request: true }
    }
}

/// The outbox rows that one incarnation's steps wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OutboxRows {
    /// An ordinary call from the first step, which that step's compensation undoes.
    pub send: Option<Delivery>,
    pub compensations: [Option<Delivery>; STEPS],
}

/// The state of an outbox row. A row that is delivered or withdrawn is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Delivery {
    Dormant,
    Untried,
    /// Pending, with an attempt counted. The receiver may have it.
    Tried,
    Dead,
}
