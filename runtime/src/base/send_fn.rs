//! A bound for async closures whose future is `Send`, which stable Rust cannot write on `AsyncFnOnce` itself.

/// Every such closure implements it.
pub trait SendFnOnce<A, R>: FnOnce(A) -> <Self as SendFnOnce<A, R>>::Future {
    type Future: Future<Output = R> + Send;
}

impl<A, R, F, Fut> SendFnOnce<A, R> for F
where
    F: FnOnce(A) -> Fut,
    Fut: Future<Output = R> + Send,
{
    type Future = Fut;
}

/// Calls `closure` as the plain function that it also is, which keeps the bound on its future.
pub(crate) fn call<A, R, F: SendFnOnce<A, R>>(closure: F, argument: A) -> F::Future {
    closure(argument)
}
