//! Who is calling. This is an ordinary tonic interceptor, and runs before onceward.

use tonic::{Request, Status};

/// The authenticated caller.
#[derive(Clone)]
pub struct Caller {
    pub tenant: String,
    pub user: String,
}

/// Takes the bearer token for the tenant's name, and gives each tenant one user. A real service verifies the token here.
pub fn authenticate(mut request: Request<()>) -> Result<Request<()>, Status> {
    let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
    let Some(tenant) = header.and_then(|value| value.strip_prefix("Bearer ")) else {
        return Err(Status::unauthenticated("send `authorization: Bearer <tenant>`"));
    };
    let caller = Caller { tenant: tenant.to_owned(), user: "owner".to_owned() };
    request.extensions_mut().insert(caller);
    Ok(request)
}

/// The tenant of a request that `authenticate` has passed.
pub fn tenant<T>(request: &Request<T>) -> Result<String, Status> {
    let caller = request.extensions().get::<Caller>();
    caller.map(|caller| caller.tenant.clone()).ok_or_else(|| Status::unauthenticated("no caller"))
}
