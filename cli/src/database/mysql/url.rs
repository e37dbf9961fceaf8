//! Reading a MySQL or MariaDB URL as `mysql_async`, diesel, sqlx and MySQL's own clients spell it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use mysql_async::{Opts, OptsBuilder, UrlError};
use percent_encoding::percent_decode_str;

use crate::database::password;
use crate::database::tls::{Mode, Pem, Roots};

/// The parameters that `mysql_async` does not know, or does not obey. It would ignore `verify_ca` and
/// `verify_identity` without `require_ssl`.
#[derive(Default)]
pub struct Parameters {
    pub roots: Option<Roots>,
    pub certificate: Option<Pem>,
    pub key: Option<Pem>,
    pub built_in_roots: Option<bool>,
    pub server_name: Option<String>,
    pub connect_timeout: Option<i64>,
    socket: Option<String>,
    mode: Option<Mode>,
    require_ssl: Option<bool>,
    verify_ca: Option<bool>,
    verify_identity: Option<bool>,
}

/// What the driver makes of `url`, and the parameters that are left to us.
pub fn parse(url: &str) -> Result<(Opts, Parameters)> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    // Every driver reads a plus as a space.
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let mut parameters = Parameters::default();
    let mut for_the_driver = Vec::new();
    for pair in query.split('&') {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if !parameters.take(&decode(name), &decode(value))? {
            for_the_driver.push(pair);
        }
    }

    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let opts = Opts::from_url(&format!("mysql://{address}?{}", for_the_driver.join("&")));
    let opts = opts.map_err(|error| match error {
        UrlError::UnknownParameter { param } => anyhow!(
            "the URL's parameter `{}` is not one that diesel, mysql_async or sqlx knows: correct it or \
             remove it. The parameters for TLS are ssl-mode, ssl-ca, ssl-cert and ssl-key",
            password::strip_unparsed(&param, url)
        ),
        error => {
            anyhow!("the database's URL is not valid: {}", password::strip_unparsed(&error.to_string(), url))
        }
    })?;
    ensure!(opts.db_name().is_some(), "the database's URL names no database: end it with /NAME");
    Ok((OptsBuilder::from_opts(opts).socket(parameters.socket.take()).into(), parameters))
}

impl Parameters {
    /// Returns whether the parameter is one of ours.
    fn take(&mut self, name: &str, value: &str) -> Result<bool> {
        let invalid = || format!("the URL's {name} is not valid");
        let flag = || value.parse::<bool>().with_context(invalid).map(Some);
        match &*name.replace('-', "_") {
            "ssl_mode" | "sslmode" => self.mode = self.mode.max(Some(Mode::parse(value)?)),
            "ssl_ca" | "sslca" => self.roots = Some(Roots::named(value)),
            "ssl_cert" | "sslcert" => self.certificate = Some(Pem::new(value)),
            "ssl_key" | "sslkey" => self.key = Some(Pem::new(value)),
            "tls_sni_servername" => self.server_name = Some(value.to_owned()),
            "require_ssl" => self.require_ssl = self.require_ssl.max(flag()?),
            "verify_ca" => self.verify_ca = self.verify_ca.max(flag()?),
            "verify_identity" => self.verify_identity = self.verify_identity.max(flag()?),
            "built_in_roots" => self.built_in_roots = flag()?,
            "socket" | "unix_socket" => self.socket = Some(value.to_owned()),
            "connect_timeout" => self.connect_timeout = Some(value.parse().with_context(invalid)?),
            "password" => {
                bail!("the URL's password must come before its host, as in mysql://USER:PASSWORD@HOST/NAME")
            }
            // The program sets its own character set and time zone, keeps no statements, and loads no files.
            "charset"
            | "collation"
            | "timezone"
            | "time_zone"
            | "statement_cache_capacity"
            | "local_infile" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The strictest mode that the parameters ask for.
    pub fn mode(&self) -> Option<Mode> {
        let from_flags = match (self.require_ssl, self.verify_ca, self.verify_identity) {
            (Some(true), Some(false), None | Some(false)) => Some(Mode::Require),
            (Some(true), _, Some(false)) | (_, Some(true), Some(false)) => Some(Mode::VerifyCa),
            (Some(true), ..) | (_, Some(true), _) | (.., Some(true)) => Some(Mode::VerifyFull),
            (Some(false), ..) => Some(Mode::Disable),
            (None, ..) => None,
        };
        self.mode.max(from_flags)
    }
}
