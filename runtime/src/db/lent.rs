//! What code can find out about the transaction that we have lent to it, and ask to have done when that commits.

use std::cell::{Cell, RefCell};

use crate::format::RecoveryId;

pub(super) type Hook = Box<dyn FnOnce() + Send>;

tokio::task_local! {
    /// Is set while a user's code has a transaction.
    pub(super) static LENT: Lent;
}

#[cfg_attr(not(feature = "outbox"), allow(dead_code))]
#[derive(Default)]
pub(super) struct Lent {
    /// The address of the connection, to tell it from others that the same code may use.
    pub connection: usize,
    pub after_commit: RefCell<Vec<Hook>>,
    pub step_of: Option<RecoveryId>,
    pub is_spoiled: Cell<bool>,
    #[cfg(feature = "admin")]
    pub database: Option<std::sync::Arc<super::Database>>,
}

pub(super) fn address<T>(connection: &T) -> usize {
    std::ptr::from_ref(connection).addr()
}

/// Whether `connection` is the very one that we have lent to this code.
#[cfg(any(feature = "outbox", feature = "_blocking"))]
pub(crate) fn is_lent<T>(connection: &T) -> bool {
    LENT.try_with(|lent| lent.connection == address(connection)).unwrap_or(false)
}

/// The database of `connection`, if that is the very one that we have lent to this code.
#[cfg(feature = "admin")]
pub(crate) fn database_of<T>(connection: &T) -> Option<std::sync::Arc<super::Database>> {
    LENT.try_with(|lent| lent.database.clone()).ok().flatten().filter(|_| is_lent(connection))
}

/// Keeps the enclosing transaction from committing, if it is one that we have lent.
#[cfg(feature = "outbox")]
pub(crate) fn spoil_lent() {
    _ = LENT.try_with(|lent| lent.is_spoiled.set(true));
}

/// Whether this code runs inside a transaction that we have lent.
pub(crate) fn is_in_transaction() -> bool {
    LENT.try_with(|_| ()).is_ok()
}

/// Calls `hook` if the enclosing transaction is one that we have lent, and it commits.
#[cfg(any(feature = "outbox", feature = "_blocking"))]
pub(crate) fn after_commit(hook: impl FnOnce() + Send + 'static) {
    _ = LENT.try_with(|lent| lent.after_commit.borrow_mut().push(Box::new(hook)));
}

/// The recovering call in whose step this code runs, if any.
#[cfg(feature = "outbox")]
pub(crate) fn step_of() -> Option<RecoveryId> {
    LENT.try_with(|lent| lent.step_of).ok().flatten()
}

/// Wraps `work` so that, on another thread, it is in the transaction that this code is in. It is given the connection
/// that is within `wrapper`. What it returns there must be unwrapped back here.
#[cfg(feature = "_blocking")]
pub(super) fn carry_over<W, A, T, F>(
    wrapper: &W,
    work: F,
) -> impl FnOnce(&mut A) -> CarriedBack<T> + use<W, A, T, F>
where
    F: FnOnce(&mut A) -> T,
{
    let (step_of, is_lent) = (LENT.try_with(|lent| lent.step_of), is_lent(wrapper));
    move |connection| {
        let Ok(step_of) = step_of else { return CarriedBack(work(connection), Vec::new()) };
        let lent =
            Lent { connection: if is_lent { address(&*connection) } else { 0 }, step_of, ..Lent::default() };
        LENT.sync_scope(lent, || CarriedBack(work(connection), LENT.with(|it| it.after_commit.take())))
    }
}

#[cfg(feature = "_blocking")]
pub(super) struct CarriedBack<T>(T, Vec<Hook>);

#[cfg(feature = "_blocking")]
impl<T> CarriedBack<T> {
    pub fn unwrap(self) -> T {
        self.1.into_iter().for_each(after_commit);
        self.0
    }
}
