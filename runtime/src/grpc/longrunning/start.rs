//! Serving a method with the option `operation`. It is a call with `recovery`, whose caller is answered with an [`Operation`].
//!
//! The call runs as any other does, and goes on when its caller has been answered. Whatever would have told a caller that the call is
//! still running, is waiting, has failed for now or is parked, becomes an operation that is not done.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryFutureExt;
use prost::Message;
use prost_types::Any;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tonic::{Request, Response, Status};

use super::{Operation, operation, view};
use crate::base::{Effect, Failure, header, refusal::waiting, wire::Wire};
use crate::db::{Database, Fits, OWN_LIMIT};
use crate::dedup::{Answer, Attempt};
use crate::exec::Deadline;
use crate::format::{Comparison, Fingerprint, RecordKey, Reply};
use crate::grpc::server::Wrapped;
use crate::grpc::server::idempotent::{ReserveHandler, bind, serve};
use crate::grpc::server::recovering::{Recovering, save};
use crate::pipeline::spec::Method;
use crate::reserve::protocol::{self, Handler};
use crate::reserve::recovery::Recovery;
use crate::reserve::recovery::sql::Saved;
use crate::reserve::recovery::sql::operations::{self, Operations, StoredOperation};
use crate::reserve::steps::{progress::ProgressType, waits::Source};

const REPLY_WITHIN: Duration = Duration::from_secs(1);

/// How often we look for the operation of a call that is late, and has yet to reserve its key.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// How long a call that has its answer waits to read its operation. After that its caller gets the answer as it is.
const READ_LIMIT: Duration = Duration::from_secs(5);

/// What the proto says of a method's operations.
#[derive(Clone, Copy)]
pub struct OperationSpec {
    response_url: &'static str,
    progress: ProgressType,
    reply_within: Duration,
}

impl OperationSpec {
    /// `Progress` is the Rust type of the `metadata_type`.
    pub fn new<Progress: 'static>(
        response_url: &'static str,
        progress_url: &'static str,
        reply_within: Option<Duration>,
    ) -> Self {
        let progress = ProgressType { rust_type: TypeId::of::<Progress>(), type_url: progress_url };
        Self { response_url, progress, reply_within: reply_within.unwrap_or(REPLY_WITHIN) }
    }

    /// Lets `handler` report progress, and makes its reply an operation that is done.
    pub(crate) fn wrap(self, handler: Handler) -> Handler {
        Box::new(move |mut reservation| {
            reservation.extension = Some(Box::new(self.progress));
            let name = match reservation.steps.waits.source {
                Source::Database { call, .. } => view::name_of(call),
                Source::None | Source::Script(_) => String::new(),
            };
            Box::pin(handler(reservation).map_ok(move |reply| {
                let response = Any { type_url: self.response_url.to_owned(), value: reply.body.into() };
                let done = Operation {
                    name,
                    metadata: None,
                    done: true,
                    result: Some(operation::Result::Response(response)),
                };
                Reply { body: done.encode_to_vec().into(), ..reply }
            }))
        })
    }

    /// A caller with a short deadline is answered sooner, with time left to read the operation.
    fn reply_at(self, Deadline { started, caller, .. }: Deadline) -> Instant {
        started + caller.map_or(self.reply_within, |deadline| self.reply_within.min((deadline - started) / 2))
    }
}

/// Serves a call of a method with the option `operation`.
pub fn operation<T, C, S, H, Req, Res>(
    recovering: &Recovering<T, C, S>,
    method: Method,
    request: Request<Wire>,
    handler: ReserveHandler<T, H, Req, Res>,
    spec: OperationSpec,
) -> impl Future<Output = Result<Response<Wire>, Status>> + Send
where
    T: Send + Sync + 'static,
    H: Fits<C>,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    let Recovering { wrapped: Wrapped { handlers, pipeline, .. }, recovery, .. } = recovering;
    serve::<Req, _>(pipeline, method, request, async move |attempt, request| {
        let (saved, request) = save(&pipeline.hooks, recovery, method, request)?;
        Box::pin(start(recovery, attempt, saved, spec, spec.wrap(bind(handlers.clone(), handler, request))))
            .await
    })
}

