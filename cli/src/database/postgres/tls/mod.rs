//! TLS as libpq's `ssl*` parameters and the files in `~/.postgresql` ask for it.

mod chain;
mod name;
mod revocation;
mod verifier;

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::verifier::Verifier;
use super::{hosts::Host, in_home, parameters::Parameters};
use crate::database::Options;
use crate::database::tls::{self, Mode, Pem, Roots, Tls};
use crate::redact;

pub struct Encryption {
    mode: Mode,
    negotiation: SslNegotiation,
    connector: MakeRustlsConnect,
}

impl Encryption {
    pub fn new(options: &Options, parameters: &Parameters, hosts: &[Host]) -> Result<Self> {
        ensure!(
            options.root_certificate.is_none() || !hosts.iter().any(Host::is_socket),
            "--root-certificate requires TLS, which a Unix socket does not have: connect to a host"
        );
        let roots = roots(parameters);
        let names_roots = options.root_certificate.is_some() || matches!(roots, Some(Roots::Named(_)));
        let mode = mode(parameters, names_roots)?;
        let uses_network = !hosts.iter().all(Host::is_socket);
        let tls = if uses_network { Tls::new(options, mode, roots)? } else { Tls::DISABLED };
        let mode = tls.mode;
        ensure!(
            mode < Mode::VerifyFull
                || parameters.get("host").is_some()
                || parameters.get("hostaddr").is_none(),
            "hostaddr gives no name to check the server's certificate against: give host too"
        );

        let choices = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation = parameters.choice("sslnegotiation", &choices)?.unwrap_or(SslNegotiation::Postgres);
        ensure!(
            negotiation == SslNegotiation::Postgres || mode >= Mode::Require || !uses_network,
            "sslnegotiation=direct needs sslmode=require, verify-ca or verify-full"
        );
        Ok(Self { mode, negotiation, connector: MakeRustlsConnect::new(client_config(tls, parameters)?) })
    }

    /// The driver's modes to try on `host`, in order. As in libpq, a socket never uses TLS.
    pub fn attempts(&self, host: &Host) -> &'static [SslMode] {
        match self.mode {
            _ if host.is_socket() => &[SslMode::Disable],
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Prefer],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        }
    }

    /// Sets `config` up for one of the [`attempts`](Self::attempts).
    pub fn apply(&self, attempt: SslMode, config: &mut Config) {
        config.ssl_mode(attempt).ssl_negotiation(self.negotiation);
    }

    pub fn connector(&self) -> MakeRustlsConnect {
        self.connector.clone()
    }
}

/// A root certificate in the URL or on the command line asks for TLS, and the environment does not overrule that.
fn mode(parameters: &Parameters, names_roots: bool) -> Result<Option<Mode>> {
    let Some(given) = parameters.get("sslmode") else { return Ok(None) };
    let mode = Mode::parse(&given.value).with_context(|| format!("{given} is not valid"))?;
    Ok((given.is_from_url() || !names_roots || mode >= Mode::Require).then_some(mode))
}

fn roots(parameters: &Parameters) -> Option<Roots> {
    let Some(given) = parameters.get("sslrootcert") else {
        return in_home(".postgresql/root.crt").map(Pem::File).map(Roots::Ambient);
    };
    Some(match Roots::named(&given.value) {
        Roots::Named(pem) if !given.is_from_url() => Roots::Ambient(pem),
        roots => roots,
    })
}

/// It reads no file that the mode has no use for.
fn client_config(tls: Tls, parameters: &Parameters) -> Result<ClientConfig> {
    let identity = if tls.mode == Mode::Disable { None } else { identity(parameters)? };
    let mut lists = ["sslcrl", "sslcrldir"].into_iter().filter_map(|name| parameters.get(name));
    if let Some(list) = lists.find(|list| list.is_from_url()) {
        // libpq would accept a revoked certificate.
        ensure!(
            tls.mode == Mode::Disable || !tls.roots.is_empty(),
            "{list} cannot be obeyed while no certificate is checked: give sslrootcert too"
        );
    }
    let revocations = if tls.roots.is_empty() { None } else { revocation_lists(parameters)? };
    let builder = ClientConfig::builder_with_provider(tls::provider().into())
        .with_protocol_versions(&versions(parameters)?)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(tls, revocations)));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = parameters.text("sslsni").is_none_or(|value| value.starts_with('1'));
    // The server insists on this under `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let minor = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = parameters.choice("ssl_min_protocol_version", &minor)?.unwrap_or(2);
    let max = parameters.choice("ssl_max_protocol_version", &minor)?.unwrap_or(3);
    let allowed = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor, _)| (min..=max).contains(minor));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    ensure!(
        !versions.is_empty(),
        "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3"
    );
    Ok(versions)
}

/// The client's certificate and key, if it has them.
fn identity(parameters: &Parameters) -> Result<Option<CertifiedKey>> {
    #[derive(Clone, Copy)]
    enum Sending {
        Never,
        IfAsked,
        Always,
    }

    let choices = [("disable", Sending::Never), ("allow", Sending::IfAsked), ("require", Sending::Always)];
    match parameters.choice("sslcertmode", &choices)? {
        Some(Sending::Never) => return Ok(None),
        Some(Sending::Always) => bail!(
            "sslcertmode=require cannot be obeyed: this program does not check that the server asks for the client's \
             certificate. Set sslcertmode=allow, which sends it when asked"
        ),
        Some(Sending::IfAsked) | None => {}
    }
    let find =
        |name, default| parameters.text(name).map(Pem::new).or_else(|| in_home(default).map(Pem::File));
    let Some(certificate) = find("sslcert", ".postgresql/postgresql.crt") else { return Ok(None) };
    let key = find("sslkey", ".postgresql/postgresql.key")
        .with_context(|| format!("the client certificate {certificate} has no key: name it with sslkey"))?;

    // rustls would check the pair itself, but refuses a certificate of X.509 version 1.
    let chain = certificate.all::<CertificateDer>("client certificate")?;
    let signer = tls::provider().key_provider.load_private_key(key.key()?).with_context(|| {
        format!("the client key {key} must be RSA of at least 2048 bits, P-256, P-384 or Ed25519")
    })?;
    ensure!(
        signer.public_key() == verifier::public_key(&chain[0]).ok(),
        "the client certificate {certificate} is not for the key {key}"
    );
    Ok(Some(CertifiedKey::new(chain, signer)))
}

/// `None` if revocation is not to be checked.
fn revocation_lists(parameters: &Parameters) -> Result<Option<Vec<CertificateRevocationListDer<'static>>>> {
    let mut files: Vec<_> = parameters.text("sslcrl").map(PathBuf::from).into_iter().collect();
    if let Some(folder) = parameters.text("sslcrldir") {
        let unreadable = || format!("cannot read the revocation lists in {}", redact::argument(folder));
        for entry in fs::read_dir(folder).with_context(unreadable)? {
            // `openssl rehash` names each list with a hash, `.r` and a number.
            let path = entry.with_context(unreadable)?.path();
            let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
            if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
                files.push(path);
            }
        }
    } else if files.is_empty() {
        let Some(default) = in_home(".postgresql/root.crl") else { return Ok(None) };
        files.push(default);
    }
    let lists = files.into_iter().map(|file| Pem::File(file).all("revocation list"));
    Ok(Some(lists.collect::<Result<Vec<_>>>()?.concat()))
}
