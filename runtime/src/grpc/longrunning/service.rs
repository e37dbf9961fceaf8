//! What the five methods of `google.longrunning.Operations` do.
//!
//! Each begins by finding out who asks. Another tenant's or another caller's operation is `NOT_FOUND`, just as one that does not exist.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};
use tonic::{Request, Response, Status};

use super::listing::Listing;
use super::{
    CancelOperationRequest, DeleteOperationRequest, GetOperationRequest, ListOperationsRequest,
    ListOperationsResponse, Operation, WaitOperationRequest, methods, view,
};
use crate::base::{DbError, Error, Reason, Refusal, Result};
use crate::db::{Database, IDLE_LIMIT, OWN_LIMIT, Purpose, retry_conflicts};
use crate::exec::{Permit, within};
use crate::pipeline::{Call, Pipeline, RequestExt, spec::Method};
use crate::reserve::machine::Cancellation;
use crate::reserve::recovery::signals::{Signals, Target};
use crate::reserve::recovery::sql::operations::{self, Operations, Owner, StoredOperation};

/// The longest that `WaitOperation` waits, so that it never holds up a server's shutdown for long.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Meanwhile it reads the operation again and again, since any replica may end it. The pause doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Service {
    pub pipeline: Arc<Pipeline>,
    pub database: Arc<Database>,
}

/// Whoever has made a call, with what they may see.
struct Asker<'a> {
    operations: Operations<'a>,
    /// `None` where callers share their keys.
    caller: Option<Arc<str>>,
    method: Method,
    /// The call's place among those in flight.
    permit: Permit,
}

impl Service {
    pub async fn get(&self, request: Request<GetOperationRequest>) -> Result<Response<Operation>> {
        let (asker, request) = self.admit(methods::GET_OPERATION, request)?;
        Ok(Response::new(view::message_of(&asker.find(&request.name).await?).map_err(Error::refused)?))
    }

