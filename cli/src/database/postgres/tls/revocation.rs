//! Checking a chain against revocation lists. As in libpq, every authority in it must have a current list.

use rustls::{CertificateError, pki_types::CertificateRevocationListDer};
use x509_parser::prelude::{ASN1Time, CertificateRevocationList, FromDer, X509Certificate};

use super::chain::Chain;

pub fn check(
    chain: &Chain<'_>,
    lists: &[CertificateRevocationListDer<'_>],
    now: ASN1Time,
) -> Result<(), CertificateError> {
    if !chain.is_whole() {
        // The list that could revoke the last certificate is from an authority that is not trusted.
        return Err(CertificateError::UnknownIssuer);
    }
    let parsed = lists.iter().filter_map(|der| CertificateRevocationList::from_der(der).ok());
    let lists: Vec<_> =
        parsed.map(|(_, list)| list).filter(|list| is_complete_and_current(list, now)).collect();
    for (certificate, issuer) in chain.links() {
        let mut issuers_lists = lists.iter().filter(|list| is_from(list, issuer)).peekable();
        if issuers_lists.peek().is_none() {
            return Err(CertificateError::UnknownRevocationStatus);
        }
        let mut revoked = issuers_lists.flat_map(CertificateRevocationList::iter_revoked_certificates);
        if revoked.any(|revoked| *revoked.serial() == certificate.serial) {
            return Err(CertificateError::Revoked);
        }
    }
    Ok(())
}

/// A critical extension marks a list that covers only some certificates, or only the changes to another list.
fn is_complete_and_current(list: &CertificateRevocationList<'_>, now: ASN1Time) -> bool {
    !list.extensions().iter().any(|extension| extension.critical)
        && list.last_update() <= now
        && list.next_update().is_none_or(|next| now <= next)
}

fn is_from(list: &CertificateRevocationList<'_>, issuer: &X509Certificate<'_>) -> bool {
    list.issuer().as_raw() == issuer.subject().as_raw()
        && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.crl_sign()))
        && list.verify_signature(issuer.public_key()).is_ok()
}
