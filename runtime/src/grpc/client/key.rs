//! Where a call's key comes from: the request, the enclosing scope, or a random UUID.

use prost::Message;
use tonic::{Code, Request, metadata::MetadataValue};
use uuid::Uuid;

use crate::base::header;
use crate::base::{Reason, Refusal, wire};
use crate::exec::rerun::can_run_again;
use crate::pipeline::{key::KeyFields, spec::Method};

tokio::task_local! {
    static SCOPE: String;
}

/// Runs `work` with `key` as the key of every call in it that goes to an idempotent method and has
/// none of its own.
///
/// A scope stands for one operation. The server keeps each method's keys apart, so the operation
/// can call several methods. A second call to the *same* method is a retry of the first: it is
/// replayed if the request is the same and refused with `KEY_REUSED` if not. To have it run, give
/// it a key or a scope of its own. Tasks that `work` spawns are outside the scope.
///
/// The key travels as metadata. Unless it is printable ASCII with no space at either end, the calls
/// fail with `KEY_INVALID` and are not sent.
///
/// ```ignore
/// onceward::with_key(order.id, async {
///     stock.reserve(items).await?;
///     payments.charge(total).await
/// })
/// .await?;
/// ```
pub fn with_key<F: IntoFuture>(key: impl Into<String>, work: F) -> impl Future<Output = F::Output> {
    SCOPE.scope(key.into(), work.into_future())
}

/// Gives the request a key if it has none and one is to be had. Says whether it now has one.
pub(super) fn provide(
    request: &mut Request<impl Message>,
    method: Method,
    mint: bool,
) -> Result<bool, Refusal> {
    let Some(dedup) = &method.spec().dedup else { return Ok(false) };
    if request.metadata().get_all(header::KEY).iter().any(|key| !key.is_empty())
        || has_field(request.get_ref(), dedup.key_field)
    {
        return Ok(true);
    }
    let scoped = SCOPE.try_with(String::clone).ok().filter(|key| !key.is_empty());
    if scoped.is_none() && can_run_again() && !method.spec().safe_to_retry {
        let message = request.get_ref().encode_to_vec();
        if !KeyFields::read(dedup, &message).is_ok_and(|fields| fields.validate_only) {
            return Err(needs_stable_key(method));
        }
    }
    let Some(key) = scoped.or_else(|| mint.then(|| Uuid::new_v4().to_string())) else {
        return Ok(false);
    };
    // HTTP/2 forbids space at either end of a value, and a proxy may trim it, merging two keys.
    let value = MetadataValue::try_from(&key).ok().filter(|_| key.trim_ascii() == key).ok_or_else(|| {
        Refusal::new(
            Reason::KeyInvalid,
            "a scope's key travels as metadata, so it must be printable ASCII with no space at either end",
        )
    })?;
    request.metadata_mut().insert(header::KEY, value);
    Ok(true)
}

/// The fault is the calling handler's. As `INVALID_ARGUMENT`, passed on by `?`, it would turn that handler's own caller down for good.
fn needs_stable_key(method: Method) -> Refusal {
    let fix = format!(
        "this code can run again, so its call of {} needs a key that is the same on each run, which a minted one is not. Make \
         the call in `reservation.remote(name, async |key| ..)` with that key, or send it through the outbox, or derive a key \
         from the work's own",
        method.name()
    );
    tracing::error!("{fix}");
    Refusal::new(Reason::KeyRequired, fix).with_code(Code::Internal)
}

/// Reads the field from the encoding, as the server will.
fn has_field(message: &impl Message, path: &[u32]) -> bool {
    !path.is_empty()
        && matches!(wire::find(&message.encode_to_vec(), path), Ok(Some(key)) if !key.value.is_empty())
}
