//! A client's settings, and how they combine with the proto's.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Client, ClientState};
use crate::base::{InvalidSetting, defaults};
use crate::pipeline::spec::Method;
use crate::policy::retry::Budget;
use crate::policy::{CircuitBreaker, Retry};

/// Builds a [`Client`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    settings: Settings,
    retry_budget: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub mint_keys: bool,
    pub circuit_breaker: Option<CircuitBreaker>,
    default_retry: Retry,
    retry: HashMap<Method, Retry>,
}

impl ClientBuilder {
    /// Whether a call to an idempotent method that has no key is given a random one. Off by default.
    ///
    /// A minted key makes this client's own retries safe. It is gone when the call returns, so it
    /// does nothing for a retry by your code, or after your process restarts. So in a handler that
    /// can run again none is minted, and a call with no key is refused.
    pub fn mint_keys(mut self, mint: bool) -> Self {
        self.settings.mint_keys = mint;
        self
    }

    /// The retry settings that apply where the proto sets none.
    pub fn default_retry(mut self, retry: Retry) -> Self {
        self.settings.default_retry = retry;
        self
    }

    /// Retry settings for one method, which win over the proto's, field by field.
    pub fn retry(mut self, method: Method, retry: Retry) -> Self {
        self.settings.retry.insert(method, retry);
        self
    }

    /// How many retries can be made in a row while no call succeeds. The default is 100.
    ///
    /// A success earns one back, and any call a tenth of one. Allow at least as many as you have
    /// calls in flight, since a broken connection fails them all at once.
    pub fn retry_budget(mut self, retries: u32) -> Self {
        self.retry_budget = Some(retries);
        self
    }

    /// Gives each method a circuit breaker on this side. While it is open, calls fail at once and
    /// nothing is sent. There is none by default; the proto's `circuit_breaker` is the server's.
    pub fn circuit_breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.settings.circuit_breaker = Some(breaker);
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    /// If one makes no sense, such as a backoff above its maximum.
    pub fn build(self) -> Result<Client, InvalidSetting> {
        let Self { settings, retry_budget } = self;
        settings.default_retry.check()?;
        for &method in settings.retry.keys() {
            settings.retry(method).check().map_err(|invalid| invalid.of(method))?;
        }
        settings.circuit_breaker.as_ref().map_or(Ok(()), CircuitBreaker::check)?;
        InvalidSetting::unless(retry_budget != Some(0), "retry_budget", "be at least 1")?;
        let budget = retry_budget.map_or_else(Budget::default, Budget::new);
        Ok(Client(Arc::new(ClientState { settings, budget, ..ClientState::default() })))
    }
}

impl Settings {
    pub fn retry(&self, method: Method) -> Retry {
        let proto = method.spec().resilience.retry.over(Some(self.default_retry), Retry::or);
        match self.retry.get(&method) {
            Some(own) => own.or(proto.unwrap_or(self.default_retry)),
            None => proto.unwrap_or(Retry::new().max_attempts(1)),
        }
    }
}

/// The deadline of a call that brings none.
pub(super) fn timeout(method: Method) -> Option<Duration> {
    method.spec().timeout.or(Some(defaults::TIMEOUT))
}
