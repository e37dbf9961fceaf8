//! Connecting to MySQL and MariaDB.

mod url;

use anyhow::{Context, Error, Result, bail, ensure};
use diesel::ConnectionResult;
use diesel_async::{AsyncMariadbConnection, AsyncMysqlConnection};
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use onceward::RuntimeBuilder;
use rustls::{CertificateError, pki_types::CertificateDer, sign::CertifiedKey};

use self::url::Parameters;
use super::Options;
use super::server::{self, Failure, TimeLimit};
use super::tls::{self, Mode, Pem, Tls};

pub async fn builder(
    base: RuntimeBuilder,
    options: &Options,
) -> Result<RuntimeBuilder<AsyncMysqlConnection>> {
    let connector = Connector::new(options)?;
    let connect = move || connector.clone().connect(AsyncMysqlConnection::try_from);
    Ok(base.database(server::pool(options, connect).await?))
}

pub async fn mariadb_builder(
    base: RuntimeBuilder,
    options: &Options,
) -> Result<RuntimeBuilder<AsyncMariadbConnection>> {
    let connector = Connector::new(options)?;
    let connect = move || connector.clone().connect(AsyncMariadbConnection::try_from);
    Ok(base.database(server::pool(options, connect).await?))
}

#[derive(Clone)]
struct Connector {
    opts: OptsBuilder,
    ssl: Option<SslOpts>,
    mode: Mode,
    limit: TimeLimit,
}

impl Connector {
    fn new(options: &Options) -> Result<Self> {
        let (opts, mut parameters) = url::parse(options.url()?)?;
        let names_roots = options.root_certificate.is_some() || parameters.roots.is_some();
        let mut tls = Tls::new(options, parameters.mode(), parameters.roots.take())?;
        ensure!(
            tls.mode < Mode::VerifyCa || names_roots || parameters.built_in_roots != Some(false),
            "the URL's built_in_roots=false leaves no authority to trust: pass --root-certificate"
        );
        if opts.socket().is_some() {
            ensure!(tls.mode <= Mode::Prefer, "TLS cannot be used over a Unix socket: connect to a host");
            tls = Tls::DISABLED;
        }
        let opts = OptsBuilder::from_opts(opts)
            // The driver would otherwise move to a local Unix socket, and leave TLS behind.
            .prefer_socket(false)
            // These two are as diesel-async sets them, which onceward's statements rely on.
            .stmt_cache_size(0)
            .client_found_rows(true);
        let ssl = ssl_opts(&tls, &parameters)?;
        Ok(Self { opts, ssl, mode: tls.mode, limit: TimeLimit::new(options, parameters.connect_timeout) })
    }

    /// `set_up` makes a diesel connection of the driver's.
    async fn connect<C, F>(self, set_up: fn(Conn) -> F) -> Result<C, Failure>
    where
        F: Future<Output = ConnectionResult<C>>,
    {
        let connected = self.limit.run(async { Ok(set_up(self.negotiate().await?).await?) }).await;
        connected.map_err(|error| Failure { reason: server::describe(&error), fix: fix(&error) })
    }

    /// A service whose URL does not mention TLS uses none. So unless TLS is required, TLS that cannot be had must
    /// not keep this program out.
    async fn negotiate(&self) -> Result<Conn> {
        let error = match self.open(self.ssl.clone()).await {
            Ok(connection) => return Ok(connection),
            Err(error) => Error::from(error),
        };
        if self.mode == Mode::VerifyCa && tls::cause(&error).is_some_and(is_for_another_name) {
            return Ok(self.open(self.ssl.clone().map(with_any_name)).await?);
        }
        let has_no_tls = matches!(driver_error(&error), Some(DriverError::NoClientSslFlagFromServer));
        if self.mode >= Mode::Require || !(has_no_tls || tls::cause(&error).is_some()) {
            return Err(error);
        }
        match (self.open(None).await, tls::cause(&error)) {
            (Ok(connection), None) => Ok(connection),
            (Ok(connection), Some(cause)) => {
                tls::warn_of_plain_text(cause);
                Ok(connection)
            }
            (Err(plain), None) => Err(plain.into()),
            (Err(plain), Some(_)) => Err(error.context(format!("without TLS: {plain}; with TLS"))),
        }
    }

    async fn open(&self, ssl: Option<SslOpts>) -> mysql_async::Result<Conn> {
        Conn::new(self.opts.clone().ssl_opts(ssl)).await
    }
}

fn is_for_another_name(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))
}

/// Has the driver check the certificate's authority and not its name. The certificate that MySQL makes for itself
/// names no host.
///
/// The driver forgives an error whose text has `NotValidForName`, which rustls no longer writes. But rustls does
/// quote the name that it expected. That name also goes out as SNI, on which a proxy may route, so the host's real
/// name is tried first.
fn with_any_name(ssl: SslOpts) -> SslOpts {
    ssl.with_danger_skip_domain_validation(true)
        .with_danger_tls_hostname_override(Some("NotValidForName.invalid"))
}

fn ssl_opts(Tls { mode, roots }: &Tls, parameters: &Parameters) -> Result<Option<SslOpts>> {
    if *mode == Mode::Disable {
        return Ok(None);
    }
    // The driver uses the process's provider. It is no error if there is one already.
    let _ = tls::provider().install_default();
    let identity = match (&parameters.certificate, &parameters.key) {
        (None, None) => None,
        (Some(certificate), key) => Some(identity(certificate, key.as_ref().unwrap_or(certificate))?),
        (None, Some(_)) => bail!("the URL has ssl-key, and so needs ssl-cert"),
    };
    let verifies = *mode >= Mode::VerifyCa;
    let opts = SslOpts::default()
        .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        // The driver fails with no roots at all, even if it is not to use them.
        .with_disable_built_in_roots(verifies)
        .with_danger_accept_invalid_certs(!verifies)
        .with_danger_tls_hostname_override(parameters.server_name.clone())
        .with_client_identity(identity);
    Ok(Some(opts))
}

/// The pair is checked here, since under `prefer` the driver's refusal of it would pass for the server's.
fn identity(certificate: &Pem, key: &Pem) -> Result<ClientIdentity> {
    let chain = certificate.all::<CertificateDer>("client certificate")?;
    CertifiedKey::from_der(chain, key.key()?, &tls::provider()).with_context(|| {
        format!("the client certificate {certificate} must be X.509 version 3, and be for the key {key}")
    })?;
    let source = |pem: &Pem| match pem {
        Pem::File(path) => path.clone().into(),
        Pem::Text(text) => text.clone().into_bytes().into(),
    };
    Ok(ClientIdentity::new(source(certificate), source(key)))
}

fn driver_error(error: &Error) -> Option<&DriverError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

fn fix(error: &Error) -> &'static str {
    if let Some(cause) = tls::cause(error) {
        return tls::fix(cause);
    }
    match driver_error(error) {
        Some(DriverError::NoClientSslFlagFromServer) => "Turn TLS on in the server, or do not require it",
        Some(DriverError::CleartextPluginDisabled) => {
            "The account sends its password as it is: require TLS, and add enable_cleartext_plugin=true to the URL"
        }
        Some(DriverError::UnknownAuthPlugin { .. } | DriverError::MysqlOldPasswordDisabled) => {
            "Use an account that logs in with caching_sha2_password, mysql_native_password, ed25519 or parsec"
        }
        _ if error.chain().any(<dyn std::error::Error>::is::<mysql_async::ServerError>) => {
            "Check the URL's user, password and database, and whether the account needs TLS or a client certificate"
        }
        _ => server::CHECK_THE_URL,
    }
}
