//! Checks a server's certificate. One that is itself in `--tls-ca` needs no authority.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// The object ids of a common name and of the alternative names, as DER.
const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];
const ALTERNATIVE_NAMES: [u8; 5] = [6, 3, 0x55, 0x1D, 0x11];

#[derive(Debug)]
pub(super) struct Trust {
    pub authorities: Arc<WebPkiServerVerifier>,
    /// What the user has given.
    pub given: Vec<CertificateDer<'static>>,
}

/// Whether it names `host` as its common name, and has no alternative names, as `openssl req` makes it.
fn has_only_common_name(certificate: &[u8], host: &str) -> bool {
    let is_host = |at: usize| {
        let [_, length, rest @ ..] = &certificate[at + COMMON_NAME.len()..] else { return false };
        rest.get(..usize::from(*length)).is_some_and(|it| it.eq_ignore_ascii_case(host.as_bytes()))
    };
    memchr::memmem::find(certificate, &ALTERNATIVE_NAMES).is_none()
        && memchr::memmem::rfind(certificate, &COMMON_NAME).is_some_and(is_host)
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.authorities.verify_server_cert(own, chain, name, ocsp, now);
        // The dates are checked before any of these is found.
        let lacks_only_authority_or_name = match &verdict {
            Err(Error::InvalidCertificate(CertificateError::Other(why))) => {
                format!("{why:?}").contains("CaUsedAsEndEntity")
            }
            Err(Error::InvalidCertificate(why)) => matches!(
                why,
                CertificateError::UnknownIssuer | CertificateError::NotValidForNameContext { .. }
            ),
            _ => false,
        };
        if !lacks_only_authority_or_name || self.given.iter().all(|it| it[..] != own[..]) {
            return verdict;
        }
        if !has_only_common_name(own, &name.to_str()) {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.authorities.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.authorities.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.authorities.supported_verify_schemes()
    }
}
