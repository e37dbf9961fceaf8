//! The order in which a call meets its policies:
//!
//! tenant → rate limit → the bound on calls in flight → authorize → dedup → circuit breaker → handler
//!
//! A method that is not idempotent skips the bound and dedup. `once` has no plan and no caller, so it meets only its tenant, the
//! bound and dedup. The limit and the breaker come with the feature `resilience`.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Status};

use super::decoding::decode;
use super::hooks::{authorize, caller_required};
use super::key::{self, KeyFields};
use super::{Call, Pipeline, Tenant};
use crate::base::wire::Malformed;
use crate::base::{Error, Failure, HandlerWrites, Reason, Refusal, Result, header, timed_out};
use crate::dedup::{Attempt, Mode, Operation};
use crate::exec::{Deadline, Permit, Progress, handler};
use crate::format::Fingerprint;

impl Pipeline {
    /// Names an rpc's tenant and applies its rate limit.
    #[cfg_attr(not(feature = "resilience"), expect(clippy::unused_async))]
    async fn admit(&self, call: &mut Call, started: Instant) -> Result<Deadline, Refusal> {
        let plan = self.plans.of(call.method);
        let deadline = Deadline::new(started, plan.timeout, header::timeout(&call.metadata));
        if deadline.caller.is_some_and(|caller| caller <= started) {
            return Err(timed_out());
        }
        let given = call.extensions.get::<Tenant>().map(|tenant| tenant.0.clone());
        call.tenant = self.hooks.name_tenant(given, Some(call))?;
        #[cfg(feature = "resilience")]
        plan.policies.admit(&self.hooks, call.tenant(), started, &deadline).await?;
        Ok(deadline)
    }

