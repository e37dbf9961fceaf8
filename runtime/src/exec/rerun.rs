//! Whether the code that is running can be run again for the same work: by a retry, a resume or a redelivery.
//!
//! A call that such code makes needs a key that is the same on each run. A task that it spawns is not marked.

tokio::task_local! {
    static CAN_RUN_AGAIN: bool;
}

/// Runs `work`, marked if `is_repeatable` or if the code around it is.
pub(crate) fn scope<F: Future>(is_repeatable: bool, work: F) -> impl Future<Output = F::Output> {
    CAN_RUN_AGAIN.scope(is_repeatable || can_run_again(), work)
}

pub(crate) fn can_run_again() -> bool {
    CAN_RUN_AGAIN.try_with(|can| *can).unwrap_or(false)
}
