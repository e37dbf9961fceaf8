//! Recovery's settings on the builder, and its start.

use std::{marker::PhantomData, sync::Arc};

use bytes::Bytes;
use prost::Message;
use tonic::Request;

use super::{BuildError, Runtime, RuntimeBuilder};
use crate::base::{BoxError, InvalidSetting};
use crate::db::{Connection, Fits, Purpose};
use crate::grpc::server::recovering::{Recovering, resumable};
use crate::grpc::server::{Wrapped, idempotent::ReserveHandler};
use crate::pipeline::{Call, Config, spec::Method};
use crate::reserve::recovery::{self, Recovery, Resumable};

impl<C: 'static> RuntimeBuilder<C> {
    /// Stores these bytes with each call of a method with `recovery`, for
    /// [`restore_context`](Self::restore_context). A resumed call has no caller, and so no metadata or extensions.
    ///
    /// They may be up to 64 KiB. They are stored with the request, so **give no credential**: a user's id, not their token.
    ///
    /// ```
    /// #[derive(Clone)]
    /// struct User(String);
    ///
    /// let builder = onceward::Runtime::builder()
    ///     .save_context(|call| call.extensions().get::<User>().map(|user| user.0.clone()).unwrap_or_default())
    ///     .restore_context(|bytes, request| {
    ///         request.extensions_mut().insert(User(str::from_utf8(bytes)?.to_owned()));
    ///         Ok(())
    ///     });
    /// ```
    pub fn save_context<B: Into<Bytes>>(mut self, save: impl Fn(&Call) -> B + Send + Sync + 'static) -> Self {
        self.config.hooks.save_context = Some(Box::new(move |call| save(call).into()));
        self
    }

    /// Gives a resumed call's request what [`save_context`](Self::save_context) stored. An error or a panic parks
    /// the call. The bytes are empty for a call that was stored before the hooks were added.
    pub fn restore_context(
        mut self,
        restore: impl Fn(&[u8], &mut Request<()>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.config.hooks.restore_context = Some(Arc::new(restore));
        self
    }

    /// How many resumed calls may run at once in this process. The default is 64. Half of that is kept for the methods in
    /// equal parts, so that none starves another. Their steps keep to the pool's budget for background work.
    pub fn max_resumes(mut self, calls: usize) -> Self {
        self.config.settings.max_resumes = Some(calls);
        self
    }

    pub(super) fn check_recovery(&self) -> Result<(), InvalidSetting> {
        let Config { hooks, settings, .. } = &self.config;
        let (saves, restores) = (hooks.save_context.is_some(), hooks.restore_context.is_some());
        InvalidSetting::unless(restores || !saves, "save_context", "go with `.restore_context(..)`")?;
        InvalidSetting::unless(saves || !restores, "restore_context", "go with `.save_context(..)`")?;
        InvalidSetting::unless(settings.max_resumes != Some(0), "max_resumes", "be at least 1")
    }
}

/// Gathers a service's methods for its generated `recover`.
#[must_use]
pub struct Recover<T, C> {
    wrapped: Wrapped<T, C>,
    methods: Vec<Resumable>,
    /// The first method whose handler has no steps.
    without_steps: Option<Method>,
    #[cfg(feature = "longrunning")]
    has_operations: bool,
}

#[expect(missing_docs, clippy::missing_errors_doc, reason = "only generated code calls these")]
impl<T: Send + Sync + 'static, C: Connection> Recover<T, C> {
    pub fn new(wrapped: Wrapped<T, C>) -> Self {
        Self {
            wrapped,
            methods: Vec::new(),
            without_steps: None,
            #[cfg(feature = "longrunning")]
            has_operations: false,
        }
    }

    pub fn method<H, Req, Res>(mut self, method: Method, handler: ReserveHandler<T, H, Req, Res>) -> Self
    where
        H: Fits<C>,
        Req: Message + Default + 'static,
        Res: Message + 'static,
    {
        if !H::USES_DATABASE {
            self.without_steps.get_or_insert(method);
        }
        self.methods.push(resumable(&self.wrapped, method, handler));
        self
    }

    /// Says that the last method has the option `operation`.
    #[cfg(feature = "longrunning")]
    pub fn operation(mut self, spec: crate::grpc::longrunning::start::OperationSpec) -> Self {
        let method = self.methods.pop().map(|Resumable { operation, timeout, restore }| Resumable {
            operation,
            timeout,
            restore: Box::new(move |attempt, saved| Ok(spec.wrap(restore(attempt, saved)?))),
        });
        self.methods.extend(method);
        Self { has_operations: true, ..self }
    }

    pub async fn start<S>(self) -> Result<Recovering<T, C, S>, BuildError> {
        let Self { wrapped, methods, without_steps, .. } = self;
        let pipeline = &wrapped.pipeline;
        if let Some(method) = without_steps.filter(|_| pipeline.stores.chosen.is_some()) {
            return Err(InvalidSetting(format!(
                "{method} has `recovery`, so its records must be in the database, but `.store(..)` would hold them: \
                 have its handler take `&Reservation<C>`, where `C` is the connection's type"
            ))
            .into());
        }
        let runtime = Runtime::<C>::new(pipeline.clone());
        let relay = runtime.outbox().await?.shared().clone();
        let start = async || {
            let records = runtime.records().clone();
            let permission = records.database.options.permission;
            BuildError::of_set_up(recovery::sql::open(&records.database, Purpose::Relay, permission)).await?;
            let max_resumes = pipeline.plans.settings.max_resumes;
            let recovery = Recovery::start(
                records,
                pipeline.in_flight.clone(),
                relay,
                pipeline.tasks.subgroup(),
                max_resumes,
            );
            pipeline.sweep_every.inspect(|every| recovery.keep_sweeping(*every));
            #[cfg(feature = "metrics")]
            recovery.tasks.spawn(crate::admin::backlog::keep_gauges_current(runtime.admin()));
            Ok::<_, BuildError>(recovery)
        };
        let recovery = pipeline.recovery.get_or_try_init(start).await?.clone();
        #[cfg(feature = "longrunning")]
        if self.has_operations {
            BuildError::of_set_up(recovery::sql::operations::check(&recovery.records.database)).await?;
        }
        for method in methods {
            recovery.resume(method);
        }
        Ok(Recovering { wrapped, recovery, server: PhantomData })
    }
}