    /// Takes a call of a method that is not idempotent through its policies and its handler. The outer error is from before the
    /// handler began.
    #[cfg_attr(not(feature = "resilience"), expect(unused_variables))]
    pub async fn run_plain<Req: Send + Sync + 'static, T, F: Future<Output = Result<T>>>(
        &self,
        (mut call, mut message): (Call, Req),
        started: Instant,
        streams_requests: bool,
        handler: impl FnOnce(Request<Req>) -> F,
    ) -> Result<(Result<T, Failure>, Deadline), Failure> {
        let deadline = self.admit(&mut call, started).await?;
        if let Some(hook) = &self.hooks.authorize {
            (call, message) = deadline.limit(Box::pin(authorize(hook, call, message))).await?;
        }
        #[cfg(feature = "resilience")]
        let breaker = self.plans.of(call.method).policies.enter_breaker(
            &self.hooks,
            started,
            &deadline,
            streams_requests,
        )?;
        #[cfg(feature = "resilience")]
        let handler = {
            let is_repeatable = call.method.spec().safe_to_retry;
            move |request| crate::exec::rerun::scope(is_repeatable, handler(request))
        };
        let running = pin!(handler(call.into_request(message, deadline.earliest())));
        let on_end = |error: Option<&Error>| {
            #[cfg(feature = "resilience")]
            breaker.end(error);
        };
        Ok((deadline.limit(pin!(handler::run(running, on_end, HandlerWrites::MayRemain))).await, deadline))
    }

    /// Takes a call of an idempotent method as far as dedup. Gives the request that its handler is to get, still as bytes.
    pub async fn enter_rpc<Req: Message + Default + 'static>(
        self: &Arc<Self>,
        (mut call, bytes): (Call, Bytes),
        started: Instant,
    ) -> Result<(Attempt, Request<Bytes>), Failure> {
        #[cfg(feature = "outbox")]
        let job_turn = self.wait_for_job_turn(&call).await;
        #[cfg(feature = "outbox")]
        let started = if job_turn.is_some() { Instant::now() } else { started };
        let deadline = self.admit(&mut call, started).await?;
        let (attempt, call) =
            deadline.limit(pin!(self.check_request::<Req>(call, bytes.clone(), deadline))).await?;
        #[cfg(feature = "outbox")]
        let attempt = Attempt { _job_turn: job_turn, ..attempt };
        // A keyed call runs on when its caller's deadline has passed, so that a retry finds its outcome.
        let stop = if attempt.fingerprint.is_some() { deadline.method } else { deadline.earliest() };
        Ok((attempt, call.into_request(bytes, stop)))
    }

    /// If the call is a local job that holds a transaction while it runs, waits until the pool has room for one more of those.
    ///
    /// Neither the job's timeout nor the relay's runs meanwhile. Otherwise each job of a backlog would start with too little time
    /// left to finish.
    #[cfg(feature = "outbox")]
    async fn wait_for_job_turn(&self, call: &Call) -> Option<tokio::sync::OwnedSemaphorePermit> {
        let delivery = call.extensions.get::<crate::outbox::Delivery>()?;
        let is_transactional = call.method.spec().dedup.as_ref()?.options.mode == Mode::Transactional;
        // A job that passes its request on to another handler has its turn already.
        let records = self
            .stores
            .database
            .as_ref()
            .filter(|_| is_transactional && !crate::db::lent::is_in_transaction())?;
        let name = format!("{}/{}", call.method, delivery.tenant().unwrap_or_default());
        let turn = records.database.checkout.budget.jobs.acquire(&name, 1);
        Some(Box::pin(delivery.timer.restart_after(turn)).await)
    }

    /// Takes a run of `once` as far as dedup. `size` is that of its payload.
    pub fn enter_once(
        &self,
        operation: Operation,
        tenant: Option<Arc<str>>,
        key: Vec<u8>,
        (fingerprint, size): (Fingerprint, usize),
        deadline: Deadline,
    ) -> Result<Attempt, Refusal> {
        let tenant = self.hooks.name_tenant(tenant, None)?;
        key::check(&key)?;
        let fix = "this runtime has tenants: give `once` a `.tenant(..)` of 1 to 255 bytes with no NUL";
        self.hooks
            .require_tenant(tenant.as_deref())
            .map_err(|_| Refusal::new(Reason::TenantRequired, fix))?;
        if fingerprint.caller.as_deref() == Some("") {
            return Err(caller_required());
        }
        let permit = self.in_flight.admit(tenant.clone(), size)?;
        let attempt = self.attempt(operation.into(), tenant, deadline, permit);
        Ok(Attempt { key: Some(key), fingerprint: Some(fingerprint.into()), ..attempt })
    }

    /// Counts the call among those in flight, and checks that its request decodes and is authorized.
    async fn check_request<Req: Message + Default + 'static>(
        self: &Arc<Self>,
        mut call: Call,
        bytes: Bytes,
        deadline: Deadline,
    ) -> Result<(Attempt, Call), Failure> {
        let (tenant, size, decoding) = (call.tenant.clone().unwrap_or_default(), bytes.len(), &self.decoding);
        let permit = self.in_flight.admit(self.hooks.tenant.is_some().then(|| tenant.clone()), size)?;
        #[cfg(feature = "outbox")]
        if call.extensions.get::<crate::outbox::Delivery>().is_some() {
            permit.may_run_as_job()?;
        }
        let encoded = bytes.clone();
        if let Some(hook) = &self.hooks.authorize {
            let _room = decoding.room_to_authorize(&tenant, size).await;
            let message =
                decoding.run(&tenant, size, || decode::<Req>(encoded)).await.map_err(Failure::Status)?;
            call = authorize(hook, call, message).await?.0;
        } else {
            decoding
                .run(&tenant, size, || decode::<Req>(encoded).map(drop))
                .await
                .map_err(Failure::Status)?;
        }
        let pipeline = self.clone();
        decoding
            .run(&tenant, size, move || Ok((pipeline.read_key(&call, &bytes, deadline, permit)?, call)))
            .await
    }

    /// Finds an rpc's key, and takes its fingerprint.
    fn read_key(
        &self,
        call: &Call,
        message: &[u8],
        deadline: Deadline,
        permit: Permit,
    ) -> Result<Attempt, Failure> {
        let (spec, (operation, fingerprinter)) = call
            .method
            .spec()
            .dedup
            .as_ref()
            .zip(self.plans.of(call.method).dedup.as_ref())
            .expect("an idempotent method");
        let malformed = |Malformed| Failure::Status(Status::internal("failed to decode Protobuf message"));

        let fields = KeyFields::read(spec, message).map_err(malformed)?;
        let key = fields.key(spec, &call.metadata)?;
        let is_keyed = key.is_some() && !fields.validate_only;
        if is_keyed || self.hooks.sets_tenant && spec.options.mode != Mode::BestEffort {
            self.hooks.require_tenant(call.tenant())?;
        }
        let mut fingerprint = None;
        if is_keyed {
            let caller = self.hooks.name_caller(call)?;
            fingerprint.insert(Box::new(fingerprinter.fingerprint(message).map_err(malformed)?)).caller =
                caller;
        }
        Ok(Attempt {
            key,
            fingerprint,
            validate_only: fields.validate_only,
            #[cfg(feature = "outbox")]
            is_background: call.extensions.get::<crate::outbox::Delivery>().is_some(),
            #[cfg(feature = "admin")]
            labels: super::labels::read(spec.options.labels, message).map_err(malformed)?,
            ..self.attempt(operation.clone(), call.tenant.clone(), deadline, permit)
        })
    }

    /// An attempt with no key.
    fn attempt(
        &self,
        operation: Arc<Operation>,
        tenant: Option<Arc<str>>,
        deadline: Deadline,
        permit: Permit,
    ) -> Attempt {
        Attempt {
            operation,
            tenant: tenant.unwrap_or_default(),
            key: None,
            fingerprint: None,
            validate_only: false,
            deadline,
            permit: Arc::new(permit),
            progress: Progress::default(),
            key_locks: self.key_locks.clone(),
            is_background: false,
            #[cfg(feature = "outbox")]
            _job_turn: None,
            #[cfg(feature = "admin")]
            labels: Vec::new(),
        }
    }
}
