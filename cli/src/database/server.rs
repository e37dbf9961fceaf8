//! What connecting to any database server takes: a URL's parameters, and a pool that fails quickly.

use anyhow::{Error, Result, anyhow};
use deadpool::managed::Manager;
use diesel::ConnectionError;
use diesel_async::AsyncConnection;
use diesel_async::pooled_connection::deadpool::{Pool, PoolError};
use diesel_async::pooled_connection::{self, AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod};
use percent_encoding::percent_decode_str;

use super::{Options, password};

/// Splits the parameters with these `names` off `url`, since its driver does not know them.
pub fn take_parameters(url: &str, names: &[&str]) -> (String, Vec<(String, String)>) {
    // A password may hold a question mark, so the query is looked for after the host's `@`.
    let authority = url.find("://").map_or(0, |scheme| scheme + 3);
    let path = url[authority..].find('/').map_or(url.len(), |slash| authority + slash);
    let host = url[..path].find('@').unwrap_or(0);
    let Some(mark) = url[host..].find('?').map(|mark| host + mark) else {
        return (url.to_owned(), Vec::new());
    };

    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (mut kept, mut taken) = (Vec::new(), Vec::new());
    for parameter in url[mark + 1..].split('&') {
        match parameter.split_once('=') {
            Some((name, value)) if names.contains(&&*decode(name)) => {
                taken.push((decode(name), decode(value)));
            }
            _ => kept.push(parameter),
        }
    }
    let separator = if kept.is_empty() { "" } else { "?" };
    (format!("{}{separator}{}", &url[..mark], kept.join("&")), taken)
}

/// For a URL that the driver cannot parse.
pub fn bad_url(error: impl Into<Error>, url: &str) -> Error {
    anyhow!("the database's URL is not valid: {}", password::strip_unparsed(&describe(&error.into()), url))
}

/// A pool that `connect` fills. The first connection is made here, so that its error is the driver's own.
pub async fn pool<C, F>(options: &Options, connect: impl Fn() -> F + Send + Sync + 'static) -> Result<Pool<C>>
where
    C: AsyncConnection + 'static,
    F: Future<Output = Result<C>> + Send + 'static,
    AsyncDieselConnectionManager<C>: Manager<Type = C, Error = pooled_connection::PoolError>,
{
    let limit = options.connect_timeout;
    let mut config = ManagerConfig::default();
    // A ping outside a transaction can fail behind a pooler, and these connections are only seconds old.
    config.recycling_method = RecyclingMethod::Fast;
    config.custom_setup = Box::new(move |_| {
        let connecting = tokio::time::timeout(limit, connect());
        Box::pin(async move {
            let silence = || anyhow!("no answer in {limit:?}, which --connect-timeout can raise");
            let connected = connecting.await.unwrap_or_else(|_| Err(silence()));
            connected.map_err(|error| ConnectionError::BadConnection(describe(&error)))
        })
    });
    let pool =
        Pool::builder(AsyncDieselConnectionManager::new_with_config("", config)).max_size(2).build()?;
    let reason = match pool.get().await {
        Ok(_) => return Ok(pool),
        Err(PoolError::Backend(pooled_connection::PoolError::ConnectionError(error))) => error.to_string(),
        Err(error) => error.to_string(),
    };
    let fix = if reason.contains("certificate") {
        "Check the host's name, and pass the certificate of the server's authority as --root-certificate"
    } else {
        "Check the database's URL, and that the server is up"
    };
    Err(anyhow!("cannot connect to the database: {}. {fix}", password::strip(&reason, options.url()?)))
}

/// An error with its causes. Some drivers' messages already quote theirs.
fn describe(error: &Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
