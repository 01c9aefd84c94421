//! Whom to trust, and how to prove who we are.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

/// Certificates and a key, as PEM. They travel with a program, so that any peer can connect.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// Authorities to trust besides those of the machine.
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
        is_given.then(|| self.for_broker()).transpose().map(drop)
    }

    fn roots(&self) -> Result<Chain, String> {
        let mut roots = certificates(self.ca.as_deref(), "--tls-ca")?;
        roots.append(&mut rustls_native_certs::load_native_certs().certs);
        Ok(roots)
    }

    fn identity(&self) -> Result<Option<(Chain, &[u8])>, String> {
        match (certificates(self.cert.as_deref(), "--tls-cert")?, &self.key) {
            (chain, None) if chain.is_empty() => Ok(None),
            (chain, Some(key)) if !chain.is_empty() => Ok(Some((chain, key.as_bytes()))),
            _ => Err("--tls-cert and --tls-key go together".into()),
        }
    }

    pub(super) fn for_broker(&self) -> Result<Arc<ClientConfig>, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots()?);
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(|it| it.to_string())?;
        let builder = builder.with_root_certificates(roots);
        Ok(Arc::new(match self.identity()? {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key).map_err(bad_key)?;
                builder.with_client_auth_cert(chain, key).map_err(bad_key)?
            }
        }))
    }

    pub(super) fn for_webhook(&self) -> Result<TlsConfig, String> {
        let convert = |chain: Chain| -> Vec<_> {
            chain.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let identity = self.identity()?.map(|(chain, key)| {
            PrivateKey::from_pem(key).map(|key| ClientCert::new_with_certs(&convert(chain), key))
        });
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .root_certs(RootCerts::new_with_certs(&convert(self.roots()?)))
            .client_cert(identity.transpose().map_err(bad_key)?)
            .build())
    }
}

/// The remedy for a failed handshake.
pub(super) const REMEDY: &str = "a private authority goes in --tls-ca, and its certificate must name this host; a client's certificate goes in --tls-cert and --tls-key";
