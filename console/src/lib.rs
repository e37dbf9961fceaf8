//! A web console in which operators find, inspect and mend the calls of a service that uses [`onceward`].
//!
//! `onceward console` serves it on an operator's own machine. A service can also mount it, behind its own login:
//!
//! ```
//! use axum::{Router, http::request::Parts};
//! use onceward::admin::Admin;
//! use onceward_console::{Access, Console};
//!
//! /// What your own login layer has put in the request.
//! #[derive(Clone)]
//! struct User {
//!     name: String,
//!     is_on_call: bool,
//! }
//!
//! fn routes(admin: Admin) -> Router {
//!     let console = Console::new(admin).router(async |request: Parts| {
//!         let user = request.extensions.get::<User>()?;
//!         Some(Access::read_only(&user.name).may_change(user.is_on_call))
//!     });
//!     Router::new().nest_service("/onceward", console)
//! }
//! ```
//!
//! Its pages are rendered on the server, and load nothing from anywhere else. Their links are relative, so it works under any path.

mod access;
mod html;
mod jobs;
mod local;
mod pages;
mod router;
mod snapshot;
#[doc(hidden)]
pub mod views;

use std::{fmt, io, sync::Arc};

use axum::{Router, http::request::Parts};
use onceward::admin::Admin;

pub use self::access::Access;
pub use self::local::Local;
use self::views::descriptors::Decoder;

/// A console that is yet to be served.
///
/// It serves four requests at a time, each with one connection of the pool. The overview's counts take two more, and read whole tables, so all who
/// look share one count. A bulk action takes another, and runs in the process that was asked. If that stops, start the action again.
#[must_use]
pub struct Console {
    admin: Admin,
    decoder: Decoder,
}

impl Console {
    /// A console for what `admin` can see.
    pub fn new(admin: Admin) -> Self {
        Self { admin: admin.without_outbox_payloads(), decoder: Decoder::default() }
    }

    /// Decodes requests and replies with this encoded `FileDescriptorSet`, for those who [may see payloads](Access::may_see_payloads).
    ///
    /// # Errors
    ///
    /// If `bytes` are not a descriptor set that has all of its imports.
    pub fn descriptor_set(self, bytes: &[u8]) -> io::Result<Self> {
        Ok(self
            .decoder(Decoder::new(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?))
    }

    #[doc(hidden)]
    pub fn decoder(self, decoder: Decoder) -> Self {
        Self { decoder, ..self }
    }

    /// The console's routes. `authorize` is asked about every request, and one that it gives no [`Access`] is answered with 401.
    ///
    /// There is no way to get them without an authorizer:
    ///
    /// ```compile_fail,E0061
    /// # fn routes(admin: onceward::admin::Admin) -> axum::Router {
    /// onceward_console::Console::new(admin).router()
    /// # }
    /// ```
    pub fn router<F>(self, authorize: impl Fn(Parts) -> F + Send + Sync + 'static) -> Router
    where
        F: Future<Output = Option<Access>> + Send + 'static,
    {
        router::new(self, Arc::new(move |request| Box::pin(authorize(request))))
    }

    /// Listens on this `port` of 127.0.0.1, or on a free one if that is zero. Whoever has the [address](Local::url) has `access`.
    ///
    /// # Errors
    ///
    /// If the port cannot be bound.
    pub async fn listen_locally(self, port: u16, access: Access) -> io::Result<Local> {
        Local::bind(self, port, access).await
    }
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console").finish_non_exhaustive()
    }
}
