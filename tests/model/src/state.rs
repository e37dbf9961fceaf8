//! One state of the system: the rows of one key, the running attempts, and what has happened so far.

use onceward::__private::machine::Call;
use onceward::store::Owner;

use crate::history::History;
use crate::outbox::OutboxRows;
use crate::replica::Handler;

/// The handler has at most this many steps.
pub(crate) const STEPS: usize = 2;

/// Everything about one idempotency key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    /// The record, with its row in recovery's table. Its `last_step` stands for the table of steps.
    pub(crate) record: Option<Call>,
    pub(crate) outbox: OutboxRows,
    pub(crate) history: History,
    /// Indexed by [`Slot`].
    pub(crate) attempts: [Option<Attempt>; 2],
}

/// Whether a replica has the option `recovery` on the call's method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Replica {
    /// The replica has the option, and runs a worker.
    WithRecovery,
    /// The replica leaves a failed call to its caller.
    WithoutRecovery,
}

/// A handler that is running or frozen, or whose ending is still being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub(crate) struct Attempt {
    pub replica: Replica,
    /// Whether the record that the attempt claimed has been deleted, and the key reserved again.
    pub is_of_replaced_record: bool,
    /// Whether a worker makes it, with no caller.
    pub is_resume: bool,
    pub has_used_key_for: bool,
    pub has_committed_step: bool,
    /// An ending that was stored without an acknowledgement, and so will be written again.
    pub unconfirmed: Option<Handler>,
}

/// Names a running attempt. Two are enough for an owner and a rival: a third could do no more than the rival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The last attempt to win the call.
    Latest,
    Earlier,
}

/// Who has an owner token. The runtime's tokens are random. These are renamed as attempts come and go, so that
/// states which differ only in their tokens are one state.
#[derive(Clone, Copy)]
pub(crate) enum Token {
    Attempt(Slot),
    /// An attempt that has ended or died.
    Nobody,
    /// The claimant or the operator in the present transaction.
    Fresh,
    /// The owner of a record that the key had before this one.
    OfReplacedRecord,
}

impl Token {
    pub fn owner(self) -> Owner {
        let byte = match self {
            Self::Attempt(slot) => slot as u8,
            Self::Nobody => 2,
            Self::Fresh => 3,
            Self::OfReplacedRecord => 4,
        };
        Owner::from_bytes([byte; 16])
    }
}

impl State {
    pub(crate) fn attempt(&mut self, slot: Slot) -> Option<&mut Attempt> {
        self.attempts[slot as usize].as_mut()
    }

    /// Starts the attempt that has just won the call with [`Token::Fresh`]. If two are running, the older dies.
    pub(crate) fn start_attempt(&mut self, replica: Replica, is_resume: bool) {
        if let Some(latest) = self.attempts[Slot::Latest as usize] {
            self.end_attempt(Slot::Earlier);
            self.attempts[Slot::Earlier as usize] = Some(latest);
            self.rename(Token::Attempt(Slot::Latest), Token::Attempt(Slot::Earlier));
        }
        self.attempts[Slot::Latest as usize] = Some(Attempt {
            replica,
            is_of_replaced_record: false,
            is_resume,
            has_used_key_for: false,
            has_committed_step: false,
            unconfirmed: None,
        });
        self.rename(Token::Fresh, Token::Attempt(Slot::Latest));
        self.history.runs += 1;
        self.history.is_accepted |= replica == Replica::WithRecovery;
    }

    pub(crate) fn end_attempt(&mut self, slot: Slot) {
        self.attempts[slot as usize] = None;
        self.rename(Token::Attempt(slot), Token::Nobody);
    }

    pub(crate) fn rename(&mut self, from: Token, to: Token) {
        if let Some(call) = self.record.as_mut().filter(|call| call.owner == from.owner()) {
            call.owner = to.owner();
        }
    }
}
