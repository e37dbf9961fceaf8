//! Showing a crash test the calls that do not go through our client.

use std::fmt::Debug;

use crate::crash_points::{self, Action, ActionError, Event, LOST_ACKNOWLEDGEMENT, RemoteCall};

/// Has a [`CrashTest`](super::CrashTest) treat `effect` as it does a call through a [`Client`](crate::Client). Use it in
/// the fake of a service that is not gRPC, such as a payment provider's.
///
/// The test crashes before and after `effect`, and loses its reply. It fails if `request` prints otherwise than it did
/// under the same `name` and `key`, or if the call is made in a dry run. Outside a crash test, this only runs `effect`.
///
/// ```
/// use std::{collections::HashMap, sync::Mutex};
///
/// use onceward::testing::{ReplyLost, remote_call};
///
/// struct FakeGateway { charges: Mutex<HashMap<String, u64>> }
///
/// impl FakeGateway {
///     async fn charge(&self, key: &str, cents: u64) -> Result<u64, ReplyLost> {
///         let effect = async { *self.charges.lock().unwrap().entry(key.to_owned()).or_insert(cents) };
///         remote_call("charge", key, cents, effect).await
///     }
/// }
/// ```
///
/// # Errors
///
/// If the test has lost the reply. Turn that into the error that your real client gives for a timeout.
pub fn remote_call<'a, T, F: Future<Output = T>, R: Debug>(
    name: &'a str,
    key: &str,
    request: R,
    effect: F,
) -> impl Future<Output = Result<T, ReplyLost>> + use<'a, T, F, R> {
    crash_points::note(|| {
        let keyed = (!key.is_empty()).then(|| (key.to_owned(), format!("{request:?}")));
        Event::Calling(RemoteCall { method: name, may_write: true, keyed })
    });
    crash_points::around(Action::Call(name), async { Ok(effect.await) })
}

/// A [`remote_call`] has had its effect, and its caller is not to hear so.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{LOST_ACKNOWLEDGEMENT}")]
#[non_exhaustive]
pub struct ReplyLost;

impl ActionError for ReplyLost {
    fn lost_acknowledgement() -> Self {
        Self
    }

    fn describe(&self) -> String {
        self.to_string()
    }
}
