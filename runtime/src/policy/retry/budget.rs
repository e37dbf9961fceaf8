//! A cap on retries across calls, so that an outage does not multiply the load that caused it.
//!
//! A retry costs a token, a success earns one, and every call earns a tenth. While nothing
//! succeeds, the calls therefore make 1.1 attempts each. No clock is involved.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The balance is kept in tenths.
const TOKEN: u64 = 10;

#[derive(Debug)]
pub(crate) struct Budget {
    balance: AtomicU64,
    cap: u64,
}

impl Budget {
    /// A full budget.
    pub fn new(tokens: u32) -> Self {
        let cap = u64::from(tokens) * TOKEN;
        Self { balance: cap.into(), cap }
    }

    pub(super) fn call_began(&self) {
        self.earn(1);
    }

    pub(super) fn call_succeeded(&self) {
        self.earn(TOKEN);
    }

    pub(super) fn pay_for_retry(&self) -> bool {
        self.balance.fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(TOKEN)).is_ok()
    }

    fn earn(&self, tenths: u64) {
        // A full budget, which is the usual kind, is not written to.
        let topped_up = |balance| (balance < self.cap).then(|| self.cap.min(balance + tenths));
        let _ = self.balance.fetch_update(Relaxed, Relaxed, topped_up);
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(100)
    }
}
