//! Letting what a handler sends through the outbox inherit its call's tenant and trace context.

use tonic::Request;

#[cfg(feature = "outbox")]
use crate::outbox::{Origin, Trace};

pub(super) fn with_origin<T, F: Future>(
    request: Request<T>,
    handler: impl FnOnce(Request<T>) -> F,
) -> impl Future<Output = F::Output> {
    #[cfg(feature = "outbox")]
    let handler = |request: Request<T>| {
        let tenant =
            request.extensions().get::<crate::pipeline::Context>().and_then(|context| context.tenant.clone());
        Origin { tenant, trace: trace_of(request.metadata()), ..Origin::current() }.scope(handler(request))
    };
    handler(request)
}

#[cfg(feature = "outbox")]
pub(super) fn trace_of(metadata: &tonic::metadata::MetadataMap) -> Option<Trace> {
    use crate::base::header::{TRACEPARENT, TRACESTATE};

    // Of two parents, neither can be taken for the right one.
    let mut parents = metadata.get_all(TRACEPARENT).iter();
    let parent = parents.next().filter(|_| parents.next().is_none())?.to_str().ok()?;
    let states: Vec<_> =
        metadata.get_all(TRACESTATE).iter().filter_map(|state| state.to_str().ok()).collect();
    Trace::parse(parent, &states.join(","))
}
