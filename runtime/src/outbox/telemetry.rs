//! The outbox's metrics. No label holds a key, a tenant or a payload.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use std::time::Duration;

/// `waited` is the time since the call first fell due.
pub(crate) fn delivered(destination: &str, waited: Duration) {
    ended(destination, "delivered");
    #[cfg(feature = "metrics")]
    metrics::histogram!("onceward_outbox_delivery_seconds", "destination" => destination.to_owned())
        .record(waited);
}

pub(crate) fn ended(destination: &str, outcome: &'static str) {
    #[cfg(feature = "metrics")]
        metrics::counter!("onceward_outbox_attempts_total", "destination" => destination.to_owned(), "outcome" => outcome).increment(1);
}

/// How long the oldest call that is due has waited for a relay.
pub(crate) fn lag(destination: &str, lag: Duration) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("onceward_outbox_lag_seconds", "destination" => destination.to_owned()).set(lag);
}

pub(crate) fn database_failed() {
    #[cfg(feature = "metrics")]
    metrics::counter!("onceward_outbox_errors_total").increment(1);
}