    pub async fn wait(&self, request: Request<WaitOperationRequest>) -> Result<Response<Operation>> {
        // The last read needs time too.
        let allowed = request.time_left().map_or(LONGEST_WAIT, |left| LONGEST_WAIT.min(left * 3 / 4));
        let (asker, request) = self.admit(methods::WAIT_OPERATION, request)?;
        // Unlike a conversion's, this cannot overflow.
        let timeout = match request.timeout.map(|it| (u64::try_from(it.seconds), u32::try_from(it.nanos))) {
            None => allowed,
            Some((Ok(seconds), Ok(nanos @ ..1_000_000_000))) => allowed.min(Duration::new(seconds, nanos)),
            Some(_) => {
                return Err(Status::invalid_argument("`timeout` is negative, or is not a duration").into());
            }
        };
        let (end, mut pause) = (Instant::now() + timeout, FIRST_PAUSE);
        loop {
            let operation = view::message_of(&asker.find(&request.name).await?).map_err(Error::refused)?;
            // A server that is busy answers at once, as the method allows.
            if operation.done || Instant::now() >= end || asker.permit.is_past_half() {
                return Ok(Response::new(operation));
            }
            sleep_until(end.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub async fn list(
        &self,
        request: Request<ListOperationsRequest>,
    ) -> Result<Response<ListOperationsResponse>> {
        let (asker, request) = self.admit(methods::LIST_OPERATIONS, request)?;
        let listing = Listing::parse(&request, asker.owner())?;
        let read = async {
            let only_unfinished = listing.done == Some(false);
            let candidates = asker
                .operations
                .candidates(asker.owner(), only_unfinished, listing.before, listing.window())
                .await?;
            let (ids, token) = listing.choose(&candidates);
            Ok((asker.operations.named(&ids, |stored| asker.owns(stored)).await?, token))
        };
        let (stored, next_page_token) = read.await.map_err(|error| asker.failed(error))?;
        let mut operations: Vec<_> =
            stored.iter().map(view::message_of).collect::<Result<_, _>>().map_err(Error::refused)?;
        // One may have ended since it was chosen.
        operations.retain(|operation| listing.matches(operation.done));
        Ok(Response::new(ListOperationsResponse { operations, next_page_token, unreachable: Vec::new() }))
    }

    pub async fn cancel(&self, request: Request<CancelOperationRequest>) -> Result<Response<()>> {
        let (asker, request) = self.admit(methods::CANCEL_OPERATION, request)?;
        let id = asker.find(&request.name).await?.id;
        let signals = Signals::new(&self.database, self.pipeline.recovery.get());
        let cancel = retry_conflicts(|| async {
            let mut session = self
                .database
                .session(asker.operations.begin(Purpose::Write).idle_at_most(IDLE_LIMIT))
                .await?;
            let cancellation =
                signals.cancel(&mut session, Target::Recovery(id), Some(&asker.operations.tenant)).await?;
            session.commit().await.map(|_| cancellation)
        });
        match within(OWN_LIMIT, cancel).await.map_err(|error| asker.failed(error))? {
            Cancellation::Forbidden => {
                let why = "the operation cannot be cancelled: its method does not allow that, or it has passed its point of no return";
                Err(Status::failed_precondition(why).into())
            }
            // The last two mean that it has ended. Its result says how.
            Cancellation::Requested | Cancellation::TooLate | Cancellation::NotFound => Ok(Response::new(())),
        }
    }

    pub async fn delete(&self, request: Request<DeleteOperationRequest>) -> Result<Response<()>> {
        let (asker, request) = self.admit(methods::DELETE_OPERATION, request)?;
        let id = asker.find(&request.name).await?.id;
        asker.operations.disown(id).await.map(Response::new).map_err(|error| asker.failed(error))
    }

    /// The call has met the rate limit and the authorize hook already.
    fn admit<T: prost::Message>(&self, method: Method, request: Request<T>) -> Result<(Asker<'_>, T)> {
        let (hooks, tenant) = (&self.pipeline.hooks, request.tenant().map(Arc::<str>::from));
        let queue_timeout = Some(request.time_left().unwrap_or(OWN_LIMIT) / 2);
        let (mut call, message) = Call::new(method, request);
        call.tenant.clone_from(&tenant);
        hooks.require_tenant(call.tenant()).map_err(Error::refused)?;
        let nobody = |_| {
            Error::refused(Refusal::new(
                Reason::CallerRequired,
                "operations are their callers' own, and the call names no caller",
            ))
        };
        let caller = hooks.name_caller(&call).map_err(nobody)?;
        let permit =
            self.pipeline.in_flight.admit(tenant.clone(), message.encoded_len()).map_err(Error::refused)?;
        let operations =
            Operations { database: &self.database, tenant: tenant.unwrap_or_default(), queue_timeout };
        Ok((Asker { operations, caller, method, permit }, message))
    }
}

impl Asker<'_> {
    fn owner(&self) -> Owner {
        operations::owner(&self.operations.tenant, self.caller.as_deref())
    }

    /// As with a key, an operation that was started with no caller is anyone's in its tenant.
    fn owns(&self, stored: &StoredOperation) -> bool {
        let anyone = operations::owner(&self.operations.tenant, None);
        stored.owner.is_some_and(|owner| self.caller.is_none() || owner == self.owner() || owner == anyone)
    }

    async fn find(&self, name: &str) -> Result<StoredOperation> {
        let found = self.operations.named(&[view::parse_name(name)?], |stored| self.owns(stored)).await;
        Ok(found
            .map_err(|error| self.failed(error))?
            .pop()
            .ok_or_else(|| Status::not_found("there is no such operation"))?)
    }

    /// Each of these methods is safe to repeat, so a COMMIT that is in doubt is like any other failure.
    fn failed(&self, error: DbError) -> Error {
        Error::refused(error.ignoring_commit().report_as_store_failure(self.method.name()))
    }
}
