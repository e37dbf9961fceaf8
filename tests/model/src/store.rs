//! Storing what the machine has decided, as `Locked::commit` does, and the sweep.

use onceward::__private::machine::{Call, RecordState};

use crate::clock::{NOW, RETENTION, TTL};
use crate::flaw::Flaw;
use crate::history::{Outcome, Removal};
use crate::model::Scenario;
use crate::outbox::Compensation;
use crate::state::State;

/// How long a record has been left alone since its lease ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    Ttl,
    Retention,
}

impl Scenario {
    /// Stores `call`. Its dormant compensations are deleted once recovery no longer owns it.
    pub(crate) fn commit(&self, state: &mut State, call: Call) {
        if call.recovery.is_none() {
            let left = self.has(Flaw::ReplyReleasesCompensations).then_some(Compensation::Released);
            state.outbox.dormant().for_each(|row| *row = left);
        }
        let history = &mut state.history;
        history.stored = history.stored.or_else(|| call.outcome.as_ref().and_then(Outcome::of));
        history.is_given_up |= matches!(call.state, RecordState::Compensating | RecordState::Compensated);
        state.record = Some(call);
    }

    /// An expired record counts as missing even before it is deleted, so expiry and the sweep are one action.
    pub(crate) fn sweep(&self, state: &mut State, age: Age) -> Option<()> {
        let call = state.record.as_ref().filter(|call| !call.is_held(NOW))?;
        let (now, removal) = match age {
            Age::Ttl => (NOW + TTL, Removal::SweptAfterTtl),
            Age::Retention => (NOW + RETENTION, Removal::SweptAfterRetention),
        };
        let is_due = call.keep_until <= now
            || call.state == RecordState::Reserved && self.has(Flaw::SweepIgnoresSteps);
        let is_recovering = call.recovery.is_some() && !self.has(Flaw::SweepIgnoresRecovery);
        (is_due && !is_recovering).then(|| state.delete(removal))
    }
}

impl State {
    /// Deletes the record, its steps and its dormant compensations.
    pub(crate) fn delete(&mut self, removal: Removal) {
        self.record = None;
        self.outbox.dormant().for_each(|row| *row = None);
        self.history.removal = Some(removal);
    }
}
