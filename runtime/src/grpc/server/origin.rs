//! Running a handler so that what it sends through the outbox has the call's tenant and trace context.

use tonic::Request;

#[cfg(feature = "outbox")]
pub(super) fn with_origin<T, F: Future>(
    request: Request<T>,
    handler: impl FnOnce(Request<T>) -> F,
) -> impl Future<Output = F::Output> {
    use super::Context;
    use crate::grpc::header::{TRACEPARENT, TRACESTATE};
    use crate::outbox::{Origin, Trace};

    let metadata = request.metadata();
    let trace = metadata.get(TRACEPARENT).and_then(|parent| {
        let states: Vec<_> =
            metadata.get_all(TRACESTATE).iter().filter_map(|state| state.to_str().ok()).collect();
        Trace::parse(parent.to_str().ok()?, &states.join(","))
    });
    let tenant = request.extensions().get::<Context>().and_then(|context| context.tenant.clone());
    Origin { tenant, trace }.scope(handler(request))
}

#[cfg(not(feature = "outbox"))]
pub(super) fn with_origin<T, F: Future>(request: Request<T>, handler: impl FnOnce(Request<T>) -> F) -> F {
    handler(request)
}
