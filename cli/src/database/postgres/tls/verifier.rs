//! Checking as much of the server's certificate as libpq would.
//!
//! rustls follows the web's rules, which refuse the certificates that PostgreSQL's manual makes: one of X.509
//! version 1, one that is its own authority, and one whose only name is its common name. So every certificate is
//! held to libpq's rules, and a certificate that rustls can read must satisfy rustls too.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate, X509Version};

use super::{chain::Chain, name, revocation};
use crate::database::tls::{self, Mode, Tls};

#[derive(Debug)]
pub struct Verifier {
    /// Empty if any certificate will do.
    roots: Vec<CertificateDer<'static>>,
    revocations: Option<Vec<CertificateRevocationListDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(tls: Tls, revocations: Option<Vec<CertificateRevocationListDer<'static>>>) -> Self {
        Self {
            roots: tls.roots,
            revocations,
            checks_name: tls.mode == Mode::VerifyFull,
            algorithms: tls::provider().signature_verification_algorithms,
        }
    }

    fn verify(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let time = i64::try_from(now.as_secs()).ok().and_then(|now| ASN1Time::from_timestamp(now).ok());
        let time = time.ok_or(Error::FailedToGetCurrentTime)?;
        let certificate = parse(der)?;
        let sent = parse_all(intermediates);
        let roots = parse_all(&self.roots);
        let chain = Chain::verify(&certificate, &sent, &roots, time)?;
        if let Some(lists) = &self.revocations {
            revocation::check(&chain, lists, time)?;
        }

        // Only rustls checks the names that an authority is limited to, and it reads only alternative names.
        let is_constrained = chain.has_name_constraints();
        if is_constrained && !name::has_alternative_names(&certificate) {
            return Err(CertificateError::UnhandledCriticalExtension.into());
        }
        if is_constrained || (certificate.version() == X509Version::V3 && !certificate.is_ca()) {
            let parsed = ParsedCertificate::try_from(der)?;
            let mut root = RootCertStore::empty();
            root.add(chain.root().as_raw().into())?;
            let between: Vec<_> = chain.intermediates().map(|it| it.as_raw().into()).collect();
            verify_server_cert_signed_by_trust_anchor(&parsed, &root, &between, now, self.algorithms.all)?;
            if is_constrained && self.checks_name {
                verify_server_name(&parsed, host)?;
            }
        }
        if self.checks_name {
            name::check(&certificate, host)?;
        }
        Ok(())
    }
}

/// Whatever the mode, the server must prove that it has its certificate's key. Channel binding relies on that.
impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.checks_name || !self.roots.is_empty() {
            self.verify(certificate, intermediates, host, now)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name its curve, so it can stand for several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The key in a certificate of any version.
pub fn public_key(der: &[u8]) -> Result<SubjectPublicKeyInfoDer<'_>, CertificateError> {
    Ok(parse(der)?.tbs_certificate.subject_pki.raw.into())
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding),
    }
}

/// A certificate that cannot be parsed is left out, and so vouches for nothing.
fn parse_all<'a>(all: &'a [CertificateDer<'_>]) -> Vec<X509Certificate<'a>> {
    all.iter().filter_map(|der| parse(der).ok()).collect()
}
