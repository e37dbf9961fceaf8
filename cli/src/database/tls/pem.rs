//! Reading certificates, keys and revocation lists.

use std::{fmt, fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};

use crate::redact;

/// Where a parameter says that certificates or a key are. It has no `Debug`, since it may hold a key.
pub enum Pem {
    File(PathBuf),
    /// sqlx takes the text itself in place of a path.
    Text(String),
}

impl Pem {
    pub fn new(value: &str) -> Self {
        if value.contains("-----BEGIN") { Self::Text(value.to_owned()) } else { Self::File(value.into()) }
    }

    /// Every `T` in it, of which there must be some. An error calls a `T` `what`.
    pub fn all<T: PemObject>(&self, what: &str) -> Result<Vec<T>> {
        // The parser's own error can quote a line, which may be part of a key.
        let all: Vec<T> = T::pem_slice_iter(&self.read(what)?).collect::<Result<_, _>>().unwrap_or_default();
        ensure!(!all.is_empty(), "{self} holds no {what} in PEM format");
        Ok(all)
    }

    /// The private key in it, which may also be in DER format.
    pub fn key(&self) -> Result<PrivateKeyDer<'static>> {
        let bytes = self.read("client key")?;
        let text = String::from_utf8_lossy(&bytes);
        if text.contains("BEGIN ENCRYPTED") || text.contains(",ENCRYPTED") {
            bail!(
                "the client key {self} is encrypted, and this program cannot decrypt it. Name a copy that is \
                 made with `openssl pkey -in KEY -out COPY`"
            );
        }
        let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok());
        key.with_context(|| format!("{self} holds no private key in PEM or DER format"))
    }

    fn read(&self, what: &str) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => fs::read(path).with_context(|| format!("cannot read the {what} {self}")),
            Self::Text(text) => Ok(text.clone().into_bytes()),
        }
    }
}

impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(&redact::path(path)),
            Self::Text(_) => f.write_str("<text in place of a path>"),
        }
    }
}
