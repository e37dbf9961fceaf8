//! Each call's `tenant` and `attempt`, and how they reach a relayed or a resumed call.

use std::error::Error;

use onceward::{Call, Delivery};
use tonic::{Request, Status};

const NAMES: [&str; 2] = ["tenant", "attempt"];

fn header(call: &Call, name: &str) -> Option<String> {
    Some(call.metadata().get(name)?.to_str().ok()?.to_owned())
}

pub fn tenant(call: &Call) -> Option<String> {
    header(call, "tenant")
}

/// What a resumed call writes is thus put down to the attempt that stored its request. If that attempt was told that it had
/// no effect, the checker sees the lie.
pub fn save(call: &Call) -> String {
    NAMES.map(|name| header(call, name).unwrap_or_default()).join(" ")
}

pub fn restore(saved: &[u8], request: &mut Request<()>) -> Result<(), Box<dyn Error + Send + Sync>> {
    for (name, value) in NAMES.into_iter().zip(str::from_utf8(saved)?.split(' ')) {
        request.metadata_mut().insert(name, value.parse()?);
    }
    Ok(())
}

/// The interceptor of a relay's client.
pub fn name_tenant(mut request: Request<()>) -> Result<Request<()>, Status> {
    let tenant = request.extensions().get::<Delivery>().and_then(|delivery| delivery.tenant()?.parse().ok());
    request
        .metadata_mut()
        .insert("tenant", tenant.ok_or_else(|| Status::internal("the call has no tenant"))?);
    Ok(request)
}
