//! Whom to trust, and how to prove who we are.

use std::path::Path;
use std::sync::Arc;

use rete_protocol::state::Fault;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

use super::trust::Trust;

/// Certificates and a key, as PEM. They travel with a program, so that any peer can connect.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// Authorities to trust besides those of the machine, or the certificates of servers themselves.
    pub ca: Option<String>,
    /// The client's chain.
    pub cert: Option<String>,
    /// The client's private key.
    pub key: Option<String>,
}

type Chain = Vec<CertificateDer<'static>>;

#[expect(
    deprecated,
    reason = "libp2p builds ring already; the post-quantum provider is a large C library"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(pem: Option<&str>, flag: &str) -> Result<Chain, String> {
    let Some(pem) = pem else { return Ok(Vec::new()) };
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let read = read.ok().filter(|certificates| !certificates.is_empty());
    read.ok_or_else(|| format!("{flag}: expected PEM, which has `-----BEGIN CERTIFICATE-----`"))
}

fn bad_key(error: impl std::fmt::Display) -> String {
    format!("--tls-key: expected the key of --tls-cert as PEM, without a passphrase: {error}")
}

impl Tls {
    /// Says why these cannot be used, if they cannot.
    pub fn check(&self) -> Result<(), String> {
        let is_given = [&self.ca, &self.cert, &self.key].iter().any(|pem| pem.is_some());
        is_given.then(|| self.config()).transpose().map(drop)
    }

    fn identity(&self) -> Result<Option<(Chain, &[u8])>, String> {
        match (certificates(self.cert.as_deref(), "--tls-cert")?, &self.key) {
            (chain, None) if chain.is_empty() => Ok(None),
            (chain, Some(key)) if !chain.is_empty() => Ok(Some((chain, key.as_bytes()))),
            _ => Err("--tls-cert and --tls-key go together".into()),
        }
    }

    /// How a client connects with these.
    pub(crate) fn config(&self) -> Result<Arc<ClientConfig>, String> {
        let (given, mut roots) =
            (certificates(self.ca.as_deref(), "--tls-ca")?, RootCertStore::empty());
        roots.add_parsable_certificates(given.clone());
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let authorities =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        let authorities = authorities
            .map_err(|_| "this machine trusts no authority; name one with --tls-ca".to_owned())?;
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(|it| it.to_string())?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trust { authorities, given }));
        Ok(Arc::new(match self.identity()? {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key).map_err(bad_key)?;
                builder.with_client_auth_cert(chain, key).map_err(bad_key)?
            }
        }))
    }
}

/// How a peer serves clients with the PEM files of `--http-cert` and `--http-key`.
pub(crate) fn server_config(cert: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let read = |flag: &str, path: &Path| {
        std::fs::read_to_string(path)
            .map_err(|error| format!("{flag}: cannot read {}: {error}", path.display()))
    };
    let bad_key = |error: &dyn std::fmt::Display| {
        format!("--http-key: expected the key of --http-cert as PEM, without a passphrase: {error}")
    };
    let chain = certificates(Some(&read("--http-cert", cert)?), "--http-cert")?;
    let key = PrivateKeyDer::from_pem_slice(read("--http-key", key)?.as_bytes())
        .map_err(|it| bad_key(&it))?;
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(|it| it.to_string())?;
    builder
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map(Arc::new)
        .map_err(|it| bad_key(&it))
}

/// The name that the certificate of `host` must have. An IPv6 address may be in brackets.
pub(super) fn name(host: &str) -> Result<ServerName<'static>, String> {
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    name.map_err(|_| format!("no certificate can name `{host}`; use another name of that host"))
}

/// A failed handshake, with its remedy.
pub(super) fn failure(cause: std::io::Error) -> Fault {
    super::refused(format!(
        "TLS failed: {cause}; a private authority or a self-signed certificate goes in --tls-ca, and the server's certificate must name this host; a client's certificate goes in --tls-cert and --tls-key"
    ))
}
