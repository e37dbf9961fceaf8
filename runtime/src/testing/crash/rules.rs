//! The mistakes that a crash test finds by itself, whatever the user's check says.

use std::collections::{BTreeSet, HashMap};

use super::fault::short_name;
use crate::crash_points::{Event, Handler, RemoteCall, Step};

#[derive(Default)]
pub(super) struct Rules {
    /// The first request that was sent to each method under each key.
    requests: HashMap<(String, String), String>,
    /// By the id of their call's record.
    steps: HashMap<[u8; 32], Steps>,
    /// How many handlers are in a dry run.
    dry_runs: usize,
}

#[derive(Default)]
struct Steps {
    committed: BTreeSet<String>,
    /// Those of earlier attempts that the running one has not asked for.
    skipped: BTreeSet<String>,
}

impl Rules {
    /// Returns the mistake, if `event` shows one.
    pub fn judge(&mut self, event: &Event<'_>) -> Result<(), String> {
        match event {
            Event::HandlerBegan(handler) => {
                self.dry_runs += usize::from(handler.validate_only);
                if let Some(steps) = self.steps_of(handler) {
                    steps.skipped = steps.committed.clone();
                }
                Ok(())
            }
            Event::HandlerEnded { handler, is_ok } => {
                self.dry_runs -= usize::from(handler.validate_only);
                self.check_steps(handler, *is_ok)
            }
            Event::StepFound(step) => {
                self.steps_beside(step).map(|steps| steps.skipped.remove(step.name));
                Ok(())
            }
            Event::StepsChanged(why) => Err(why.clone()),
            Event::Calling(call) => self.check_call(call),
        }
    }

    pub fn step_committed(&mut self, step: &Step<'_>) {
        if let Some(steps) = self.steps_beside(step) {
            steps.committed.insert(step.name.to_owned());
        }
    }

    /// The handlers of a process that has crashed never end.
    pub fn process_crashed(&mut self) {
        self.dry_runs = 0;
    }

    /// The runtime stops an attempt whose new step comes before a stored one. This finds one that succeeds without a stored step.
    /// An attempt that fails may skip steps: a handler that has undone its work answers so at the top.
    fn check_steps(&mut self, handler: &Handler, is_ok: bool) -> Result<(), String> {
        let steps = self.steps_of(handler).filter(|_| is_ok);
        let Some(name) = steps.and_then(|steps| steps.skipped.first()) else { return Ok(()) };
        Err(format!(
            "the steps of {} changed: one attempt committed {name:?}, and a later one went on without it. Take each \
             step's name, and each choice between steps, from the request or from an earlier step's result",
            short_name(handler.operation)
        ))
    }

    fn check_call(&mut self, RemoteCall { method, may_write, keyed }: &RemoteCall<'_>) -> Result<(), String> {
        let name = short_name(method);
        if self.dry_runs > 0 && *may_write {
            return Err(format!(
                "{name} was called under `validate_only`. Skip it in a dry run, or pass `validate_only` on. If it only \
                 reads, give it `option idempotency_level = NO_SIDE_EFFECTS`"
            ));
        }
        let Some((key, request)) = keyed else { return Ok(()) };
        let first =
            self.requests.entry(((*method).to_owned(), key.clone())).or_insert_with(|| request.clone());
        if first == request {
            return Ok(());
        }
        Err(format!(
            "the request to {name} changed under one key: it was {first}, and then {request}. Work out what can change \
             in a step, and send that step's result"
        ))
    }

    fn steps_of(&mut self, handler: &Handler) -> Option<&mut Steps> {
        let key = handler.key.as_ref().filter(|_| !handler.validate_only)?;
        Some(self.steps.entry(*key.id()).or_default())
    }

    fn steps_beside(&mut self, step: &Step<'_>) -> Option<&mut Steps> {
        Some(self.steps.entry(*step.claim?.key().id()).or_default())
    }
}
