//! The service's keyring, from a file or from the environment. It is never an argument, which other users could see.

use std::{env, path::PathBuf};

use anyhow::{Result, bail};
use onceward::Keyring;

const VARIABLE: &str = "ONCEWARD_KEYRING";

/// How to give one, as the end of a message.
pub const HOW: &str = "pass --keyring, or set ONCEWARD_KEYRING";

#[derive(clap::Args)]
#[group(id = "keys_source")]
pub struct Options {
    /// The file with the service's keyring, to read what it encrypts [default: the text in `ONCEWARD_KEYRING`]
    #[arg(long, global = true, value_name = "FILE")]
    keyring: Option<PathBuf>,
}

impl Options {
    pub fn load(&self) -> Result<Option<Keyring>> {
        Ok(match (&self.keyring, env::var(VARIABLE)) {
            (Some(path), _) => Some(Keyring::from_file(path)?),
            (None, Ok(text)) if !text.trim().is_empty() => Some(text.parse()?),
            // That error would quote the value.
            (None, Err(env::VarError::NotUnicode(_))) => bail!("{VARIABLE} is not UTF-8"),
            (None, _) => None,
        })
    }

    pub fn require(&self) -> Result<Keyring> {
        self.load()?.ok_or_else(|| anyhow::anyhow!("this takes the service's keyring: {HOW}"))
    }
}
