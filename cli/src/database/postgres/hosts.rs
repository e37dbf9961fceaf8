//! The servers that a connection's parameters list, and which kind of server will do.

use std::{fmt, net::IpAddr, path::Path};

use anyhow::{Context, Result, bail, ensure};

use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;

/// Where builds of PostgreSQL put their socket. libpq has one of these compiled in, and sqlx looks in each.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Host {
    /// A name, an address or a socket's folder.
    pub name: String,
    /// From `hostaddr`: where to connect, in place of what `name` resolves to.
    pub address: Option<IpAddr>,
    pub port: u16,
    is_default: bool,
}

impl Host {
    /// The lists `host`, `hostaddr` and `port`, paired up.
    pub fn all(parameters: &Parameters) -> Result<Vec<Self>> {
        let list = |name| parameters.text(name).map_or_else(Vec::new, |text| text.split(',').collect());
        let names = list("host");
        let addresses = list("hostaddr");
        let ports = list("port");
        let count = names.len().max(addresses.len()).max(1);
        ensure!(
            names.is_empty() || addresses.is_empty() || names.len() == addresses.len(),
            "host and hostaddr, or PGHOST and PGHOSTADDR, must list the same number of servers"
        );
        ensure!(
            ports.len() <= 1 || ports.len() == count,
            "port or PGPORT must list one port, or one for each host"
        );

        let host = |index: usize| {
            let address = entry(&addresses, index).map(str::parse).transpose().ok();
            let address = address.context("hostaddr or PGHOSTADDR must list IP addresses")?;
            let port = entry(&ports, if ports.len() == 1 { 0 } else { index });
            let port = port.map_or(Ok(DEFAULT_PORT), str::parse).ok();
            let port = port.context("port or PGPORT must list numbers up to 65535")?;
            Ok(Self::new(entry(&names, index), address, port))
        };
        let hosts = (0..count).map(host).collect::<Result<Vec<_>>>()?;
        if let Some(peer) = parameters.get("requirepeer")
            && hosts.iter().any(Self::is_socket)
        {
            bail!(
                "{peer} cannot be obeyed, since this program does not check who owns a socket. Connect to a host \
                 with sslmode=verify-full, or remove it if only the server can write in the socket's folder"
            );
        }
        Ok(hosts)
    }

    fn new(name: Option<&str>, address: Option<IpAddr>, port: u16) -> Self {
        let given = name.map(str::to_owned).or_else(|| address.map(|address| address.to_string()));
        let is_default = given.is_none();
        let name = given.unwrap_or_else(|| {
            let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
            SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost").to_owned()
        });
        Self { name, address, port, is_default }
    }

    /// A name that begins with `@` is in Linux's abstract namespace.
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with(['/', '@'])
    }

    /// The password file calls the default socket `localhost`.
    pub fn name_in_passfile(&self) -> &str {
        if self.is_default || self.name == SOCKET_FOLDERS[0] { "localhost" } else { &self.name }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

/// An empty entry stands for the default.
fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).map(|entry| entry.trim()).filter(|entry| !entry.is_empty())
}

/// A kind of server that `target_session_attrs` can ask for.
#[derive(Clone, Copy)]
pub enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Role {
    /// The kinds that will do, best first.
    pub fn wanted(parameters: &Parameters) -> Result<&'static [Self]> {
        let choices: [(_, &[_]); 6] = [
            ("any", &[Self::Any]),
            ("read-write", &[Self::ReadWrite]),
            ("read-only", &[Self::ReadOnly]),
            ("primary", &[Self::Primary]),
            ("standby", &[Self::Standby]),
            ("prefer-standby", &[Self::Standby, Self::Any]),
        ];
        Ok(parameters.choice("target_session_attrs", &choices)?.unwrap_or(&[Self::Any]))
    }

    /// A query that gives a row only on a server of this kind.
    pub fn query(self) -> &'static str {
        match self {
            Self::Any => "SELECT 1",
            Self::ReadWrite => "SELECT 1 WHERE pg_catalog.current_setting('transaction_read_only') = 'off'",
            Self::ReadOnly => "SELECT 1 WHERE pg_catalog.current_setting('transaction_read_only') = 'on'",
            Self::Primary => "SELECT 1 WHERE NOT pg_catalog.pg_is_in_recovery()",
            Self::Standby => "SELECT 1 WHERE pg_catalog.pg_is_in_recovery()",
        }
    }
}
