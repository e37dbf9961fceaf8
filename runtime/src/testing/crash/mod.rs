//! The crash test: one call, run again and again with a fault at each of its points.
//!
//! This file plans the [`trial`]s. Each runs the user's service in a [`process`], whose [`recorder`] injects the
//! [`fault`], writes the history and applies the [`rules`]. [`background`] does the work of relays and recovery, and
//! [`waits`] that of events and time.

mod background;
mod fault;
mod process;
mod recorder;
mod remote;
mod report;
mod rules;
mod trial;
mod waits;

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Debug};

use tokio::runtime::Handle;

use self::fault::{FollowUp, Plan};
pub use self::remote::{ReplyLost, remote_call};
pub use self::report::{CrashFailure, CrashReport};
use self::trial::Trial;
use self::waits::{SendEvent, Twist, TwistKind};
use crate::reserve::recovery::Event;

/// Crashes one call at every point where that could matter, and checks your books after each.
///
/// It runs the call once to find the points: before and after each commit, step, remote call and delivery from the
/// outbox, and the lost acknowledgement of each. Then, for each point, it:
///
/// 1. makes a fresh *fixture*, which is all that outlasts a crash: databases and other services;
/// 2. starts your *service* on it, and makes the call until the fault;
/// 3. after a crash, starts the service again;
/// 4. retries the call, or has recovery finish it, and delivers the outbox;
/// 5. fails if the call is parked, and runs your check.
///
/// It skips the time of a sleep, and has each [event](Self::event) sent when the call waits for it. Then it tries each event early,
/// twice, never and too late, and a cancel at each wait.
///
/// ```no_run
/// # struct Fixture; struct Shop;
/// # impl Fixture { async fn new() -> Self { Self } async fn orders(&self) -> Vec<u32> { Vec::new() } }
/// # impl Shop { async fn start(_: &Fixture) -> Self { Self } async fn order(&self, _: &str) -> Result<u32, tonic::Status> { Ok(1) } }
/// onceward::testing::CrashTest::new(Fixture::new, Shop::start).run(
///     async |shop| shop.order("the same key each time").await,
///     async |fixture, answer| assert_eq!(fixture.orders().await, [answer.unwrap()]),
/// );
/// ```
///
/// It makes its own tokio runtimes, so use it in a plain `#[test]`. The manual's tutorial has a whole example.
///
/// # Limits
///
/// - A crash shuts down the service's tokio runtime. Destructors run, and threads that you started yourself go on.
/// - The crash at `key_for` unwinds the handler, so do not call `key_for` while holding a `std::sync::Mutex` of the fixture's.
/// - Relays and recovery work only when the test has them do so, after the call returns.
/// - Rate limits and breakers apply as usual, so they must allow one failure and a retry.
/// - The test does not clean up its fixtures, so on a server use a throwaway database.
#[must_use = "nothing is tested until `run` is called"]
pub struct CrashTest<'a, Fixture, Service> {
    set_up: Box<dyn Fn(&Handle) -> Fixture + 'a>,
    start: Hook<'a, Fixture, Service>,
    restart: Option<Hook<'a, Fixture, Service>>,
    delivers_delayed: bool,
    between_attempts: Option<Hook<'a, Fixture>>,
    check_compensated: Option<Hook<'a, Fixture>>,
    check_timed_out: Option<Hook<'a, Fixture>>,
    check_cancelled: Option<Hook<'a, Fixture>>,
    events: HashMap<&'static str, Box<dyn SendEvent<Fixture, Service> + 'a>>,
}

/// A user's async function, run to its end on a given runtime.
type Hook<'a, Fixture, T = ()> = Box<dyn Fn(&Handle, &Fixture) -> T + 'a>;

fn hook<'a, Fixture, T>(work: impl AsyncFn(&Fixture) -> T + 'a) -> Hook<'a, Fixture, T> {
    Box::new(move |runtime, fixture| runtime.block_on(work(fixture)))
}

impl<'a, Fixture, Service> CrashTest<'a, Fixture, Service> {
    /// `set_up` makes a fixture. Give each an empty database or schema of its own.
    ///
    /// `start` does what your `main` does: it opens the pool, builds the [`Runtime`](crate::Runtime), adds relays and
    /// starts recovery. It returns whatever the call needs, such as a client. A crash drops that, and every task that the
    /// service has spawned.
    pub fn new(
        set_up: impl AsyncFn() -> Fixture + 'a,
        start: impl AsyncFn(&Fixture) -> Service + 'a,
    ) -> Self {
        let set_up = Box::new(move |runtime: &Handle| runtime.block_on(set_up()));
        Self {
            set_up,
            start: hook(start),
            restart: None,
            delivers_delayed: false,
            between_attempts: None,
            check_compensated: None,
            check_timed_out: None,
            check_cancelled: None,
            events: HashMap::new(),
        }
    }

    /// Tests an upgrade or a rollback: after each fault the service stops, and `start` starts another version of it, which
    /// must finish the call.
    pub fn restart_as(self, start: impl AsyncFn(&Fixture) -> Service + 'a) -> Self {
        Self { restart: Some(hook(start)), ..self }
    }

    /// Delivers the outbox's calls that have a delay too, once all other work is done. Calls that those send with a delay are
    /// still left, since a job may schedule itself for ever.
    pub fn deliver_delayed(self) -> Self {
        Self { delivers_delayed: true, ..self }
    }

