//! The rows that a call's steps write to the transactional outbox: releasing them, and delivering them.

use onceward::__private::machine::{Call, Event, Linked, RecordState, Verdict};

use crate::clock::NOW;
use crate::flaw::Flaw;
use crate::model::Scenario;
use crate::state::{STEPS, State};

/// A row that is delivered or withdrawn is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OutboxRows {
    /// An ordinary call from the first step, which that step's compensation undoes.
    pub sent: Option<Sent>,
    /// Indexed by step.
    pub compensations: [Option<Compensation>; STEPS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sent {
    Untried,
    /// The relay has counted an attempt, so the receiver may have the call.
    Tried,
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compensation {
    Dormant,
    Released,
}

/// What the relay can do to a row that is not dormant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelayEvent {
    /// The relay counts an attempt at the ordinary call, or an operator has its dead letter tried again.
    Try,
    Deliver,
    GiveUp,
    DeliverCompensation {
        step: usize,
    },
}

impl OutboxRows {
    /// The dormant compensations, oldest first.
    pub fn dormant(&mut self) -> impl DoubleEndedIterator<Item = &mut Option<Compensation>> {
        self.compensations.iter_mut().filter(|row| **row == Some(Compensation::Dormant))
    }

    pub fn has(self, compensation: Compensation) -> bool {
        self.compensations.contains(&Some(compensation))
    }
}

impl Scenario {
    /// As `Locked::has_compensations`.
    pub(crate) fn has_compensations(&self, state: &State) -> bool {
        state.outbox.compensations != [None; STEPS] && !self.has(Flaw::CompensationsNotLookedUp)
    }

    /// As `Locked::advance_and_commit`.
    pub(crate) fn advance_and_commit(&self, state: &mut State, mut call: Call) {
        if call.state == RecordState::Compensating {
            let rows = &mut state.outbox;
            rows.sent.take_if(|sent| *sent == Sent::Untried);
            let is_sending =
                rows.sent.is_some_and(|sent| sent != Sent::Dead || !self.has(Flaw::DeadLettersDoNotBlock));
            let linked = Linked {
                has_undelivered: is_sending || rows.has(Compensation::Released),
                has_dormant: rows.has(Compensation::Dormant),
            };
            if call.apply(Event::Advance(linked), NOW) == Verdict::ReleaseCompensation {
                let mut dormant = rows.dormant();
                let next = if self.has(Flaw::OldestCompensationFirst) {
                    dormant.next()
                } else {
                    dormant.next_back()
                };
                if let Some(row) = next {
                    *row = Some(Compensation::Released);
                }
            }
        }
        self.commit(state, call);
    }
}

impl State {
    pub(crate) fn relay(&mut self, event: RelayEvent) -> Option<()> {
        match (event, self.outbox.sent) {
            (RelayEvent::Try, Some(Sent::Untried | Sent::Dead)) => self.outbox.sent = Some(Sent::Tried),
            (RelayEvent::GiveUp, Some(Sent::Tried)) => self.outbox.sent = Some(Sent::Dead),
            (RelayEvent::Deliver, Some(Sent::Tried)) => self.outbox.sent = None,
            (RelayEvent::DeliverCompensation { step }, _) => {
                self.outbox.compensations[step].take_if(|row| *row == Compensation::Released)?;
                self.history.to_undo[step] = false;
            }
            _ => return None,
        }
        Some(())
    }
}
