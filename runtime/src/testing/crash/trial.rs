//! One run: a fresh fixture, the call with its fault, what follows the fault, and the check.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;

use super::fault::{Fault, FollowUp, Plan, short_name};
use super::process::{Process, State, Stopped, runtime_builder};
use super::recorder::Recorder;
use super::waits::{Running, SeenWait, Twist, TwistKind};
use super::{CrashFailure, CrashTest, Hook};
use crate::base::lock;
use crate::crash_points::Handler;

pub(super) struct Trial<'a, Fixture, Service> {
    pub test: &'a CrashTest<'a, Fixture, Service>,
    plan: Plan,
    twist: Option<Twist>,
    pub recorder: Arc<Mutex<Recorder>>,
}

/// What a run that has passed says about the runs to come.
pub(super) struct Findings {
    /// In a run with a twist, only those that come after it.
    pub faults: Vec<Fault>,
    pub waits: Vec<SeenWait>,
    /// The operation that was called, if it has a `validate_only` field.
    pub dry_runnable: Option<&'static str>,
    pub left: Left,
}

/// What a run has left for later.
pub(super) struct Left {
    /// Whether its fault left the call to recovery.
    pub to_recovery: bool,
    /// The methods and topics of the delayed calls that were still in the outbox at its end.
    pub delayed: Vec<String>,
}

impl<'a, Fixture, Service> Trial<'a, Fixture, Service> {
    pub fn new(test: &'a CrashTest<'a, Fixture, Service>, plan: Plan, twist: Option<Twist>) -> Self {
        let recorder = Arc::new(Recorder::new(plan.clone(), twist.clone(), test.delivers_delayed).into());
        Self { test, plan, twist, recorder }
    }

    /// Its line in the report.
    pub fn name(&self) -> String {
        match (&self.twist, &self.plan) {
            (None, plan) => plan.to_string(),
            (Some(twist), Plan::NoFault) => twist.to_string(),
            (Some(twist), plan) => format!("{twist}, and {plan}"),
        }
    }

    pub fn run<Answer: Debug>(
        self,
        call: &impl AsyncFn(&Service) -> Answer,
        check: &impl AsyncFn(&Fixture, Answer),
    ) -> Result<Findings, CrashFailure> {
        // The fixture's tasks, such as another service's server, run here and are not part of any crash.
        let runtime = runtime_builder().build().expect("tokio can start a runtime");
        let result = catching("the set-up", || (self.test.set_up)(runtime.handle())).and_then(|fixture| {
            let result = self.run_on(runtime.handle(), &fixture, call, check);
            let _context = runtime.enter();
            drop(fixture);
            result
        });
        let mut recorder = lock(&self.recorder);
        // A broken rule is the likely cause of whatever else has gone wrong.
        match recorder.mistake.take().map_or(result, Err) {
            Ok(left) => {
                let handler = recorder.first_handler.as_ref().filter(|handler| !handler.validate_only);
                let dry_runnable =
                    handler.map(|it| it.operation).filter(|it| recorder.dry_runnable.contains(it));
                let faults = recorder.faults[recorder.faults_before_twist.unwrap_or(0)..].to_vec();
                Ok(Findings { faults, waits: recorder.waits.clone(), dry_runnable, left })
            }
            Err(problem) => Err(CrashFailure::new(self.name(), problem, recorder.history.clone())),
        }
    }

    fn run_on<Answer: Debug>(
        &self,
        runtime: &Handle,
        fixture: &Fixture,
        call: &impl AsyncFn(&Service) -> Answer,
        check: &impl AsyncFn(&Fixture, Answer),
    ) -> Result<Left, String> {
        let mut process = self.start(&self.test.start, fixture)?;
        let has_crashed = self.first_try(&process, fixture, call)?;
        let has_fault = matches!(self.plan, Plan::Fault(..));
        let other_version = self.test.restart.as_ref().filter(|_| has_fault);
        if has_crashed || other_version.is_some() {
            drop(process);
            self.between_attempts(runtime, fixture)?;
            self.log(if other_version.is_some() {
                "the other version starts"
            } else {
                "the service starts again"
            });
            process = self.start(other_version.unwrap_or(&self.test.start), fixture)?;
            finish(&process, async |_, state| state.expire_leases().await)?;
        } else if has_fault {
            self.between_attempts(runtime, fixture)?;
        }

        let follow_up = if let Plan::Fault(_, follow_up) = self.plan { follow_up } else { FollowUp::Retry };
        let (left, answer, follow_up) = finish(&process, async |service, state| {
            let running = &Running { fixture, service, state };
            let is_pending = !state.pending_calls().await?.is_empty();
            self.send_event_if(running, &[TwistKind::Early]).await?;
            let follow_up = self.follow_up(follow_up, running).await?;
            let was_waiting = state.first_wait().await?.is_some();
            let mut answer = self.call("the caller tries again", service, call).await;
            if self.finish_call(running).await? || was_waiting {
                answer = self.call("the caller tries again", service, call).await;
            }
            self.send_event_if(running, &[TwistKind::Late, TwistKind::CancelThenEvent]).await?;
            self.finish_call(running).await?;
            state.check_that_no_call_is_stuck().await?;
            Ok((Left { to_recovery: is_pending, delayed: state.delayed_calls().await? }, answer, follow_up))
        })?;
        drop(process);

        let own_check = match (follow_up, self.twist.as_ref().map(|twist| twist.kind)) {
            (FollowUp::Compensate, _) => Some(("`check_compensated`", &self.test.check_compensated)),
            (_, Some(TwistKind::Cancel | TwistKind::CancelThenEvent)) => {
                Some(("`check_cancelled`", &self.test.check_cancelled))
            }
            (_, Some(TwistKind::Never | TwistKind::Late)) => {
                Some(("`check_timed_out`", &self.test.check_timed_out))
            }
            _ => None,
        };
        let main_check = || runtime.block_on(check(fixture, answer));
        match own_check {
            Some((name, Some(check))) => catching(name, || check(runtime, fixture)),
            Some((name, None)) => catching(&format!("the test has no {name}, and its check"), main_check),
            None => catching("the check", main_check),
        }
        .map(|()| left)
    }

