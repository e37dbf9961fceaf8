//! Trying each address of each host, with TLS and without as `sslmode` allows, until a server will do.
//!
//! The driver can try several hosts itself, but with one password for all, and no limit on a server that accepts
//! the connection and then says nothing.

use std::sync::{Arc, OnceLock};

use anyhow::{Error, Result, bail, ensure};
use diesel::connection::CacheSize;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Config, SimpleQueryMessage};

use super::hosts::{Host, Role};
use super::{login::Login, parameters::Parameters, tls::Encryption};
use crate::database::Options;
use crate::database::server::{self, Failure, TimeLimit};
use crate::database::tls;

pub struct Connector {
    hosts: Vec<Host>,
    roles: &'static [Role],
    login: Login,
    encryption: Encryption,
    limit: TimeLimit,
    /// How the first connection was made. Later ones go the same way, so that a command talks to one server.
    chosen: OnceLock<(Config, Role)>,
}

impl Connector {
    pub fn new(options: &Options) -> Result<Self> {
        let parameters = Parameters::gather(options.url()?)?;
        let hosts = Host::all(&parameters)?;
        Ok(Self {
            roles: Role::wanted(&parameters)?,
            login: Login::new(&parameters)?,
            encryption: Encryption::new(options, &parameters, &hosts)?,
            limit: TimeLimit::new(options, parameters.number("connect_timeout")?),
            hosts,
            chosen: OnceLock::new(),
        })
    }

    pub async fn connect(self: Arc<Self>) -> Result<AsyncPgConnection, Failure> {
        if let Some((config, role)) = self.chosen.get() {
            let connected = self.limit.run(self.open(config, *role)).await;
            return connected.map_err(|error| Failure { reason: server::describe(&error), fix: fix(&error) });
        }
        let mut failures = Vec::new();
        for &role in self.roles {
            failures.clear();
            for host in &self.hosts {
                let mut errors = Vec::new();
                if let Some(connection) = self.try_host(host, role, &mut errors).await {
                    return Ok(connection);
                }
                failures.extend(errors.into_iter().map(|error| (host, error)));
            }
        }
        Err(summarize(&failures))
    }

    /// Adds the error of each failed attempt to `errors`.
    async fn try_host(&self, host: &Host, role: Role, errors: &mut Vec<Error>) -> Option<AsyncPgConnection> {
        let addresses =
            self.limit.run(self.addresses(host)).await.map_err(|error| errors.push(error)).ok()?;
        for mut config in addresses {
            let mut tls_failure = None;
            for &mode in self.encryption.attempts(host) {
                self.encryption.apply(mode, &mut config);
                let error = match self.limit.run(self.open(&config, role)).await {
                    Ok(connection) => {
                        tls_failure.inspect(tls::warn_of_plain_text);
                        self.chosen.get_or_init(|| (config, role));
                        return Some(connection);
                    }
                    Err(error) => error,
                };
                tls_failure = tls::cause(&error).cloned();
                let goes_on = other_mode_may_help(mode, &error);
                errors.push(error);
                if !goes_on {
                    break;
                }
            }
        }
        None
    }

    /// A configuration for each address that `host` has.
    async fn addresses(&self, host: &Host) -> Result<Vec<Config>> {
        let mut config = self.login.at(host);
        #[cfg(unix)]
        if host.is_socket() {
            config.host_path(
                host.name.strip_prefix('@').map_or_else(|| host.name.clone(), |name| format!("\0{name}")),
            );
            return Ok(vec![config]);
        }
        let addresses = match host.address {
            Some(address) => vec![address],
            None => tokio::net::lookup_host((&*host.name, host.port)).await?.map(|it| it.ip()).collect(),
        };
        config.host(&host.name);
        Ok(addresses.into_iter().map(|address| config.clone().hostaddr(address).clone()).collect())
    }

    /// A pooler in transaction mode may move us to another server connection between any two transactions. So no
    /// prepared statement is kept, and the statements that set the connection up have a transaction around them.
    async fn open(&self, config: &Config, role: Role) -> Result<AsyncPgConnection> {
        let (client, mut driver) = config.connect(self.encryption.connector()).await?;
        let begin = format!("BEGIN; {}", role.query());
        let answers = tokio::select! {
            answers = client.simple_query(&begin) => answers?,
            closed = &mut driver => {
                closed?;
                bail!("the server closed the connection");
            }
        };
        ensure!(
            answers.iter().any(|answer| matches!(answer, SimpleQueryMessage::Row(_))),
            "the server is not of the kind that target_session_attrs asks for"
        );
        let mut connection = AsyncPgConnection::try_from_client_and_connection(client, driver).await?;
        connection.batch_execute("COMMIT").await?;
        connection.set_prepared_statement_cache_size(CacheSize::Disabled);
        Ok(connection)
    }
}

fn refusal(error: &Error) -> Option<&DbError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

/// Whether an attempt in `mode` may have failed because it did, or did not, use TLS. Unlike libpq, this does not
/// send a wrong password a second time in plain text.
fn other_mode_may_help(mode: SslMode, error: &Error) -> bool {
    match refusal(error) {
        Some(refusal) => {
            mode == SslMode::Disable || *refusal.code() == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
        }
        None => tls::cause(error).is_some(),
    }
}

/// Every distinct reason, and the first fix that is particular to one.
fn summarize(failures: &[(&Host, Error)]) -> Failure {
    let mut reasons: Vec<_> =
        failures.iter().map(|(host, error)| format!("{host}: {}", server::describe(error))).collect();
    reasons.dedup();
    let fix = failures.iter().map(|(_, error)| fix(error)).find(|fix| *fix != server::CHECK_THE_URL);
    Failure { reason: reasons.join("; "), fix: fix.unwrap_or(server::CHECK_THE_URL) }
}

fn fix(error: &Error) -> &'static str {
    if let Some(cause) = tls::cause(error) {
        return tls::fix(cause);
    }
    if refusal(error).is_some() {
        return "Check the user, the password, the database and sslmode, which PG variables can also set";
    }
    // The driver tells its own errors apart only by their text.
    let text = server::describe(error);
    if text.contains("password missing") {
        "Give the password in the URL, in PGPASSWORD or in ~/.pgpass"
    } else if text.contains("unsupported authentication") || text.contains("unsupported SASL") {
        "This program has no GSSAPI, SSPI or OAuth: use a role that logs in with a password or a certificate"
    } else if text.contains("channel binding") {
        "In this program require_auth and channel_binding=require need TLS, and a role that logs in with scram-sha-256"
    } else if text.contains("does not support TLS") {
        "Turn TLS on in the server, or lower sslmode or PGSSLMODE and name no root certificate"
    } else {
        server::CHECK_THE_URL
    }
}
