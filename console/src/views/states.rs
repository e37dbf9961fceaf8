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
    "parked", Stuck, "Parked calls": "A parked call has stopped partway, and will not run again by itself.",
        "Mend what its last error names, and resume it. Or compensate it, to undo what it has done.";
    "dead", Stuck, "Dead letters": "A dead letter is a call that the outbox has given up delivering.",
        "Mend what its last error names, and retry it. Or discard it, if it must never be sent.";
    "stranded", Stuck, "Stranded compensations": "A stranded compensation undoes part of a call, and has lost its link to that call.",
        "Look in your books for how the call ended. Release it if the call failed, and discard it if not.";
    "unclaimed", Stuck, "Unclaimed signals": "An unclaimed signal has gone unread for a day.",
        "It may report something, such as a payment, that nobody has acted on. Look for the call that it was meant for.";
    "overdue", Late, "Overdue calls": "An overdue call should have been resumed over a minute ago.",
        "Check that a replica with this method and version is running, and is keeping up.";
    "undelivered", Late, "Undelivered calls": "An undelivered call has been due to leave the outbox for over a minute.",
        "With an error, mend the receiver. With none, check that a replica relays to it, or look for a dead letter ahead of it.";
    "stopped", Late, "Stopped schedules": "A stopped schedule has not been advanced for two minutes.",
        "Start a replica that declares it. If it was retired on purpose, remove it.";
    "unfinished", Moving, "Unfinished": "An unfinished call has failed or died, and may have done part of its work.",
        "Recovery will resume it. Without recovery only its caller's retry can, so look into it if it stays.";
    "waiting", Moving, "Waiting": "A waiting call sleeps, or waits for an event.", "It goes on by itself when that is over.";
    "compensating", Moving, "Compensating": "A compensating call has ended with an error, and is being undone.",
        "It needs nobody, unless one of its compensations is dead or undelivered.";
    "running", Moving, "Running": "A running call has an attempt at work on it.", "It needs nobody.";
    "pending", Moving, "Pending": "A pending call is delivered once it is due.", "If it keeps failing, mend the receiver. Retrying it ends its backoff.";
    "behind", Moving, "Ordered behind another": "This call waits for an earlier call that has the same order key.",
        "If it stays, look for a dead letter ahead of it.";
    "dormant", Ended, "Dormant compensations": "A dormant compensation undoes a step, and is sent only if its call is compensated.", "It needs nobody.";
    "active", Succeeded, "Active schedules": "An active schedule is being advanced by a replica.", "It needs nobody.";
    "completed", Succeeded, "Completed": "A completed call has its outcome, which every retry gets.", "It needs nobody.";
    "compensated", Ended, "Compensated": "A compensated call has ended with an error, and what it did has been undone.",
        "It needs nobody, unless its last error names a compensation that was discarded.";
    "failed", Ended, "Failed": "A failed call had done nothing when its last attempt failed.", "Its caller's retry runs it again.";
    "spent", Ended, "Spent": "A spent call had its effect, and its outcome was lost. Retries get OUTCOME_LOST.",
        "Look in your books for what it did, and tell its caller.";
}

/// A state that a later release has added has only its name.
pub fn named(name: &'static str) -> State {
    let unknown = State { name, tone: Tone::Ended, title: name, meaning: "", advice: "" };
    ALL.iter().copied().find(|state| state.name == name).unwrap_or(unknown)
}
