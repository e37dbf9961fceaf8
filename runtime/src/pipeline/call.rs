//! What the user's hooks and handlers can learn about a call.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::{Extensions, Request, metadata::MetadataMap};

use super::spec::Method;

/// A call, as the [tenant](crate::RuntimeBuilder::tenant), [caller](crate::RuntimeBuilder::caller) and
/// [authorize](crate::RuntimeBuilder::authorize) hooks see it.
pub struct Call {
    pub(crate) method: Method,
    pub(crate) metadata: MetadataMap,
    pub(crate) extensions: Extensions,
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) message: Option<Box<dyn Any + Send + Sync>>,
}

impl Call {
    pub(crate) fn new<T>(method: Method, request: Request<T>) -> (Self, T) {
        let (metadata, extensions, message) = request.into_parts();
        (Self { method, metadata, extensions, tenant: None, message: None }, message)
    }

    /// The handler's request. The handler is stopped at `stop`.
    pub(crate) fn into_request<T>(mut self, message: T, stop: Option<Instant>) -> Request<T> {
        self.extensions.insert(Context { stop, tenant: self.tenant });
        Request::from_parts(self.metadata, self.extensions, message)
    }

    /// The method that is called. Compare it with the generated constants.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The caller's metadata.
    pub fn metadata(&self) -> &MetadataMap {
        &self.metadata
    }

    /// What interceptors and layers have added, such as who the caller is.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// The name that the tenant hook gave. A single-tenant runtime has none.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// The request, if it is a `T`. Only the authorize hook is shown it, and a stream of requests has no single one.
    pub fn message<T: 'static>(&self) -> Option<&T> {
        self.message.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("method", &self.method)
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}

/// A request's extension that names its tenant, in place of the [tenant hook](crate::RuntimeBuilder::tenant).
///
/// It is for calls from within the process, such as from a webhook, through a client around the server's own
/// type. Extensions do not travel, so no caller on the network can set it. A single-tenant runtime refuses the call.
///
/// ```
/// let mut request = tonic::Request::new(());
/// request.extensions_mut().insert(onceward::Tenant::new("acme"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant(pub(crate) Arc<str>);

impl Tenant {
    /// A name is 1 to 255 bytes with no NUL. Any other names no tenant.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(name.into())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub stop: Option<Instant>,
    pub tenant: Option<Arc<str>>,
}

/// What a handler can ask of its request. A test gives the answers through [`testing`](crate::testing).
///
/// ```
/// use onceward::RequestExt;
///
/// fn pass_on<T>(ours: &tonic::Request<T>, theirs: &mut tonic::Request<T>) {
///     if let Some(left) = ours.time_left() {
///         theirs.set_timeout(left);
///     }
/// }
/// ```
pub trait RequestExt: Sealed {
    /// How long until the handler is stopped. In a keyed call that is at the method's timeout, and
    /// otherwise at the caller's deadline if that comes first.
    fn time_left(&self) -> Option<Duration>;

    /// The name that the tenant hook gave. A single-tenant runtime has none.
    fn tenant(&self) -> Option<&str>;
}

impl<T> RequestExt for Request<T> {
    fn time_left(&self) -> Option<Duration> {
        Some(self.extensions().get::<Context>()?.stop? - Instant::now())
    }

    fn tenant(&self) -> Option<&str> {
        self.extensions().get::<Context>()?.tenant.as_deref()
    }
}

/// Keeps users from implementing our extension traits.
pub trait Sealed {}

impl<T> Sealed for tonic::Request<T> {}
impl<T> Sealed for tonic::Response<T> {}
