//! What a handler with steps can ask of its reservation.

use crate::base::{Result, SendFnOnce};
use crate::db::{Connection, with_database};
use crate::format::Storable;
use crate::reserve::Reservation;

impl<C: Connection> Reservation<C> {
    /// Runs `work` in a local transaction that commits once for this key, and stores its result.
    /// A later attempt gets that result, and `work` does not run.
    ///
    /// `name` tells a handler's steps apart, in 1 to 255 bytes. In a loop, put the item's id or index in the name.
    /// The database ends a step that sits idle for a whole lease: make remote calls between steps, not in them.
    ///
    /// A new step does not run while a stored one has not been asked for, since it may be that step under another name. The
    /// attempt is stopped instead. To change a handler's steps, see [`version`](Self::version).
    ///
    /// ```
    /// # async fn hold<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// # async fn take_from_stock<C>(_: &mut C) -> onceward::Result<u64> { Ok(7) }
    /// let hold_id: u64 = reservation.step("hold stock", async |tx| take_from_stock(tx).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// An error from `work` rolls the step back and is not stored. The step also fails if:
    ///
    /// - this attempt has used `name` already, for a step that succeeded or is still running;
    /// - it is inside another step or a [`remote`](Self::remote);
    /// - an earlier attempt stored another kind of result: `()`, each scalar and messages are kinds;
    /// - the database fails, or another attempt has taken the key over.
    pub async fn step<T, F>(&self, name: &str, work: F) -> Result<T>
    where
        T: Storable,
        F: for<'a> AsyncFnOnce(&'a mut C) -> Result<T> + for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    {
        with_database!(self.steps.run(name, work).await)
    }

    /// Calls another system with the idempotency key [`key_for(name)`](Self::key_for), and stores the answer as a step's result.
    /// A later attempt gets that result, and `call` does not run. No transaction is open meanwhile.
    ///
    /// The intent to call commits first. Until there is a result the `remote` is *unresolved*, and a later attempt calls again
    /// with the same key, so send the same request each time. After one TTL the other system may have forgotten the key, and the
    /// call is parked.
    ///
    /// ```
    /// # async fn pay<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// # async fn charge(_: String, _: u64) -> onceward::Result<String> { Ok(String::new()) }
    /// let charge_id: String = reservation.remote("charge", async |key| charge(key, 500).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// That deadline is one TTL after the attempt began, less a margin: the method's timeout, but at least a tenth of the TTL and at most half.
    ///
    /// # Errors
    ///
    /// An error from `call` is not stored, and leaves the `remote` unresolved. To go on after a definite refusal, return that
    /// as a value. It also fails under [`validate_only`](Self::validate_only), and wherever a [`step`](Self::step) would.
    pub async fn remote<T, F>(&self, name: &str, call: impl FnOnce(String) -> F + Send) -> Result<T>
    where
        T: Storable,
        F: Future<Output = Result<T>> + Send,
    {
        let key = self.derive_key(name);
        with_database!(self.steps.remote(name, move || call(key)).await)
    }

    /// The result of a step or a `remote` that has one for this key, without running anything.
    ///
    /// A handler that undoes its own steps must ask for the undoing step first. After a crash, a retry would otherwise skip the
    /// steps as done, and go on to its remote call.
    ///
    /// ```
    /// # async fn book<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// if let Some(why) = reservation.step_result::<String>("give up").await? {
    ///     return Err(onceward::Error::compensate(tonic::Status::failed_precondition(why)));
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails, or the stored result is not a `T`. Any result reads as `()`.
    pub async fn step_result<T: Storable>(&self, name: &str) -> Result<Option<T>> {
        with_database!(self.steps.find(name).await)
    }

    /// Runs `work`, whose steps may come in another order on each attempt, as in a loop over a `HashMap`.
    ///
    /// Within it a new step runs though a stored one has not been asked for. That is checked when `work` has succeeded, so a
    /// renamed step in there is found only after it has run again.
    ///
    /// ```
    /// # use std::collections::HashMap;
    /// # async fn hold<C: onceward::Connection>(reservation: &onceward::Reservation<C>, items: HashMap<String, u32>) -> onceward::Result<()> {
    /// # async fn take<C>(_: &mut C, _: &str, _: u32) -> onceward::Result<()> { Ok(()) }
    /// reservation.in_any_order(async {
    ///     for (item, count) in &items {
    ///         reservation.step(&format!("hold {item}"), async |tx| take(tx, item, *count).await).await?;
    ///     }
    ///     Ok(())
    /// }).await
    /// # }
    /// ```
    ///
    /// Use it too if a failure that the handler tolerates skips some steps. A later attempt may succeed there, and reach those steps before a stored one.
    ///
    /// # Errors
    ///
    /// The error of `work`.
    pub async fn in_any_order<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        with_database!(self.steps.in_any_order(work).await)
    }
}
