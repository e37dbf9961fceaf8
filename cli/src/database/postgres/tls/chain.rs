//! The chain of signatures from a server's certificate to a trusted root, checked as OpenSSL checks it for libpq.
//!
//! OpenSSL is stricter than rustls about the root, which must be in date and an authority. OpenSSL also wants a
//! self-signed root, but a service on rustls may trust an intermediate authority alone, so that is allowed here.

use rustls::CertificateError;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{ASN1Time, ParsedExtension, X509Certificate, X509Version};

/// Bounds the work that a server can cause.
const MAX_LENGTH: usize = 8;

/// The server's certificate first, and a root last. A self-signed certificate that is trusted is both.
pub struct Chain<'a>(Vec<&'a X509Certificate<'a>>);

impl<'a> Chain<'a> {
    /// `sent` are the other certificates that the server has sent, which are not trusted.
    pub fn verify(
        server: &'a X509Certificate<'a>,
        sent: &'a [X509Certificate<'a>],
        roots: &'a [X509Certificate<'a>],
        now: ASN1Time,
    ) -> Result<Self, CertificateError> {
        let is_trusted =
            |certificate: &X509Certificate<'_>| roots.iter().any(|root| is_same(root, certificate));
        let mut chain = Self(vec![server]);
        while chain.0.len() < MAX_LENGTH && !(chain.is_whole() && is_trusted(chain.root())) {
            let unused = roots.iter().chain(sent).filter(|it| !chain.0.iter().any(|used| is_same(used, it)));
            let issuers = unused.filter(|issuer| has_signed(issuer, chain.root()));
            // A renewed authority keeps its name and key, and a bundle may hold its old certificate too.
            let Some(issuer) = issuers.min_by_key(|issuer| !issuer.validity().is_valid_at(now)) else {
                break;
            };
            chain.0.push(issuer);
        }
        let root = chain.0.iter().rposition(|it| is_trusted(it)).ok_or(CertificateError::UnknownIssuer)?;
        chain.0.truncate(root + 1);

        for (depth, certificate) in chain.0.iter().enumerate() {
            check_dates(certificate, now)?;
            check_extensions(certificate, depth)?;
            if depth > 0 && !is_authority(certificate, is_same(certificate, chain.root())) {
                return Err(CertificateError::InvalidPurpose);
            }
        }
        Ok(chain)
    }

    pub fn root(&self) -> &'a X509Certificate<'a> {
        self.0[self.0.len() - 1]
    }

    /// Whether the root is its own issuer.
    pub fn is_whole(&self) -> bool {
        self.root().subject().as_raw() == self.root().issuer().as_raw()
    }

    /// The authorities between the server and the root.
    pub fn intermediates(&self) -> impl Iterator<Item = &'a X509Certificate<'a>> {
        self.0[..self.0.len() - 1].iter().skip(1).copied()
    }

    /// Each certificate of a [whole](Self::is_whole) chain, with its issuer.
    pub fn links(&self) -> impl Iterator<Item = (&'a X509Certificate<'a>, &'a X509Certificate<'a>)> {
        self.0.iter().copied().zip(self.0.iter().copied().skip(1).chain([self.root()]))
    }

    /// Whether an authority may vouch only for some names. That is not checked here.
    pub fn has_name_constraints(&self) -> bool {
        self.0[1..].iter().any(|authority| !matches!(authority.name_constraints(), Ok(None)))
    }
}

fn is_same(one: &X509Certificate<'_>, other: &X509Certificate<'_>) -> bool {
    one.as_raw() == other.as_raw()
}

/// A signature over SHA-1 can be forged, so it does not count.
fn has_signed(issuer: &X509Certificate<'_>, certificate: &X509Certificate<'_>) -> bool {
    issuer.subject().as_raw() == certificate.issuer().as_raw()
        && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&certificate.signature_algorithm.algorithm)
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

/// Without this check, whoever has any certificate from a trusted authority could sign a server's.
fn is_authority(certificate: &X509Certificate<'_>, is_root: bool) -> bool {
    match certificate.basic_constraints() {
        Ok(Some(constraints)) => constraints.value.ca,
        // An old root has no extensions, or says only that its key signs certificates.
        Ok(None) if is_root => {
            certificate.version() == X509Version::V1
                || certificate.key_usage().is_ok_and(|usage| usage.is_some_and(|it| it.value.key_cert_sign()))
        }
        _ => false,
    }
}

fn check_dates(certificate: &X509Certificate<'_>, now: ASN1Time) -> Result<(), CertificateError> {
    match certificate.validity() {
        validity if now < validity.not_before => Err(CertificateError::NotValidYet),
        validity if now > validity.not_after => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// `depth` is 0 for the server's certificate, 1 for its issuer's, and so on.
fn check_extensions(certificate: &X509Certificate<'_>, depth: usize) -> Result<(), CertificateError> {
    // This fails if an extension is there twice.
    certificate.extensions_map().map_err(|_| CertificateError::BadEncoding)?;
    for extension in certificate.extensions() {
        let allows_this_use = match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(constraints) => {
                constraints.path_len_constraint.is_none_or(|below| depth.saturating_sub(1) <= below as usize)
            }
            ParsedExtension::KeyUsage(usage) if depth > 0 => usage.key_cert_sign(),
            ParsedExtension::KeyUsage(usage) => {
                usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
            }
            ParsedExtension::ExtendedKeyUsage(usage) => usage.server_auth,
            ParsedExtension::NSCertType(kind) => depth > 0 || kind.ssl_server(),
            ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::NameConstraints(_)
            | ParsedExtension::CertificatePolicies(_) => true,
            ParsedExtension::ParseError { .. } => return Err(CertificateError::BadEncoding),
            _ if extension.critical => return Err(CertificateError::UnhandledCriticalExtension),
            _ => true,
        };
        if !allows_this_use {
            return Err(CertificateError::InvalidPurpose);
        }
    }
    Ok(())
}
