//! Service files, in which a name stands for a set of parameters.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::database::postgres::in_home;
use crate::redact;

/// libpq has its own folder compiled in. This one is Debian's and Ubuntu's.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// The parameters of the service `name`, from the user's file or else the system's.
pub fn find(name: &str) -> Result<Vec<(String, String)>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users = variable("PGSERVICEFILE").or_else(|| in_home(".pg_service.conf"));
    let systems = variable("PGSYSCONFDIR").unwrap_or_else(|| SYSTEM_FOLDER.into()).join("pg_service.conf");
    for file in users.into_iter().chain(Some(systems).filter(|file| file.exists())) {
        if let Some(parameters) = read(&file, name)? {
            return Ok(parameters);
        }
    }
    bail!(
        "no service file defines the service that the URL or PGSERVICE names: set PGSERVICEFILE to the file that does"
    )
}

fn read(file: &Path, service: &str) -> Result<Option<Vec<(String, String)>>> {
    let name = redact::path(file);
    let bytes = fs::read(file).with_context(|| format!("cannot read the service file {name}"))?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let header = format!("[{service}]");
    if !lines.any(|(_, line)| line.starts_with(&header)) {
        return Ok(None);
    }
    let section = lines.take_while(|(_, line)| !line.starts_with('['));
    // The line may hold a password, so an error gives only its number.
    let parameters = section.map(|(number, line)| match line.split_once('=') {
        _ if line.starts_with("ldap") => {
            bail!("line {number} of {name} needs LDAP, which this program lacks: write the parameters out")
        }
        Some((key, value)) if key != "service" && super::keyword(key).is_some() => {
            Ok((key.to_owned(), value.to_owned()))
        }
        _ => bail!(
            "line {number} of {name} must be `name=value`, for a parameter of libpq other than `service`"
        ),
    });
    parameters.collect::<Result<_>>().map(Some)
}
