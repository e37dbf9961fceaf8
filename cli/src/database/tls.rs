//! How much TLS a connection must have, and whom it trusts. The modes are those of the engines' own clients.
//!
//! Where the URL and the options differ, the stricter wins.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::redact;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    /// Encrypt if the server can, and take any certificate.
    Prefer,
    /// Encrypt, and take any certificate.
    Require,
    /// The certificate must be from a trusted authority.
    VerifyCa,
    /// It must also name the host.
    VerifyFull,
}

impl Mode {
    /// Reads PostgreSQL's names and MySQL's.
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match &*name.to_ascii_lowercase().replace('_', "-") {
            "disable" | "disabled" => Self::Disable,
            "allow" | "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" | "verify-identity" => Self::VerifyFull,
            _ => bail!("the URL's TLS mode must be disable, prefer, require, verify-ca or verify-full"),
        })
    }
}

pub struct Tls {
    pub mode: Mode,
    /// Empty unless the mode verifies.
    pub roots: Vec<CertificateDer<'static>>,
}

impl Tls {
    /// `root` is a PEM file, or `system`.
    pub fn new(mode: Option<Mode>, root: Option<PathBuf>) -> Result<Self> {
        let has_root = root.is_some();
        let file = root.filter(|root| root != Path::new("system"));
        let mode = match mode {
            Some(Mode::Disable) if has_root => bail!("a root certificate is given, but the URL disables TLS"),
            Some(mode) if file.is_some() => mode.max(Mode::VerifyCa),
            // Anyone can get a certificate from a public authority, so only the host's name proves anything.
            Some(Mode::VerifyCa) => Mode::VerifyFull,
            _ if has_root => Mode::VerifyFull,
            mode => mode.unwrap_or(Mode::Prefer),
        };
        let roots = match file {
            Some(file) => read_roots(&file)?,
            None if mode == Mode::VerifyFull => system_roots()?,
            None => Vec::new(),
        };
        Ok(Self { mode, roots })
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum ciphers, but needs only a C compiler")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read_roots(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let name = redact::path(file);
    let roots = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let roots = usable(roots.with_context(|| format!("cannot read the root certificate {name}"))?);
    ensure!(!roots.is_empty(), "{name} holds no certificate in PEM format");
    Ok(roots)
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>> {
    let roots = usable(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "this system has no root certificates: pass --root-certificate");
    Ok(roots)
}

/// Bundles often hold an old certificate that rustls cannot parse.
fn usable(mut roots: Vec<CertificateDer<'static>>) -> Vec<CertificateDer<'static>> {
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    roots
}
