//! Service files, in which a name stands for a set of parameters.

mod text;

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
    let is_parameter = |key: &str| super::keyword(key).is_some();
    text::find(&String::from_utf8_lossy(&bytes), service, is_parameter)
        .with_context(|| format!("cannot use the service file {name}"))
}
