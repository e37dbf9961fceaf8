//! How much TLS a connection must have, and whom it trusts. The modes are those of the engines' own clients.
//!
//! Where the URL and the options differ, the stricter wins.

mod pem;

use std::io;

use anyhow::{Error, Result, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, RootCertStore};

pub use self::pem::Pem;
use super::Options;
use crate::terminal;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    /// Encrypt only if the server insists.
    Allow,
    /// Encrypt if the server can.
    Prefer,
    /// Encrypt.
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
            "allow" => Self::Allow,
            "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" | "verify-identity" => Self::VerifyFull,
            _ => bail!("the TLS mode must be disable, allow, prefer, require, verify-ca or verify-full"),
        })
    }
}

/// The authorities to trust.
pub enum Roots {
    System,
    /// From the command line or the URL. Whoever names them there wants them checked, so they raise the mode.
    Named(Pem),
    /// From the environment or the home folder. They apply to every server, so they leave the mode as it is.
    #[cfg(feature = "postgres")]
    Ambient(Pem),
}

impl Roots {
    /// `value` is a file, PEM text, or `system`.
    pub fn named(value: &str) -> Self {
        if value == "system" { Self::System } else { Self::Named(Pem::new(value)) }
    }

    /// Those of `--root-certificate`.
    pub fn of(options: &Options) -> Option<Self> {
        let path = options.root_certificate.as_ref()?;
        Some(path.to_str().map_or_else(|| Self::Named(Pem::File(path.clone())), Self::named))
    }
}

pub struct Tls {
    pub mode: Mode,
    /// Empty if any certificate will do.
    pub roots: Vec<CertificateDer<'static>>,
}

impl Tls {
    pub const DISABLED: Self = Self { mode: Mode::Disable, roots: Vec::new() };

    /// `mode` and `roots` are what the connection's parameters ask for, if anything.
    pub fn new(options: &Options, mode: Option<Mode>, roots: Option<Roots>) -> Result<Self> {
        if mode == Some(Mode::Disable) {
            let insists = options.root_certificate.is_some() || matches!(roots, Some(Roots::System));
            ensure!(!insists, "a root certificate is given, but the TLS mode is `disable`");
            return Ok(Self::DISABLED);
        }
        Ok(match (Roots::of(options).or(roots), mode) {
            (Some(Roots::Named(pem)), mode) => Self {
                mode: mode.map_or(Mode::VerifyFull, |mode| mode.max(Mode::VerifyCa)),
                roots: read_roots(&pem)?,
            },
            #[cfg(feature = "postgres")]
            (Some(Roots::Ambient(pem)), mode) => {
                Self { mode: mode.unwrap_or(Mode::Prefer), roots: read_roots(&pem)? }
            }
            // Anyone can get a certificate from a public authority, so only the host's name proves anything.
            (Some(Roots::System), _) | (None, Some(Mode::VerifyCa | Mode::VerifyFull)) => {
                Self { mode: Mode::VerifyFull, roots: system_roots()? }
            }
            (None, mode) => Self { mode: mode.unwrap_or(Mode::Prefer), roots: Vec::new() },
        })
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum ciphers, but needs only a C compiler")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read_roots(pem: &Pem) -> Result<Vec<CertificateDer<'static>>> {
    let roots = usable(pem.all("root certificate")?);
    ensure!(!roots.is_empty(), "{pem} holds no certificate that can be a root");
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

/// The failure of TLS that caused `error`, if one did.
pub fn cause(error: &Error) -> Option<&rustls::Error> {
    error.chain().find_map(|cause| match cause.downcast_ref::<io::Error>() {
        // An I/O error leaves what it wraps out of the chain.
        Some(error) => error.get_ref()?.downcast_ref(),
        None => cause.downcast_ref(),
    })
}

/// What an operator can do about a failure of TLS.
pub fn fix(error: &rustls::Error) -> &'static str {
    use CertificateError as Bad;

    match error {
        rustls::Error::InvalidCertificate(error) => match error {
            Bad::UnknownIssuer | Bad::BadSignature => {
                "Pass the self-signed certificate of the server's root authority as --root-certificate"
            }
            Bad::NotValidForName | Bad::NotValidForNameContext { .. } => {
                "Connect by a name that the server's certificate has. Or, if the authority is your own, name its \
                 certificate and set the TLS mode to verify-ca"
            }
            Bad::Expired | Bad::ExpiredContext { .. } | Bad::NotValidYet | Bad::NotValidYetContext { .. } => {
                "Check this machine's clock, and the dates of the server's certificate and its authorities'"
            }
            Bad::Revoked => "The server needs a certificate that has not been revoked",
            Bad::UnknownRevocationStatus => {
                "Give a current revocation list from each of the server's authorities"
            }
            _ => {
                "The server needs an X.509 version 3 certificate that is for servers, is not an authority's, \
                 and has a subjectAltName"
            }
        },
        _ => {
            "Check that the server accepts the client certificate, if there is one. The server must offer TLS 1.2 or \
             1.3, with a key that is RSA of at least 2048 bits, P-256, P-384 or Ed25519"
        }
    }
}

/// Under `prefer` a failure of TLS is no error, but the operator should know of it.
pub fn warn_of_plain_text(error: &rustls::Error) {
    terminal::note([format!("warning: the connection is not encrypted, because TLS failed: {error}")]);
}