    /// Runs `change` after the fault, and before the service starts again and the call goes on. Have it change what the handler reads, such as a price,
    /// to find a handler whose second attempt decides otherwise than its first.
    pub fn between_attempts(self, change: impl AsyncFn(&Fixture) + 'a) -> Self {
        Self { between_attempts: Some(hook(change)), ..self }
    }

    /// Adds a run for each fault that leaves the call to recovery. In it an operator compensates the call, and `check` must
    /// find all of it undone. This finds a compensation that is missing, or is added too late.
    ///
    /// A call that has passed its `forbid_cancel` is finished instead, and gets the usual check.
    pub fn check_compensated(self, check: impl AsyncFn(&Fixture) + 'a) -> Self {
        Self { check_compensated: Some(hook(check)), ..self }
    }

    /// Says how an event that the call waits for comes about. `send` gets the event's key, and does what happens in production, such as
    /// calling your webhook. It is also run when the event is early, has come before, or is too late.
    ///
    /// An event that the service signals itself, as from a call that the handler has sent, needs none. It comes when it comes, so no
    /// run times that wait out or cancels the call there.
    pub fn event<T>(mut self, event: Event<T>, send: impl AsyncFn(&Fixture, &Service, &str) + 'a) -> Self {
        self.events.insert(event.name(), Box::new(send));
        self
    }

    /// The check of the runs in which an event never comes, or comes after its timeout. Without it, those get the usual check.
    pub fn check_timed_out(self, check: impl AsyncFn(&Fixture) + 'a) -> Self {
        Self { check_timed_out: Some(hook(check)), ..self }
    }

    /// The same, for the runs in which the call is cancelled at a wait.
    pub fn check_cancelled(self, check: impl AsyncFn(&Fixture) + 'a) -> Self {
        Self { check_cancelled: Some(hook(check)), ..self }
    }

    /// Runs the test. `call` must send the same request and key each time. `check` gets the answer to its last retry, and
    /// panics if the books are wrong.
    ///
    /// # Panics
    ///
    /// At the first run that fails, with its fault and its history. And if it is called from async code.
    #[track_caller]
    pub fn run<Answer: Debug>(
        self,
        call: impl AsyncFn(&Service) -> Answer,
        check: impl AsyncFn(&Fixture, Answer),
    ) -> CrashReport {
        match self.try_run(call, check) {
            Ok(report) => {
                println!("{report}");
                report
            }
            Err(failure) => panic!("{failure}"),
        }
    }

    /// The same as [`run`](Self::run), for a test that expects to fail.
    ///
    /// # Errors
    ///
    /// At the first run that fails.
    ///
    /// # Panics
    ///
    /// If it is called from async code.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "closures are written in place")]
    pub fn try_run<Answer: Debug>(
        self,
        call: impl AsyncFn(&Service) -> Answer,
        check: impl AsyncFn(&Fixture, Answer),
    ) -> Result<CrashReport, CrashFailure> {
        assert!(
            Handle::try_current().is_err(),
            "a crash test makes its own tokio runtimes: use `#[test]`, and not `#[tokio::test]`"
        );
        let mut report = CrashReport { runs: Vec::new(), undelivered: BTreeSet::new() };
        let mut run = |plan: Plan, twist: &Option<Twist>| {
            let trial = Trial::new(&self, plan, twist.clone());
            report.runs.push(trial.name());
            trial.run(&call, &check).inspect(|found| report.undelivered.extend(found.left.delayed.clone()))
        };

        let found = run(Plan::NoFault, &None)?;
        if let Some(operation) = found.dry_runnable {
            run(Plan::DryRun(operation), &None)?;
        }
        let mut faults: Vec<_> = found.faults.into_iter().map(|fault| (fault, None)).collect();
        let twists = Twist::all_of(&found.waits);
        for twist in twists.iter().cloned() {
            let (has_own_path, twist) = (twist.has_own_path(), Some(twist));
            let later_faults = run(Plan::NoFault, &twist)?.faults;
            faults.extend(
                later_faults.into_iter().filter(|_| has_own_path).map(|fault| (fault, twist.clone())),
            );
        }
        let mut has_compensated = false;
        for (fault, twist) in faults {
            if run(Plan::Fault(fault.clone(), FollowUp::Retry), &twist)?.left.to_recovery {
                run(Plan::Fault(fault.clone(), FollowUp::Recover), &twist)?;
                if self.check_compensated.is_some() {
                    run(Plan::Fault(fault, FollowUp::Compensate), &twist)?;
                    has_compensated = true;
                }
            }
        }
        let has_twist = |kind| twists.iter().any(|twist| twist.kind == kind);
        for (name, check, has_run, needs) in [
            (
                "check_compensated",
                &self.check_compensated,
                has_compensated,
                "a method with the option `recovery`",
            ),
            (
                "check_timed_out",
                &self.check_timed_out,
                has_twist(TwistKind::Never),
                "a wait for an event that the test sends",
            ),
            (
                "check_cancelled",
                &self.check_cancelled,
                has_twist(TwistKind::Cancel),
                "a wait at which the test can cancel the call",
            ),
        ] {
            if check.is_some() && !has_run {
                let problem = format!("`{name}` never ran: it needs {needs}");
                return Err(CrashFailure::new(Plan::NoFault.to_string(), problem, Vec::new()));
            }
        }
        Ok(report)
    }
}

impl<Fixture, Service> Debug for CrashTest<'_, Fixture, Service> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashTest").finish_non_exhaustive()
    }
}
