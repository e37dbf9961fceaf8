//! Connecting to MySQL and MariaDB.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use diesel_async::{AsyncMariadbConnection, AsyncMysqlConnection};
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, SslOpts};
use onceward::{Runtime, RuntimeBuilder};

use super::tls::{self, Mode, Tls};
use super::{Options, server};

/// As MySQL's own clients, diesel and `mysql_async` spell them. The last of those would ignore `verify_ca` and
/// `verify_identity` without `require_ssl`.
const TLS_PARAMETERS: &[&str] =
    &["ssl-mode", "ssl_mode", "sslmode", "ssl-ca", "ssl_ca", "require_ssl", "verify_ca", "verify_identity"];

pub async fn builder(options: &Options) -> Result<RuntimeBuilder<AsyncMysqlConnection>> {
    let (opts, mode) = configure(options)?;
    let connect = move || {
        let connecting = connect(opts.clone(), mode);
        async { Ok(AsyncMysqlConnection::try_from(connecting.await?).await?) }
    };
    Ok(Runtime::builder().database(server::pool(options, connect).await?))
}

pub async fn mariadb_builder(options: &Options) -> Result<RuntimeBuilder<AsyncMariadbConnection>> {
    let (opts, mode) = configure(options)?;
    let connect = move || {
        let connecting = connect(opts.clone(), mode);
        async { Ok(AsyncMariadbConnection::try_from(connecting.await?).await?) }
    };
    Ok(Runtime::builder().database(server::pool(options, connect).await?))
}

fn configure(options: &Options) -> Result<(OptsBuilder, Mode)> {
    let url = options.url()?;
    let (rest, parameters) = server::take_parameters(url, TLS_PARAMETERS);
    let rest = rest.strip_prefix("mariadb").map_or_else(|| rest.clone(), |rest| format!("mysql{rest}"));
    let opts = Opts::from_url(&rest).map_err(|error| server::bad_url(error, url))?;
    ensure!(opts.db_name().is_some(), "the database's URL names no database: end it with /NAME");

    let (mode, root) = read_tls(parameters)?;
    let mut tls = Tls::new(mode, options.root_certificate.clone().or(root))?;
    if opts.socket().is_some() {
        ensure!(tls.mode <= Mode::Prefer, "TLS cannot be used over a Unix socket: connect to a host");
        tls.mode = Mode::Disable;
    }
    let mode = tls.mode;
    let opts = OptsBuilder::from_opts(opts)
        .ssl_opts(ssl_opts(tls))
        // The driver would otherwise move to a local Unix socket, and leave TLS behind.
        .prefer_socket(false)
        // These two are as diesel-async sets them, which onceward's statements rely on.
        .stmt_cache_size(0)
        .client_found_rows(true);
    Ok((opts, mode))
}

/// The strictest mode that the parameters ask for, and their root certificate.
fn read_tls(parameters: Vec<(String, String)>) -> Result<(Option<Mode>, Option<PathBuf>)> {
    let (mut mode, mut root) = (None, None);
    let (mut required, mut verify_ca, mut verify_identity) = (None, None, None);
    for (name, value) in parameters {
        let flag =
            || value.parse::<bool>().with_context(|| format!("the URL's {name} is not valid")).map(Some);
        match &*name {
            "ssl-ca" | "ssl_ca" => root = Some(PathBuf::from(&value)),
            "require_ssl" => required = required.max(flag()?),
            "verify_ca" => verify_ca = verify_ca.max(flag()?),
            "verify_identity" => verify_identity = verify_identity.max(flag()?),
            _ => mode = mode.max(Some(Mode::parse(&value)?)),
        }
    }
    let from_flags = match (required, verify_ca, verify_identity) {
        (Some(true), Some(false), None | Some(false)) => Some(Mode::Require),
        (Some(true), _, Some(false)) | (_, Some(true), Some(false)) => Some(Mode::VerifyCa),
        (Some(true), ..) | (_, Some(true), _) | (.., Some(true)) => Some(Mode::VerifyFull),
        (Some(false), ..) => Some(Mode::Disable),
        (None, ..) => None,
    };
    Ok((mode.max(from_flags), root))
}

fn ssl_opts(Tls { mode, roots }: Tls) -> Option<SslOpts> {
    // The driver uses the process's provider. It is no error if there is one already.
    let _ = tls::provider().install_default();
    let verifies = mode >= Mode::VerifyCa;
    let opts = SslOpts::default()
        .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        // The driver fails with no roots at all, even if it is not to use them.
        .with_disable_built_in_roots(verifies)
        // Its switch for skipping only the host's name misses rustls's error, so `verify-ca` checks that too.
        .with_danger_accept_invalid_certs(!verifies);
    (mode != Mode::Disable).then_some(opts)
}

async fn connect(opts: OptsBuilder, mode: Mode) -> Result<Conn> {
    match Conn::new(opts.clone()).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if mode == Mode::Prefer => {
            Ok(Conn::new(opts.ssl_opts(None)).await?)
        }
        connected => Ok(connected?),
    }
}
