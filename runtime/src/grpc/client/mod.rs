//! The calling side: keys, retries, deadlines and a breaker around tonic's generated client.
//!
//! A call is sent again only when that cannot repeat its effect: it has a key that the method
//! honours, the proto says that the method is harmless to repeat, or the last attempt is known to
//! have done nothing. When a call fails, its error says whether it may have run.

mod attempts;
mod builder;
mod calls;
mod error;
mod key;
#[cfg(feature = "longrunning-client")]
pub(crate) mod operation;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use builder::ClientBuilder;
use builder::Settings;
pub use calls::{call, call_idempotent, call_stream};
pub use error::CallError;
pub use key::with_key;

use crate::base::lock;
use crate::pipeline::spec::Method;
use crate::policy::Breaker;
use crate::policy::retry::Budget;

/// What the calls to one server have in common: settings, a retry budget and circuit breakers.
///
/// Clones share all of it. Give each server its own, so that one's outage does not spend the
/// budget of another.
///
/// ```ignore
/// let client = onceward::Client::builder().mint_keys(true).build()?;
/// let ledger = client.wrap(LedgerServiceClient::new(channel));
/// let reply = ledger.transfer(request).await?;
/// ```
///
/// # Waits and the deadline
///
/// A wait that the server gives replaces the backoff. A negative or malformed `grpc-retry-pushback-ms` ends the call, and so does a wait that
/// would pass the deadline. A proxy's HTTP 429, 502, 503 or 504 counts as a broken connection.
///
/// The deadline is the request's own, or else the method's `timeout`. That timeout is extended once, to wait out a crashed server's lease: when
/// a keyed call first meets `IN_FLIGHT` or a broken connection, its deadline moves to one lease and one `timeout` from then.
///
/// The client cannot see a key that an interceptor adds, so use [`with_key`].
#[derive(Clone, Debug, Default)]
pub struct Client(Arc<ClientState>);

#[derive(Debug, Default)]
pub(super) struct ClientState {
    settings: Settings,
    budget: Budget,
    breakers: Mutex<HashMap<Method, Breaker>>,
}

impl Client {
    /// Starts from the defaults: the proto's policy, no minted keys and no breaker.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Turns tonic's generated client into one with the same methods that applies the proto's policy.
    pub fn wrap<C: Wrap>(&self, client: C) -> C::Retrying {
        client.wrap(self.clone())
    }

    fn breaker(&self, method: Method) -> Option<Breaker> {
        let config = self.0.settings.circuit_breaker?;
        let new = || Breaker::for_method(method.name(), config, None);
        Some(lock(&self.0.breakers).entry(method).or_insert_with(new).clone())
    }
}

/// A tonic client for which the build has generated a retrying one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the client of a service with a onceward policy",
    note = "give the service an `(onceward.v1.service)` option or an overlay, and build it with `onceward_build`"
)]
pub trait Wrap {
    /// The generated `…RetryingClient`.
    type Retrying;

    /// Puts this client inside it.
    fn wrap(self, client: Client) -> Self::Retrying;
}
