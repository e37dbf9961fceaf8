//! Whether a certificate is for a host, by libpq's rules.
//!
//! The common name counts only if the certificate has no alternative name of the host's kind, DNS or IP.

use std::net::IpAddr;

use rustls::{CertificateError, pki_types::ServerName};
use x509_parser::prelude::{GeneralName, X509Certificate};

enum Name<'a> {
    /// A DNS name or a common name, either of which may spell an address.
    Text(&'a str),
    Address(IpAddr),
}

pub fn check(certificate: &X509Certificate<'_>, host: &ServerName<'_>) -> Result<(), CertificateError> {
    let text = host.to_str();
    let address = text.parse::<IpAddr>().ok();
    let mut names = alternative_names(certificate)?;
    if !names.iter().any(|name| matches!(name, Name::Address(_)) == address.is_some()) {
        let common_name = certificate.subject().iter_common_name().next();
        names.extend(common_name.and_then(|name| name.as_str().ok()).map(Name::Text));
    }

    let is_for_host = |name: &Name<'_>| match *name {
        Name::Address(listed) => address == Some(listed),
        Name::Text(name) => name.eq_ignore_ascii_case(&text) || (address.is_none() && covers(name, &text)),
    };
    if names.iter().any(is_for_host) {
        return Ok(());
    }
    let presented = names.iter().map(|name| match name {
        Name::Text(text) => (*text).to_owned(),
        Name::Address(address) => address.to_string(),
    });
    Err(CertificateError::NotValidForNameContext {
        expected: host.to_owned(),
        presented: presented.collect(),
    })
}

pub fn has_alternative_names(certificate: &X509Certificate<'_>) -> bool {
    alternative_names(certificate).is_ok_and(|names| !names.is_empty())
}

/// A malformed name is an error. Leaving it out could let the common name count in its place.
fn alternative_names<'a>(certificate: &'a X509Certificate<'_>) -> Result<Vec<Name<'a>>, CertificateError> {
    let extension = certificate.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)?;
    let mut names = Vec::new();
    for name in extension.iter().flat_map(|extension| &extension.value.general_names) {
        match *name {
            GeneralName::DNSName(text) => names.push(Name::Text(text)),
            GeneralName::IPAddress(bytes) => {
                let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                let address = address.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
                names.push(Name::Address(address.map_err(|_| CertificateError::BadEncoding)?));
            }
            GeneralName::Invalid(..) => return Err(CertificateError::BadEncoding),
            _ => {}
        }
    }
    Ok(names)
}

/// Whether `pattern` is a wildcard such as `*.example.com`, whose star stands for the first label of `host`.
fn covers(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => {
            !domain.is_empty() && domain.eq_ignore_ascii_case(hosts_domain)
        }
        _ => false,
    }
}
