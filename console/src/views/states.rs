//! Each state in plain words: what it means, and what to do about it.

/// How much a state asks of an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    /// Nothing happens until a person acts.
    Stuck,
    /// It should have moved by now.
    Late,
    /// It is on its way, and needs nobody.
    Moving,
    Succeeded,
    Ended,
}

impl Tone {
    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::Stuck | Self::Late)
    }
}

#[derive(Clone, Copy)]
pub struct State {
    pub name: &'static str,
    pub tone: Tone,
    /// What several things in this state are called.
    pub title: &'static str,
    pub meaning: &'static str,
    pub advice: &'static str,
}

macro_rules! states {
    ($($name:literal, $tone:ident, $title:literal: $meaning:literal, $advice:literal;)*) => {
        /// The most urgent come first.
        pub const ALL: &[State] = &[$(State { name: $name, tone: Tone::$tone, title: $title, meaning: $meaning, advice: $advice }),*];
    };
}

states! {
    "parked", Stuck, "Parked calls": "It has stopped partway, and will not run again by itself.",
        "Mend what its last error names, and resume it. Or compensate it, to undo what it has done.";
    "dead", Stuck, "Dead letters": "The outbox has given up delivering it.",
        "Mend what its last error names, and retry it. Or discard it, if it must never be sent.";
    "stranded", Stuck, "Stranded compensations": "It undoes part of a call, and has lost its link to that call.",
        "Look in your books for how the call ended. Release it if the call failed, and discard it if not.";
    "unclaimed", Stuck, "Unclaimed signals": "No handler has read this signal in a day.",
        "It may report something, such as a payment, that nobody has acted on. Look for the call that it was meant for.";
    "overdue", Late, "Overdue calls": "Recovery should have resumed it over a minute ago.",
        "Check that a replica with this method and version is running, and is keeping up.";
    "undelivered", Late, "Undelivered calls": "It has been due to leave the outbox for over a minute.",
        "With an error, mend the receiver. With none, check that a replica relays to it, or look for a dead letter ahead of it.";
    "stopped", Late, "Stopped schedules": "No replica has advanced this schedule for two minutes.",
        "Start a replica that declares it. If it was retired on purpose, remove it.";
    "unfinished", Moving, "Unfinished": "Its last attempt failed or died, and it may have done part of its work.",
        "Recovery will resume it. Without recovery only its caller's retry can, so look into it if it stays.";
    "waiting", Moving, "Waiting": "It sleeps, or waits for an event.", "It goes on by itself when that is over.";
    "compensating", Moving, "Compensating": "It has ended with an error, and is being undone.",
        "It needs nobody, unless one of its compensations is dead or undelivered.";
    "running", Moving, "Running": "An attempt is at work on it.", "It needs nobody.";
    "pending", Moving, "Pending": "It is delivered once it is due.", "If it keeps failing, mend the receiver. Retrying it ends its backoff.";
    "behind", Moving, "Ordered behind another": "It waits for an earlier call that has the same order key.",
        "If it stays, look for a dead letter ahead of it.";
    "dormant", Ended, "Dormant compensations": "It undoes a step, and is sent only if its call is compensated.", "It needs nobody.";
    "active", Succeeded, "Active schedules": "A replica is advancing it.", "It needs nobody.";
    "completed", Succeeded, "Completed": "It has its outcome, which every retry gets.", "It needs nobody.";
    "compensated", Ended, "Compensated": "It has ended with an error, and what it did has been undone.",
        "It needs nobody, unless its last error names a compensation that was discarded.";
    "failed", Ended, "Failed": "Its last attempt failed before it had done anything.", "Its caller's retry runs it again.";
    "spent", Ended, "Spent": "It had its effect, and its outcome was lost. Retries get OUTCOME_LOST.",
        "Look in your books for what it did, and tell its caller.";
}

/// A state that a later release has added has only its name.
pub fn named(name: &'static str) -> State {
    let unknown = State { name, tone: Tone::Ended, title: name, meaning: "", advice: "" };
    ALL.iter().copied().find(|state| state.name == name).unwrap_or(unknown)
}