    fn between_attempts(&self, runtime: &Handle, fixture: &Fixture) -> Result<(), String> {
        let Some(change) = &self.test.between_attempts else { return Ok(()) };
        self.log("`between_attempts` runs");
        catching("`between_attempts`", || change(runtime, fixture))
    }

    fn start(
        &self,
        start: &Hook<'_, Fixture, Service>,
        fixture: &Fixture,
    ) -> Result<Process<Service>, String> {
        let start = |runtime: &Handle| start(runtime, fixture);
        let process = catching("starting the service", || Process::start(self.recorder.clone(), start))?;
        if !finish(&process, async |_, state| Ok(state.has_runtime()))? {
            return Err(
                "the service built no `Runtime`. Build it in `start`, so that a crash ends it".to_owned()
            );
        }
        Ok(process)
    }

    /// Makes the call and does the work that it leaves, up to the fault. Returns whether the process has crashed.
    fn first_try<Answer: Debug>(
        &self,
        process: &Process<Service>,
        fixture: &Fixture,
        call: &impl AsyncFn(&Service) -> Answer,
    ) -> Result<bool, String> {
        lock(&self.recorder).is_armed = true;
        let result = catching("the call", || {
            process.run(async |service, state| {
                self.call("the caller calls", service, call).await;
                state.wait_until_idle().await;
                let has_fired = lock(&self.recorder).has_fired;
                if has_fired {
                    Ok(())
                } else {
                    self.finish_call(&Running { fixture, service, state }).await.map(drop)
                }
            })
        })?;
        let mut recorder = lock(&self.recorder);
        recorder.is_armed = false;
        let has_missed_point = matches!(self.plan, Plan::Fault(..)) && !recorder.has_fired
            || self.twist.is_some() && recorder.faults_before_twist.is_none();
        match (result, &recorder.first_handler) {
            (Err(Stopped::Crashed), ..) => Ok(true),
            (Err(Stopped::Failed(problem)), ..) => Err(problem),
            (Ok(()), _) if recorder.has_fired => Ok(false),
            (Ok(()), _) if has_missed_point => Err("the call never came to that point, though it did in the first run. \
                 It must take the same path each time: look for a name or a choice that depends on chance or the \
                 clock, and for state that one fixture leaves to the next"
                .to_owned()),
            (Ok(()), None) => Err("the call ran no idempotent handler and no `once`. If the history does not say \
                 why, check that it goes through `runtime.wrap(..)`"
                .to_owned()),
            (Ok(()), Some(Handler { operation, key: None, validate_only: false })) => {
                Err(format!("the call of {} has no idempotency key", short_name(operation)))
            }
            (Ok(()), ..) => Ok(false),
        }
    }

    /// Gives what did follow, which is recovery if the call can no longer be compensated.
    async fn follow_up(
        &self,
        mut follow_up: FollowUp,
        running: &Running<'_, Fixture, Service>,
    ) -> Result<FollowUp, String> {
        match follow_up {
            FollowUp::Retry => return Ok(follow_up),
            FollowUp::Recover => self.log("recovery resumes the call"),
            FollowUp::Compensate => {
                self.log("an operator compensates the call");
                if !running.state.compensate_pending_calls().await? {
                    self.log("the call is past its point of no return, so recovery resumes it");
                    follow_up = FollowUp::Recover;
                }
            }
        }
        self.finish_call(running).await.map(|_| follow_up)
    }

    async fn call<Answer: Debug>(
        &self,
        line: &str,
        service: &Service,
        call: &impl AsyncFn(&Service) -> Answer,
    ) -> Answer {
        self.log(line);
        let answer = call(service).await;
        self.log(&format!("the caller hears {answer:?}"));
        answer
    }

    pub fn log(&self, line: &str) {
        lock(&self.recorder).log(line);
    }
}

/// Runs `work` in a process that no fault is left to crash.
fn finish<Service, T>(
    process: &Process<Service>,
    work: impl AsyncFnOnce(&Service, &State) -> Result<T, String>,
) -> Result<T, String> {
    catching("the call", || process.run(work))?.map_err(|stopped| match stopped {
        Stopped::Failed(problem) => problem,
        Stopped::Crashed => unreachable!("the recorder is not armed"),
    })
}

/// Turns a panic in the user's code into a problem to report. Nothing that it has touched is used again.
fn catching<T>(what: &str, work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("{what} panicked: {}", text.unwrap_or("with no message"))
    })
}
