//! All that the checker gets to see: what the clients heard, and what the application's own tables
//! and the provider hold. Nothing here comes from onceward's tables or its logs.

use onceward_test_protos::faults::Receipt;

pub const TENANTS: i64 = 3;
pub const ACCOUNTS_PER_TENANT: i64 = 100;
pub const OPENING_BALANCE: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Transfer,
    Pay,
    PayOrWait,
    Linger,
}

/// An idempotency key in its scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub tenant: i64,
    /// A [`Method`], as the tables hold it.
    pub method: i64,
    pub number: i64,
}

/// Every attempt that was made under one key.
#[derive(Debug)]
pub struct Operation {
    pub key: Key,
    pub from: i64,
    pub to: i64,
    pub attempts: Vec<Attempt>,
    /// Whether a client was still unanswered long after the last fault.
    pub gave_up: bool,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    /// Unique in the run.
    pub id: i64,
    /// A client that reuses a key sends another amount.
    pub amount: i64,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Ok(Receipt),
    /// The handler's error, which is recorded. Every run words it differently.
    Declined(String),
    KeyReused,
    /// A refusal which says that this attempt had no effect, by its reason.
    DidNotRun(String),
    /// A failure that may pass, and says nothing of the effect, by its reason or code.
    Unknown(String),
    /// An answer that no fault explains.
    Unexpected(String),
}

impl Answer {
    /// Whether this is the key's outcome, which every retry must now get.
    pub fn is_outcome(&self) -> bool {
        matches!(self, Self::Ok(_) | Self::Declined(_))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Ok(_) => "OK",
            Self::Declined(_) => "declined",
            Self::KeyReused => "KEY_REUSED",
            Self::DidNotRun(reason) | Self::Unknown(reason) => reason,
            Self::Unexpected(_) => "unexpected",
        }
    }
}

/// A row of the journal. No constraint keeps a second run from adding more.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: i64,
    pub key: Key,
    pub attempt: i64,
    pub account: i64,
    pub change: i64,
}

#[derive(Clone, Debug)]
pub struct Charge {
    pub id: i64,
    pub key: Key,
}

/// A finished run.
#[derive(Debug)]
pub struct History {
    pub operations: Vec<Operation>,
    pub journal: Vec<Entry>,
    pub charges: Vec<Charge>,
    /// By account, from 0.
    pub balances: Vec<i64>,
    /// What was still held or broken, long after the last fault and the last call.
    pub leftovers: Vec<String>,
}
