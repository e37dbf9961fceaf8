//! One life of the user's service, from its start to its crash.
//!
//! It stands for an operating system's process. It has a tokio runtime of its own, and a crash shuts that down. So every
//! task ends where it is, clean-up that a destructor spawns never runs, and the database sees its connections close.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::{sync::watch, time::timeout};

use super::recorder::Recorder;
use crate::base::lock;
use crate::crash_points::{self, Action, Event, Observer, Verdict};
use crate::outbox::Relay;

/// How long a call, or the background work after it, may take.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// How long a crash waits for blocking threads, which cannot be stopped.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Process<Service> {
    /// Both are taken by the destructor.
    runtime: Option<Runtime>,
    service: Option<Service>,
    state: Arc<State>,
}

/// Why work in a process has no result.
pub(super) enum Stopped {
    Crashed,
    Failed(String),
}

/// What the threads of a process share.
pub(super) struct State {
    pub recorder: Arc<Mutex<Recorder>>,
    has_crashed: watch::Sender<bool>,
    /// What the service's runtimes have handed over.
    parts: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

pub(super) fn runtime_builder() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).enable_all();
    builder
}

impl<Service> Process<Service> {
    pub fn start(recorder: Arc<Mutex<Recorder>>, start: impl FnOnce(&Handle) -> Service) -> Self {
        let state =
            Arc::new(State { recorder, has_crashed: watch::Sender::new(false), parts: Mutex::default() });
        let observer = state.clone();
        let runtime = runtime_builder()
            .on_thread_start(move || crash_points::observe_thread(Some(observer.clone())))
            .build()
            .expect("tokio can start a runtime");
        let mut process = Self { runtime: Some(runtime), service: None, state };
        process.service = Some(process.on_this_thread(start));
        process
    }

    /// Runs `work` in the process, until it ends or the process crashes.
    pub fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Service, &State) -> Result<T, String>,
    ) -> Result<T, Stopped> {
        let (service, mut crashed) =
            (self.service.as_ref().expect("it has started"), self.state.has_crashed.subscribe());
        let result = self.on_this_thread(|runtime| {
            runtime.block_on(async {
                tokio::select! {
                    result = timeout(TIME_LIMIT, work(service, &self.state)) => result.ok(),
                    _ = crashed.wait_for(|has_crashed| *has_crashed) => None,
                }
            })
        });
        match result {
            _ if *crashed.borrow() => Err(Stopped::Crashed),
            Some(result) => result.map_err(Stopped::Failed),
            None => Err(Stopped::Failed(format!("the service was still at work after {TIME_LIMIT:?}"))),
        }
    }

    /// Makes the test's own thread one of the process's, for the length of `work`.
    fn on_this_thread<T>(&self, work: impl FnOnce(&Handle) -> T) -> T {
        struct TakeBack;

        impl Drop for TakeBack {
            fn drop(&mut self) {
                crash_points::observe_thread(None);
            }
        }

        let _take_back = TakeBack;
        crash_points::observe_thread(Some(self.state.clone()));
        work(self.runtime.as_ref().expect("taken only by the destructor").handle())
    }
}

impl<Service> Drop for Process<Service> {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let handle = runtime.handle().clone();
        self.state.has_crashed.send_replace(true);
        runtime.shutdown_timeout(SHUTDOWN_LIMIT);
        // Some pools' destructors need a runtime, even one that runs nothing more.
        let _context = handle.enter();
        self.service = None;
        self.state.parts::<Relay>().iter().for_each(|relay| relay.clear());
        lock(&self.state.parts).clear();
    }
}

impl State {
    pub fn parts<T: Send + Sync + 'static>(&self) -> Vec<Arc<T>> {
        lock(&self.parts).iter().filter_map(|part| part.clone().downcast().ok()).collect()
    }

    /// Asks the recorder, unless the process has crashed: then each of its tasks stops at its next point.
    fn decide(&self, ask: impl FnOnce(&mut Recorder) -> Verdict) -> Verdict {
        let mut recorder = lock(&self.recorder);
        let has_crashed = *self.has_crashed.borrow();
        let verdict = if has_crashed { Verdict::Stop } else { ask(&mut recorder) };
        if verdict == Verdict::Stop {
            self.has_crashed.send_replace(true);
        }
        verdict
    }
}

impl Observer for State {
    fn before(&self, action: Action<'_>) -> Verdict {
        self.decide(|recorder| recorder.before(action))
    }

    fn after(&self, action: Action<'_>, error: Option<String>) -> Verdict {
        self.decide(|recorder| recorder.after(action, error))
    }

    fn at_key_for(&self, label: &str) -> Verdict {
        self.decide(|recorder| recorder.at_key_for(label))
    }

    fn note(&self, event: Event<'_>) {
        self.decide(|recorder| {
            recorder.note(event);
            Verdict::Continue
        });
    }

    fn wants_dry_run(&self, operation: &'static str) -> bool {
        lock(&self.recorder).wants_dry_run(operation)
    }

    fn adopt(&self, part: Arc<dyn Any + Send + Sync>) {
        lock(&self.parts).push(part);
    }
}
