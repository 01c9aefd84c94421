//! What Kafka calls a listener, with TLS and SCRAM (RFC 5802), in front of a simulated broker that has neither.

use std::io::{Error, Result};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::{digest, hmac, pbkdf2};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// The one user, and the password. SCRAM has to escape the name.
pub const ACCOUNT: (&str, &str) = ("team=a,b", "s3/cret");
const SASL_HANDSHAKE: [u8; 2] = 17i16.to_be_bytes();
const SASL_AUTHENTICATION_FAILED: i16 = 58;

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// Presents `broker.pem` of a folder. With `is_mutual`, a client needs a certificate from its `ca.pem`.
#[expect(deprecated, reason = "it is the provider that the product has")]
pub fn acceptor(folder: &Path, is_mutual: bool) -> TlsAcceptor {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let (provider, mut roots) =
        (Arc::new(rustls::crypto::ring::default_provider()), RootCertStore::empty());
    roots.add(certificate("ca.pem")).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let clients = if is_mutual { clients } else { clients.allow_unauthenticated() };
    let key = PrivateKeyDer::from_pem_file(folder.join("broker.key")).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate("broker.pem")], key);
    Arc::new(config.unwrap()).into()
}

/// Serves in the background, and gives its port.
pub async fn listen(tls: TlsAcceptor, broker: SocketAddr) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let client = tls.accept(client);
            tokio::spawn(
                async move { serve(client.await?, TcpStream::connect(broker).await?).await },
            );
        }
    });
    port
}

async fn serve(mut client: impl Stream, mut broker: TcpStream) -> Result<()> {
    // Until a client has signed in, it waits for each answer.
    for _ in ["ApiVersions", "ApiVersions in an older version", "SaslHandshake"] {
        let request = read(&mut client).await?;
        if request.starts_with(&SASL_HANDSHAKE) && request.windows(5).any(|it| it == b"SCRAM") {
            scram(&request, &mut client, &mut broker).await?;
            break;
        }
        write(&mut client, &call(&mut broker, &request).await?).await?;
    }
    copy_bidirectional(&mut client, &mut broker).await.map(drop)
}

async fn read(stream: &mut impl Stream) -> Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await.map(|_| frame)
}

async fn write(stream: &mut impl Stream, frame: &[u8]) -> Result<()> {
    stream.write_all(&sized(frame)).await?;
    stream.flush().await
}

async fn call(broker: &mut TcpStream, request: &[u8]) -> Result<Vec<u8>> {
    write(broker, request).await?;
    read(broker).await
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A request's header, which ends with the client's id, and its body.
fn split(request: &[u8]) -> (&[u8], &[u8]) {
    request.split_at(10 + usize::from(u16::from_be_bytes([request[8], request[9]])))
}

/// The header and the text of a request `SaslAuthenticate`.
async fn hear(client: &mut impl Stream) -> Result<(Vec<u8>, String)> {
    let request = read(client).await?;
    let (header, body) = split(&request);
    Ok((header.into(), String::from_utf8_lossy(&body[4..]).into()))
}

/// Answers it, with no message for the error and no end to the session.
async fn answer(client: &mut impl Stream, header: &[u8], error: i16, text: &str) -> Result<()> {
    let parts = [&header[4..8], &error.to_be_bytes(), &[0, 0], &sized(text.as_bytes()), &[0; 8]];
    write(client, &parts.concat()).await
}

/// Checks the client's proof, and then signs in to the broker with PLAIN.
async fn scram(handshake: &[u8], client: &mut impl Stream, broker: &mut TcpStream) -> Result<()> {
    let (derivation, mac) = match &split(handshake).1[2..] {
        b"SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        b"SCRAM-SHA-512" => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        _ => return Err(Error::other("no such mechanism")),
    };
    write(client, &call(broker, &[split(handshake).0, b"\0\x05PLAIN"].concat()).await?).await?;

    let (header, first) = hear(client).await?;
    let bare = first.trim_start_matches("n,,");
    let (user, nonce) = bare.split_once(",r=").unwrap_or_default();
    let (salt, rounds) = (b"some salt", NonZeroU32::new(4096).unwrap());
    let challenge = format!("r={nonce}server,s={},i={rounds}", BASE64.encode(salt));
    answer(client, &header, 0, &challenge).await?;

    let hash = mac.digest_algorithm();
    let mut salted = vec![0; hash.output_len()];
    pbkdf2::derive(derivation, rounds, salt, ACCOUNT.1.as_bytes(), &mut salted);
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(mac, key), text.as_bytes()).as_ref().to_vec()
    };
    let (unproved, key) = (format!("c=biws,r={nonce}server"), sign(&salted, "Client Key"));
    let exchange = format!("{bare},{challenge},{unproved}");
    let signature = sign(digest::digest(hash, &key).as_ref(), &exchange);
    let proof = BASE64.encode(Vec::from_iter(key.iter().zip(signature).map(|(a, b)| a ^ b)));

    let (header, last) = hear(client).await?;
    let name = ACCOUNT.0.replace('=', "=3D").replace(',', "=2C");
    if user != format!("n={name}") || last != format!("{unproved},p={proof}") {
        answer(client, &header, SASL_AUTHENTICATION_FAILED, "").await?;
        return Err(Error::other("wrong user or password"));
    }
    let plain = format!("\0{}\0{}", ACCOUNT.0, ACCOUNT.1);
    call(broker, &[header.clone(), sized(plain.as_bytes())].concat()).await?;
    let verifier = BASE64.encode(sign(&sign(&salted, "Server Key"), &exchange));
    answer(client, &header, 0, &format!("v={verifier}")).await
}
