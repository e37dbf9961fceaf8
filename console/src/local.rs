//! Serving the console to whoever started it, and to nobody else on the machine or in their browser.
//!
//! The token keeps out the machine's other users. It is in the path and not in a cookie, since a browser sends a cookie of
//! `localhost` to every port there. The check of `Host` keeps out a web page whose own name has been pointed at 127.0.0.1.

use std::{fmt, future::ready, io, net::Ipv4Addr};

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::{header::HOST, request::Parts, uri::Authority};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use crate::{Access, Console};

/// A console that listens on loopback, from [`Console::listen_locally`].
pub struct Local {
    listener: TcpListener,
    routes: Router,
    url: String,
}

impl Local {
    pub(crate) async fn bind(console: Console, port: u16, access: Access) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let token = uuid::Uuid::new_v4().simple().to_string();
        let url = format!("http://{}/{token}/", listener.local_addr()?);
        let routes = console.router(move |request| {
            ready((is_for_loopback(&request) && has_token(&request, &token)).then(|| access.clone()))
        });
        let routes =
            Router::new().nest_service("/{token}", routes).fallback(async || crate::router::unauthorized());
        Ok(Self { listener, routes, url })
    }

    /// Its address, which holds a token. Treat it as a password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Serves until the future is dropped.
    ///
    /// # Errors
    ///
    /// If the listener fails.
    pub async fn serve(self) -> io::Result<()> {
        axum::serve(self.listener, self.routes).await
    }
}

/// Leaves the token out.
impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("listener", &self.listener).finish_non_exhaustive()
    }
}

/// Any port will do, since a tunnel may forward from another.
fn is_for_loopback(request: &Parts) -> bool {
    let host = request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        ["127.0.0.1", "localhost", "[::1]"].iter().any(|name| name.eq_ignore_ascii_case(host.host()))
    })
}

fn has_token(request: &Parts, token: &str) -> bool {
    let given = request.extensions.get::<OriginalUri>().and_then(|uri| uri.path().split('/').nth(1));
    given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
}
