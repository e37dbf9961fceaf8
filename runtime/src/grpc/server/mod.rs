//! The serving side: a thin entrance to the [pipeline](crate::pipeline). Generated code enters at [`plain`] or [`idempotent`].

pub(crate) mod idempotent;
mod observe;
mod origin;
pub(crate) mod plain;
#[cfg(feature = "recovery")]
pub(crate) mod recovering;
mod stream;

use std::{fmt, marker::PhantomData, sync::Arc};

use crate::db::NoDatabase;
use crate::pipeline::Pipeline;

/// Handlers inside their runtime, from [`Runtime::wrap`](crate::Runtime::wrap). Only this can be served.
pub struct Wrapped<T, C = NoDatabase> {
    pub(crate) handlers: Arc<T>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) connection: PhantomData<fn() -> C>,
}

impl<T, C> Clone for Wrapped<T, C> {
    fn clone(&self) -> Self {
        Self { handlers: self.handlers.clone(), pipeline: self.pipeline.clone(), connection: PhantomData }
    }
}

impl<T: fmt::Debug, C> fmt::Debug for Wrapped<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wrapped").field("handlers", &self.handlers).finish_non_exhaustive()
    }
}
