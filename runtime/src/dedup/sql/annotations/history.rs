//! Writing the history. An entry commits with the change that it tells of, so the two cannot disagree.

use uuid::Uuid;

use crate::db::{Database, Query, Sql, query};
use crate::format::Time;
use crate::store::Claim;

/// A call keeps the entries of this many of its first attempts and of its latest.
const FIRST_ATTEMPTS: u32 = 8;
const LATEST_ATTEMPTS: u32 = 32;

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What an [`Entry`](crate::admin::Entry) tells of. Each says what its `detail` is, if it has one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum EntryKind {
            $($(#[$doc])* $variant,)*
        }

        impl EntryKind {
            /// Its name in lower case, as it is stored.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn parse(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|kind| kind.as_str() == name)
            }
        }
    };
}

kinds! {
    /// An attempt began.
    Attempt = "attempt",
    /// The step or `remote` of this name stored its result.
    Step = "step",
    /// The `remote` of this name began, and has no result.
    Unresolved = "unresolved",
    /// The call sent something to this method or topic, which is still in the outbox.
    Sent = "sent",
    /// An attempt ended with this error.
    Failed = "failed",
    /// An attempt never ended, and was taken over.
    Abandoned = "abandoned",
    /// The call was suspended at the wait of this name.
    Waiting = "waiting",
    /// The sleep of this name ended, or the event came.
    WaitEnded = "wait_ended",
    /// The event of this name did not come in time.
    TimedOut = "timed_out",
    /// The call was left to an operator, after this error.
    Parked = "parked",
    /// The call ended with this error, and its compensation began.
    Compensating = "compensating",
    /// Its compensation to this method or topic was released.
    Undoing = "undoing",
    /// The call was undone, after this error.
    Compensated = "compensated",
    /// The call got its outcome.
    Completed = "completed",
    /// An operator resumed the call. This and those below name any override that the operator gave.
    Resume = "resume",
    /// An operator asked for the call to be cancelled.
    Cancel = "cancel",
    /// An operator had the call compensated.
    Compensate = "compensate",
    /// An operator deleted the call's record.
    Forget = "forget",
    /// An operator signalled an event.
    Signal = "signal",
    /// An operator had a call in the outbox tried again.
    Retry = "retry",
    /// An operator released a stranded compensation.
    Release = "release",
    /// An operator dropped a call from the outbox.
    Discard = "discard",
    /// An operator removed a schedule.
    Remove = "remove",
    /// An operator erased what was stored for a tenant, or under a label.
    Erase = "erase",
}

/// The kinds whose `detail` is an error's text, and so is encrypted. That of any other is a name.
pub(crate) const WITH_ERROR: [EntryKind; 5] = [
    EntryKind::Failed,
    EntryKind::Parked,
    EntryKind::Compensating,
    EntryKind::Compensated,
    EntryKind::Completed,
];

/// What an entry is about.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Call([u8; 32]),
    Outgoing([u8; 16]),
    /// An event or a schedule, by a hash of its name.
    Other([u8; 32]),
}

impl Subject {
    pub fn id(self) -> [u8; 32] {
        match self {
            Self::Call(id) | Self::Other(id) => id,
            Self::Outgoing(id) => std::array::from_fn(|index| id.get(index).copied().unwrap_or(0)),
        }
    }

    fn kind(self) -> &'static str {
        match self {
            Self::Call(_) => "call",
            Self::Outgoing(_) => "outgoing",
            Self::Other(_) => "other",
        }
    }
}

/// An entry that is yet to be written. The migrations say what each field holds.
#[derive(Clone)]
pub(crate) struct Entry {
    /// A copy of an entry for another subject shares it.
    pub id: [u8; 16],
    pub kind: EntryKind,
    pub attempt: u32,
    pub detail: String,
    pub is_action: bool,
    pub operator_name: String,
    pub reason: String,
    pub title: String,
}

impl Entry {
    pub fn new(kind: EntryKind, attempt: u32, detail: &str) -> Self {
        let (operator_name, reason, title) = Default::default();
        Self {
            id: Uuid::now_v7().into_bytes(),
            kind,
            attempt,
            detail: detail.to_owned(),
            is_action: false,
            operator_name,
            reason,
            title,
        }
    }

    /// For a subject that is locked.
    pub fn insert(&self, database: &Database, subject: Subject, tenant: &str) -> Query {
        let values = self.values(database, subject, &query! { database.sql, "{tenant}", tenant = tenant });
        insert(&database.sql, &query! { database.sql, "VALUES ({values})", values = values })
    }

    /// Goes just before the write that ends an attempt. It locks the record, and writes nothing unless `claim` is still running.
    /// So it can be repeated after a lost acknowledgement.
    pub fn insert_if_running(&self, database: &Database, claim: &Claim) -> Query {
        let key = claim.key();
        insert(
            &database.sql,
            &query! { database.sql,
                "SELECT {values} FROM {schema}onceward_records \
                 WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved' FOR UPDATE",
                values = self.values(database, Subject::Call(*key.id()), &Query::plain("tenant")), id = *key.id(), tenant = key.tenant(), owner = claim.owner(),
            },
        )
    }

    fn values(&self, database: &Database, subject: Subject, tenant: &Query) -> Query {
        let text = |text: &str| database.capabilities.error_text(text);
        let private = |column, clear: &str| {
            database.options.cipher.encrypt_text((column, &[&subject.id(), &self.id]), text(clear))
        };
        let detail = if WITH_ERROR.contains(&self.kind) {
            private("history.detail", &self.detail)
        } else {
            text(&self.detail)
        };
        query! { database.sql,
            "{subject_id}, {subject_kind}, {id}, {whose}, {now}, {now} + {retention}, {kind}, {attempt}, {detail}, {is_action}, {operator_name}, {reason}, {title}",
            subject_id = subject.id(), subject_kind = subject.kind(), id = self.id, whose = *tenant,
            retention = database.options.retention, kind = self.kind.as_str(), attempt = self.attempt, detail = detail,
            is_action = self.is_action, operator_name = text(&self.operator_name), reason = private("history.reason", &self.reason), title = text(&self.title),
        }
    }
}

fn insert(sql: &Sql, row: &Query) -> Query {
    query! { sql,
        "INSERT INTO {schema}onceward_history (subject_id, subject_kind, id, tenant, happened_at, sweep_at, kind, attempt, detail, \
         is_action, operator_name, reason, title) {row}",
        row = *row,
    }
}

/// Bounds the history of a call that has begun this `attempt`. What operators did has no attempt, and so stays.
pub(crate) fn trim(sql: &Sql, record_id: [u8; 32], tenant: &str, attempt: u32) -> Option<Query> {
    (attempt > FIRST_ATTEMPTS + LATEST_ATTEMPTS).then(|| query! { sql,
        "DELETE FROM {schema}onceward_history WHERE subject_id = {id} AND tenant = {tenant} AND attempt > {first} AND attempt <= {last}",
        id = record_id, tenant = tenant, first = FIRST_ATTEMPTS, last = attempt - LATEST_ATTEMPTS,
    })
}

/// Takes back the entry of an attempt whose handler never began. Callers could otherwise add any number behind an open breaker.
pub(crate) fn take_back(
    sql: &Sql,
    record_id: [u8; 32],
    tenant: &str,
    attempt: u32,
    created_at: Time,
) -> Query {
    query! { sql,
        "DELETE FROM {schema}onceward_history WHERE subject_id = {id} AND tenant = {tenant} AND attempt = {attempt} AND happened_at >= {created_at}",
        id = record_id, tenant = tenant, attempt = attempt, created_at = created_at,
    }
}
