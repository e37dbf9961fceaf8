//! Connecting to PostgreSQL, directly or through a pooler.

mod keywords;
mod verifier;

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use diesel::connection::CacheSize;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use onceward::{Runtime, RuntimeBuilder};
use rustls::ClientConfig;
use tokio_postgres::{Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::verifier::Verifier;
use super::tls::{self, Mode, Tls};
use super::{Options, server};

/// The driver knows only some values of the first, and not the second.
const TLS_PARAMETERS: &[&str] = &["sslmode", "sslrootcert"];

pub async fn builder(options: &Options) -> Result<RuntimeBuilder<AsyncPgConnection>> {
    let (config, tls) = configure(options)?;
    let connector = ClientConfig::builder_with_provider(tls::provider().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(tls)))
        .with_no_client_auth();
    let connector = MakeRustlsConnect::new(with_alpn(connector));
    let pool = server::pool(options, move || connect(config.clone(), connector.clone())).await?;

    let builder = options.schema.iter().fold(Runtime::builder().database(pool), RuntimeBuilder::schema);
    Ok(options.tenant_setting.iter().fold(builder, RuntimeBuilder::tenant_setting))
}

fn configure(options: &Options) -> Result<(Config, Tls)> {
    let url = options.url()?;
    let (rest, parameters) = if super::starts_with_keyword(url) {
        keywords::take(url, TLS_PARAMETERS)?
    } else {
        server::take_parameters(url, TLS_PARAMETERS)
    };
    let mut config: Config = rest.parse().map_err(|error| server::bad_url(error, url))?;
    // The driver's idea of where the query begins may differ from ours, so a mode that it has read counts too.
    let mut mode = (config.get_ssl_mode() == SslMode::Require).then_some(Mode::Require);
    let mut root = None;
    for (name, value) in parameters {
        match &*name {
            "sslmode" => mode = mode.max(Some(Mode::parse(&value)?)),
            _ => root = Some(PathBuf::from(value)),
        }
    }
    let tls = Tls::new(mode, options.root_certificate.clone().or(root))?;
    config.ssl_mode(match tls.mode {
        Mode::Disable => SslMode::Disable,
        Mode::Prefer => SslMode::Prefer,
        Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
    });
    if config.get_application_name().is_none() {
        config.application_name("onceward");
    }
    Ok((config, tls))
}

/// The server insists on this under `sslnegotiation=direct`.
fn with_alpn(mut config: ClientConfig) -> ClientConfig {
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config
}

/// A pooler in transaction mode may move us to another server connection between any two transactions. So no
/// prepared statement is kept, and the statements that set the connection up have a transaction around them.
async fn connect(config: Config, connector: MakeRustlsConnect) -> Result<AsyncPgConnection> {
    let (client, mut driver) = config.connect(connector).await?;
    tokio::select! {
        begun = client.batch_execute("BEGIN") => begun?,
        closed = &mut driver => {
            closed?;
            anyhow::bail!("the server closed the connection");
        }
    }
    let mut connection = AsyncPgConnection::try_from_client_and_connection(client, driver).await?;
    connection.batch_execute("COMMIT").await?;
    connection.set_prepared_statement_cache_size(CacheSize::Disabled);
    Ok(connection)
}
