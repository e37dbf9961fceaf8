//! Who logs in to which database, and how: the part of the driver's configuration that TLS does not decide.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::{Config, config::ChannelBinding};

use super::{hosts::Host, parameters::Parameters, passfile::Passfile};

/// It has no `Debug`, since it holds passwords.
pub struct Login {
    config: Config,
    passfile: Passfile,
}

impl Login {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        refuse_what_the_driver_lacks(parameters)?;
        let user = match parameters.text("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().context("no user is named: put one in the URL, or set PGUSER")?,
        };
        let application =
            parameters.text("application_name").or(parameters.text("fallback_application_name"));
        let mut config = Config::new();
        config
            .dbname(parameters.text("dbname").unwrap_or(&user))
            .user(user)
            .application_name(application.unwrap_or("onceward"))
            .channel_binding(channel_binding(parameters)?);
        if let Some(options) = parameters.server_options() {
            config.options(options);
        }
        set_keepalives(&mut config, parameters)?;
        let passfile = match parameters.text("password") {
            Some(password) => {
                config.password(password);
                Passfile::default()
            }
            None => Passfile::read(parameters),
        };
        Ok(Self { config, passfile })
    }

    /// The configuration for `host`, which may have a password of its own.
    pub fn at(&self, host: &Host) -> Config {
        let mut config = self.config.clone();
        let database = self.config.get_dbname().unwrap_or_default();
        let user = self.config.get_user().unwrap_or_default();
        if let Some(password) =
            self.passfile.find([host.name_in_passfile(), &host.port.to_string(), database, user])
        {
            config.password(password);
        }
        config.port(host.port);
        config
    }
}

fn refuse_what_the_driver_lacks(parameters: &Parameters) -> Result<()> {
    let refuse_unless = |name, harmless: &[&str], fix: &str| match parameters.get(name) {
        Some(given) if !harmless.iter().any(|value| value.eq_ignore_ascii_case(&given.value)) => {
            bail!("{given} cannot be obeyed: {fix}")
        }
        _ => Ok(()),
    };
    refuse_unless(
        "gssencmode",
        &["disable", "prefer"],
        "this program has no GSSAPI. Encrypt with gssencmode=disable and sslmode=verify-full",
    )?;
    refuse_unless("min_protocol_version", &["3.0"], "this program speaks only protocol 3.0. Set it to that")?;
    refuse_unless(
        "replication",
        &["0", "false", "off", "no"],
        "a connection for replication cannot run this program's statements. Remove it",
    )?;
    for key in ["scram_client_key", "scram_server_key"] {
        refuse_unless(
            key,
            &[],
            "this program logs in with a password or a certificate. Give one in its place",
        )?;
    }
    Ok(())
}

/// The driver answers whichever challenge the server sends, so it cannot obey `require_auth` by itself. But with
/// channel binding required it answers only SCRAM, which satisfies any list that allows SCRAM.
fn channel_binding(parameters: &Parameters) -> Result<ChannelBinding> {
    let choices = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    let binding = parameters.choice("channel_binding", &choices)?.unwrap_or(ChannelBinding::Prefer);
    let Some(methods) = parameters.get("require_auth") else { return Ok(binding) };
    let lists = |method| methods.value.split(',').any(|listed| listed == method);
    let allows_scram =
        if methods.value.starts_with('!') { !lists("!scram-sha-256") } else { lists("scram-sha-256") };
    ensure!(
        allows_scram && binding != ChannelBinding::Disable,
        "{methods} can be obeyed only if it allows scram-sha-256, and channel_binding is not disabled. Change \
         those, or remove it and authenticate the server with sslmode=verify-full"
    );
    Ok(ChannelBinding::Require)
}

/// A value of zero or less leaves the system's default.
fn set_keepalives(config: &mut Config, parameters: &Parameters) -> Result<()> {
    let positive = |name| -> Result<Option<u32>> {
        Ok(parameters.number::<i32>(name)?.filter(|number| *number > 0).map(i32::unsigned_abs))
    };
    config.keepalives(parameters.number::<i32>("keepalives")? != Some(0));
    if let Some(seconds) = positive("keepalives_idle")? {
        config.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = positive("keepalives_interval")? {
        config.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = positive("keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let Some(milliseconds) = positive("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    Ok(())
}
