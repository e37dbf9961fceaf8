//! Compensating a call, and delivering its outbox rows.

use crate::flaw::Flaw;
use crate::model::Scenario;
use crate::state::State;
use crate::tables::{Delivery, Expiry, Incarnation, Outcome, RecordState, RecoveryRow, RecoveryState};

/// Names one of a call's outbox rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Send,
    Compensation { step: usize },
}

/// What can happen to an outbox row that is not dormant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelayEvent {
    /// The relay counts an attempt, or an operator has a dead letter tried again.
    Try,
    Deliver,
    GiveUp,
}

impl Scenario {
    /// The transaction that a handler's `Error::compensate` and an operator's `compensate` share.
    pub(crate) fn start_compensating(&self, state: &mut State, call: Incarnation) {
        if let Some(record) = state.record.as_mut().filter(|record| record.incarnation == call) {
            record.state = RecordState::Completed(Outcome::Error);
            record.expiry =
                if self.has(Flaw::CompensatingRecordExpires) { Expiry::Ttl } else { Expiry::Never };
        }
        let call = &mut state.calls[call];
        let has_request = self.has(Flaw::CompensateKeepsRequest);
        call.row = Some(RecoveryRow { state: RecoveryState::Compensating, has_request });
        call.outbox.send.take_if(|send| *send == Delivery::Untried);
        call.history.compensated = true;
    }

    /// Releases the newest dormant compensation once nothing else is undelivered, or finishes the call.
    pub(crate) fn advance(&self, state: &mut State, call: Incarnation) -> Option<()> {
        let rows = &mut state.calls[call];
        let blocks = |row: Option<Delivery>| match row {
            None | Some(Delivery::Dormant) => false,
            Some(Delivery::Dead) => !self.has(Flaw::DeadLettersDoNotBlock),
            Some(Delivery::Untried | Delivery::Tried) => true,
        };
        if rows.recovery_state()? != RecoveryState::Compensating
            || blocks(rows.outbox.send) && !self.has(Flaw::CompensationsDoNotWait)
            || rows.outbox.compensations.into_iter().any(blocks)
        {
            return None;
        }
        if let Some(newest) =
            rows.outbox.compensations.iter_mut().flatten().rfind(|it| **it == Delivery::Dormant)
        {
            *newest = Delivery::Untried;
        } else {
            rows.set_recovery_state(RecoveryState::Compensated);
            if let Some(record) = state.record.as_mut().filter(|record| record.incarnation == call) {
                record.expiry = Expiry::Ttl;
            }
        }
        Some(())
    }

    pub(crate) fn relay(
        state: &mut State,
        call: Incarnation,
        message: Message,
        event: RelayEvent,
    ) -> Option<()> {
        let call = &mut state.calls[call];
        let row = match message {
            Message::Send => &mut call.outbox.send,
            Message::Compensation { step } => &mut call.outbox.compensations[step],
        };
        *row = match ((*row)?, event) {
            (Delivery::Untried | Delivery::Dead, RelayEvent::Try) => Some(Delivery::Tried),
            (Delivery::Tried, RelayEvent::GiveUp) => Some(Delivery::Dead),
            (Delivery::Tried, RelayEvent::Deliver) => None,
            _ => return None,
        };
        if let (Message::Compensation { step }, RelayEvent::Deliver) = (message, event) {
            call.history.to_undo[step] = false;
        }
        Some(())
    }
}
