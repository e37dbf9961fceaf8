//! What a server does for the outbox: it lets handlers' sends inherit from their call, and bounds local jobs.

#[cfg(feature = "recovery")]
pub(super) use self::imp::trace_of;
pub(super) use self::imp::{job_permit, with_origin};

#[cfg(feature = "outbox")]
mod imp {
    use tokio::sync::OwnedSemaphorePermit;
    use tokio::time::timeout;
    use tonic::{Request, metadata::MetadataMap};

    use crate::base::{Refusal, overloaded};
    use crate::dedup::Mode;
    use crate::exec::Deadline;
    use crate::grpc::header::{TRACEPARENT, TRACESTATE};
    use crate::grpc::server::{Call, Context};
    use crate::outbox::{Delivery, Origin, Trace};

    /// Runs a handler so that what it sends has the call's tenant and trace context.
    pub fn with_origin<T, F: Future>(
        request: Request<T>,
        handler: impl FnOnce(Request<T>) -> F,
    ) -> impl Future<Output = F::Output> {
        let trace = trace_of(request.metadata());
        let tenant = request.extensions().get::<Context>().and_then(|context| context.tenant.clone());
        Origin { tenant, trace }.scope(handler(request))
    }

    pub fn trace_of(metadata: &MetadataMap) -> Option<Trace> {
        let parent = metadata.get(TRACEPARENT)?.to_str().ok()?;
        let states: Vec<_> =
            metadata.get_all(TRACESTATE).iter().filter_map(|state| state.to_str().ok()).collect();
        Trace::parse(parent, &states.join(","))
    }

    /// Has a local job that will hold a connection wait for its share of the pool, so that a backlog of jobs
    /// leaves the rest to callers.
    pub async fn job_permit(
        call: &Call,
        deadline: &Deadline,
    ) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        let job =
            call.extensions().get::<Delivery>().filter(|_| call.method().mode() == Some(Mode::Transactional));
        let Some(job) = job else { return Ok(None) };
        let permit = timeout(deadline.allowed() / 2, job.job_connections.clone().acquire_owned()).await;
        permit.map(Result::ok).map_err(|_| overloaded("local jobs are using all of their share of the pool"))
    }
}

#[cfg(not(feature = "outbox"))]
mod imp {
    use std::future::{Ready, ready};

    use tonic::Request;

    use crate::base::Refusal;
    use crate::exec::Deadline;
    use crate::grpc::server::Call;

    pub fn with_origin<T, F: Future>(request: Request<T>, handler: impl FnOnce(Request<T>) -> F) -> F {
        handler(request)
    }

    pub fn job_permit(_: &Call, _: &Deadline) -> Ready<Result<Option<()>, Refusal>> {
        ready(Ok(None))
    }
}
