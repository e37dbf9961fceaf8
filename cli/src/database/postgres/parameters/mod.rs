//! Gathering a connection's parameters as libpq does: the URL first, then the service file, then the environment.

mod keywords;
mod service;
mod url;

use std::collections::HashMap;
use std::env::{self, VarError};
use std::{fmt, str::FromStr};

use anyhow::{Context, Result, bail};

use crate::database::{password, tls::Mode};

/// Every keyword of libpq, with the variable that supplies it if there is one.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("service", Some("PGSERVICE")),
    // Which server.
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("requirepeer", Some("PGREQUIREPEER")),
    // Logging in.
    ("user", Some("PGUSER")),
    ("dbname", Some("PGDATABASE")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("replication", None),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    // TLS.
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    // Without effect. The program speaks protocol 3.0 in UTF-8, has no load to balance, and neither compresses TLS
    // nor logs its keys.
    ("max_protocol_version", None),
    ("client_encoding", None),
    ("load_balance_hosts", None),
    ("sslcompression", None),
    ("sslkeylogfile", None),
    // Without effect, since they matter only for an encrypted key or to a server that asks for GSSAPI or OAuth.
    // Each of those is an error of its own.
    ("sslpassword", None),
    ("krbsrvname", None),
    ("gsslib", None),
    ("gssdelegation", None),
    ("oauth_issuer", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_scope", None),
    ("oauth_ca_file", None),
];

/// An empty value stands for the default, except in these. There it would quietly turn a check off.
const NEVER_EMPTY: &[&str] =
    &["sslmode", "channel_binding", "gssencmode", "sslcertmode", "target_session_attrs"];

fn keyword(name: &str) -> Option<&'static str> {
    KEYWORDS.iter().map(|(keyword, _)| *keyword).find(|keyword| *keyword == name)
}

/// It has no `Debug`, since it may hold a password.
#[derive(Default)]
pub struct Parameters {
    given: HashMap<&'static str, Parameter>,
    /// From sqlx's `options[NAME]=VALUE`, which adds to `options` wherever that comes from.
    settings: Vec<String>,
}

impl Parameters {
    /// `text` is a URL or a keyword string.
    pub fn gather(text: &str) -> Result<Self> {
        let pairs = match text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")) {
            Some(rest) => url::parse(rest)?,
            None => keywords::parse(text)?,
        };
        let mut parameters = Self::default();
        for (name, value) in pairs {
            parameters.set_from_url(&name, &value).with_context(|| {
                format!(
                    "the URL's parameter `{}` is not one that libpq, sqlx or tokio-postgres knows: correct it or \
                     remove it",
                    password::strip_unparsed(&name, text)
                )
            })?;
        }

        let service = parameters.given.get("service").map(|service| service.value.clone());
        if let Some(service) = service.or(variable("PGSERVICE")?) {
            for (name, value) in service::find(&service)? {
                parameters.fall_back(&name, value, Source::Service);
            }
        }
        for &(keyword, name) in KEYWORDS {
            if let Some(name) = name
                && let Some(value) = variable(name)?
            {
                parameters.fall_back(keyword, value, Source::Variable(name));
            }
        }
        if variable("PGREQUIRESSL")?.is_some_and(|value| value.starts_with('1')) {
            parameters.fall_back("sslmode", "require".to_owned(), Source::Variable("PGREQUIRESSL"));
        }
        Ok(parameters)
    }

    /// Takes each driver's spelling, and returns `None` for an unknown name. As a rule, the last value counts.
    fn set_from_url(&mut self, name: &str, value: &str) -> Option<()> {
        if let Some(setting) = name.strip_prefix("options[").and_then(|name| name.strip_suffix(']')) {
            let setting = format!("{setting}={value}").replace('\\', r"\\").replace(' ', r"\ ");
            self.settings.push(format!("-c {setting}"));
            return Some(());
        }
        let (name, value) = match (name, value) {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            ("requiressl", "0") => ("sslmode", "prefer"),
            ("ssl-mode", _) => ("sslmode", value),
            ("ssl-root-cert" | "ssl-ca", _) => ("sslrootcert", value),
            ("ssl-cert", _) => ("sslcert", value),
            ("ssl-key", _) => ("sslkey", value),
            ("keepalives_retries", _) => ("keepalives_count", value),
            // The program keeps no prepared statements.
            ("statement-cache-capacity", _) => return Some(()),
            other => other,
        };
        let keyword = keyword(name)?;
        let value = match self.given.get(keyword) {
            // sqlx keeps them all, and any of them may set the search path.
            Some(earlier) if keyword == "options" => format!("{} {value}", earlier.value),
            // In libpq `sslmode=verify-full&ssl=true` checks nothing, but sqlx reads only the first of those.
            Some(earlier) if keyword == "sslmode" && is_stricter(&earlier.value, value) => return Some(()),
            _ => value.to_owned(),
        };
        self.given.insert(keyword, Parameter { keyword, value, source: Source::Url });
        Some(())
    }

    fn fall_back(&mut self, name: &str, value: String, source: Source) {
        if let Some(keyword) = keyword(name) {
            self.given.entry(keyword).or_insert(Parameter { keyword, value, source });
        }
    }

    pub fn get(&self, name: &str) -> Option<&Parameter> {
        debug_assert!(keyword(name).is_some(), "{name} is not a keyword");
        self.given.get(name).filter(|given| !given.value.is_empty() || NEVER_EMPTY.contains(&name))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(|given| &*given.value)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |given: &Parameter| {
            given.value.trim().parse().ok().with_context(|| format!("{given} must be a whole number"))
        };
        self.get(name).map(parse).transpose()
    }

    /// The meaning that `choices` gives to the parameter's value.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.get(name) else { return Ok(None) };
        if let Some((_, meaning)) =
            choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&given.value))
        {
            return Ok(Some(*meaning));
        }
        let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
        bail!("{given} must be one of {}", names.join(", "))
    }

    /// The command line for the server's process, such as `-c search_path=shop`.
    pub fn server_options(&self) -> Option<String> {
        let all: Vec<_> =
            self.text("options").into_iter().chain(self.settings.iter().map(|it| &**it)).collect();
        (!all.is_empty()).then(|| all.join(" "))
    }
}

/// It displays as where the operator can find it. The value is left out: a misplaced password could be in any.
pub struct Parameter {
    keyword: &'static str,
    pub value: String,
    source: Source,
}

enum Source {
    Url,
    Service,
    Variable(&'static str),
}

impl Parameter {
    pub fn is_from_url(&self) -> bool {
        matches!(self.source, Source::Url)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Source::Url => write!(f, "the URL's {}", self.keyword),
            Source::Service => write!(f, "the service file's {}", self.keyword),
            Source::Variable(name) => f.write_str(name),
        }
    }
}

fn is_stricter(mode: &str, other: &str) -> bool {
    matches!((Mode::parse(mode), Mode::parse(other)), (Ok(mode), Ok(other)) if mode > other)
}

/// An empty variable counts as one that is not set.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{name} must be UTF-8"),
    }
}