async fn start(
    recovery: &Recovery,
    attempt: Attempt,
    saved: Saved,
    spec: OperationSpec,
    handler: Handler,
) -> Result<Answer, Failure> {
    let (records, deadline) = (Some(recovery.records.clone()), attempt.deadline);
    let Some(asked) = Asked::by(&attempt, recovery) else {
        return protocol::run(Arc::new(recovery.leases(None, None)), records, attempt, handler).await;
    };
    let store = Arc::new(recovery.leases(Some(saved), Some(asked.owner())));
    let has_run = asked.has_run.clone();
    let handler: Handler = Box::new(move |reservation| {
        has_run.store(true, Relaxed);
        handler(reservation)
    });
    let when_late = async {
        sleep_until(spec.reply_at(deadline)).await;
        loop {
            match asked.find().await {
                Some(stored) => return stored,
                None => sleep(LOOK_EVERY).await,
            }
        }
    };
    // Once its key is reserved, an attempt that is dropped goes on by itself.
    let result = tokio::select! {
        biased;
        result = protocol::run(store, records, attempt, handler) => result,
        stored = when_late => return asked.answer(&stored),
    };
    if matches!(&result, Err(Failure::Refused(refusal)) if refusal.effect() == Effect::None) {
        return result;
    }
    let limit = deadline.caller.into_iter().fold(Instant::now() + READ_LIMIT, Instant::min);
    let Ok(Some(stored)) = timeout_at(limit, asked.find()).await else { return result };
    Ok(match result {
        Ok(Answer::Executed(reply)) => Answer::Executed(with_progress(reply, &stored)),
        Ok(Answer::Replayed(reply)) => Answer::Replayed(with_progress(reply, &stored)),
        Ok(Answer::ReplayedError(_)) | Err(_) => asked.answer(&stored)?,
    })
}

/// A decoder merges the parts of a message.
fn with_progress(reply: Reply, stored: &StoredOperation) -> Reply {
    let progress = Operation { metadata: view::progress_of(stored), ..Operation::default() };
    Reply { body: [&reply.body[..], &progress.encode_to_vec()].concat().into(), ..reply }
}

/// The operation that a keyed call asks for.
struct Asked<'a> {
    database: &'a Arc<Database>,
    tenant: Arc<str>,
    record_id: [u8; 32],
    fingerprint: Fingerprint,
    compares_requests: bool,
    /// Whether this call has run the handler. If not, what it gets is a replay.
    has_run: Arc<AtomicBool>,
}

impl<'a> Asked<'a> {
    /// `None` for a dry run.
    fn by(attempt: &Attempt, recovery: &'a Recovery) -> Option<Self> {
        Some(Self {
            database: &recovery.records.database,
            tenant: attempt.tenant.clone(),
            record_id: RecordKey::id_of(&attempt.tenant, attempt.operation.name, attempt.key.as_ref()?),
            fingerprint: attempt.fingerprint.as_deref()?.clone(),
            compares_requests: attempt.operation.options.fingerprint,
            has_run: Arc::default(),
        })
    }

    fn owner(&self) -> operations::Owner {
        operations::owner(&self.tenant, self.fingerprint.caller.as_deref())
    }

    /// The key's operation, if it can be read, and if this same caller has started it with this same request.
    async fn find(&self) -> Option<StoredOperation> {
        let is_ours = |stored: &StoredOperation| match self
            .fingerprint
            .compare(&self.record_id, &stored.record.fingerprint)
        {
            Comparison::Same => true,
            Comparison::Different | Comparison::Unverifiable => !self.compares_requests,
            Comparison::OtherCaller | Comparison::Unreadable | Comparison::KeyMissing => false,
        };
        // Under load, a call that has yet to reserve its key must not look ahead of the reservations that queue for the pool.
        let queue_timeout = (!self.has_run.load(Relaxed)).then_some(OWN_LIMIT);
        let operations = Operations { database: self.database, tenant: self.tenant.clone(), queue_timeout };
        let found = operations.of_record(&self.record_id, is_ours).await;
        found
            .inspect_err(|error| tracing::debug!(error = error.to_string(), "an operation cannot be read"))
            .ok()?
    }

    fn answer(&self, stored: &StoredOperation) -> Result<Answer, Failure> {
        let mut reply = Reply { body: view::message_of(stored)?.encode_to_vec().into(), ..Reply::default() };
        let wait = waiting(stored.record.age).retry_after().unwrap_or_default();
        reply.headers.insert(header::OPERATION, u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).into());
        Ok(if self.has_run.load(Relaxed) { Answer::Executed(reply) } else { Answer::Replayed(reply) })
    }
}
