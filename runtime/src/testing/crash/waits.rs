//! Ending the waits of a crash test's call: with its event, with its timeout, or with a cancellation.

use std::fmt;

use futures_util::future::LocalBoxFuture;

use super::process::State;
use super::trial::Trial;
use crate::admin::{CallId, CallWait};
use crate::base::lock;

/// How many waits a call may get through in one run.
const MAX_WAITS: usize = 1000;

/// A wait that the call has come to.
#[derive(Clone)]
pub(super) struct SeenWait {
    pub step: String,
    /// Such as `the wait for "payment settled"`.
    pub place: String,
    /// Its name and key, unless this is a sleep.
    pub event: Option<(&'static str, String)>,
    pub is_cancellable: bool,
    /// Whether the test had to end it. If the service signals the event itself, the test cannot choose when that comes.
    pub is_ended_by_test: bool,
}

/// How one of the call's waits differs from the rest, whose events come on time.
#[derive(Clone)]
pub(super) struct Twist {
    pub kind: TwistKind,
    /// Which of the call's waits it is, from 0.
    pub wait: usize,
    place: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TwistKind {
    /// The process crashes just before the wait, and the event comes before the call goes on.
    Early,
    Twice,
    Never,
    Late,
    Cancel,
    CancelThenEvent,
}

impl Twist {
    pub fn all_of(waits: &[SeenWait]) -> Vec<Self> {
        use TwistKind::{Cancel, CancelThenEvent, Early, Late, Never, Twice};

        let mut twists = Vec::new();
        let ours = waits.iter().enumerate().filter(|(_, seen)| seen.is_ended_by_test);
        for (wait, SeenWait { place, event, is_cancellable, .. }) in ours {
            let kinds: &[_] = match (event.is_some(), is_cancellable) {
                (true, true) => &[Early, Twice, Never, Late, Cancel, CancelThenEvent],
                (true, false) => &[Early, Twice, Never, Late],
                (false, true) => &[Cancel],
                (false, false) => &[],
            };
            twists.extend(kinds.iter().map(|&kind| Self { kind, wait, place: place.clone() }));
        }
        twists
    }

    /// Whether it sends the handler down a path of its own, whose points are to be crashed too.
    pub fn has_own_path(&self) -> bool {
        matches!(self.kind, TwistKind::Never | TwistKind::Cancel)
    }
}

impl fmt::Display for Twist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = &self.place;
        match self.kind {
            TwistKind::Early => write!(f, "an event before {place}"),
            TwistKind::Twice => write!(f, "two events for {place}"),
            TwistKind::Never => write!(f, "a timeout of {place}"),
            TwistKind::Late => write!(f, "an event after the timeout of {place}"),
            TwistKind::Cancel => write!(f, "a cancel at {place}"),
            TwistKind::CancelThenEvent => write!(f, "an event after a cancel at {place}"),
        }
    }
}

/// A user's async function that makes an event happen.
pub(super) trait SendEvent<Fixture, Service> {
    fn send<'a>(&'a self, fixture: &'a Fixture, service: &'a Service, key: &'a str)
    -> LocalBoxFuture<'a, ()>;
}

impl<Fixture, Service, F: AsyncFn(&Fixture, &Service, &str)> SendEvent<Fixture, Service> for F {
    fn send<'a>(
        &'a self,
        fixture: &'a Fixture,
        service: &'a Service,
        key: &'a str,
    ) -> LocalBoxFuture<'a, ()> {
        Box::pin(self(fixture, service, key))
    }
}

/// A service that is running, with all that a run needs of it.
pub(super) struct Running<'a, Fixture, Service> {
    pub fixture: &'a Fixture,
    pub service: &'a Service,
    pub state: &'a State,
}

impl<Fixture, Service> Trial<'_, Fixture, Service> {
    /// Does the background work, and ends each wait that the call comes to. Returns whether there was any.
    pub async fn finish_call(&self, running: &Running<'_, Fixture, Service>) -> Result<bool, String> {
        running.state.wait_until_idle().await;
        // Background work alone can end a wait, such as one for a call that the handler has sent.
        let was_waiting = running.state.first_wait().await?.is_some();
        let mut ended = Vec::new();
        while ended.len() < MAX_WAITS {
            running.state.finish_background_work().await?;
            let Some((id, wait, is_cancellable)) = running.state.first_wait().await? else {
                return Ok(was_waiting || !ended.is_empty());
            };
            let this = (id, wait.name.clone(), wait.event_key.clone());
            if ended.contains(&this) {
                return Err(format!(
                    "the call still waits for {:?}: what `.event(..)` was given must signal it, with its key",
                    wait.name
                ));
            }
            ended.push(this);
            self.end_wait(running, id, &wait, is_cancellable).await?;
        }
        Err(format!("the call was still waiting after {MAX_WAITS} waits"))
    }

    async fn end_wait(
        &self,
        running: &Running<'_, Fixture, Service>,
        id: CallId,
        wait: &CallWait,
        is_cancellable: bool,
    ) -> Result<(), String> {
        let twist = lock(&self.recorder).suspended_at(wait, is_cancellable);
        match (twist, &wait.event_key) {
            (Some(TwistKind::Cancel | TwistKind::CancelThenEvent), _) => {
                self.log("the call is asked to cancel");
                running.state.cancel(id).await
            }
            (Some(TwistKind::Never | TwistKind::Late), _) | (_, None) => {
                running.state.skip_to_end_of_wait(id).await
            }
            (Some(TwistKind::Twice), Some(key)) => {
                self.send_event(running, &wait.name, key).await?;
                self.send_event(running, &wait.name, key).await
            }
            (Some(TwistKind::Early) | None, Some(key)) => self.send_event(running, &wait.name, key).await,
        }
    }

    /// Sends the event of the twist's wait, if the twist is one of `kinds`.
    pub async fn send_event_if(
        &self,
        running: &Running<'_, Fixture, Service>,
        kinds: &[TwistKind],
    ) -> Result<(), String> {
        let event = {
            let recorder = lock(&self.recorder);
            let twist = recorder.twist.as_ref().filter(|twist| kinds.contains(&twist.kind));
            twist.and_then(|twist| recorder.waits.get(twist.wait)?.event.clone())
        };
        match event {
            Some((name, key)) => self.send_event(running, name, &key).await,
            None => Ok(()),
        }
    }

    async fn send_event(
        &self,
        running: &Running<'_, Fixture, Service>,
        name: &str,
        key: &str,
    ) -> Result<(), String> {
        let missing =
            || format!("the call waits for the event {name:?}: say how that is sent, with `.event(..)`");
        let sender = self.test.events.get(name).ok_or_else(missing)?;
        self.log(&format!("the event {name:?} is sent"));
        // The sender is another call, whose points belong to a crash test of its own.
        let was_armed = std::mem::take(&mut lock(&self.recorder).is_armed);
        sender.send(running.fixture, running.service, key).await;
        running.state.wait_until_idle().await;
        lock(&self.recorder).is_armed = was_armed;
        Ok(())
    }
}
