//! The link between the operator and a pod's sidecar: TLS 1.3, each end trusting the other's certificate alone.
//!
//! A sidecar's key never leaves its memory. The operator's certificate goes to the pod in the pod's spec, and the sidecar's
//! comes back as the first line of its log, so both travel through the API server and neither is a secret.

use std::{io, net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio::net::TcpStream;
pub use tokio_rustls::{Accept, TlsAcceptor};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// Where the sidecar listens.
pub const PORT: u16 = 7466;

/// The sidecar's environment variable for the operator's certificate.
pub const OPERATOR_VARIABLE: &str = "LOADLINE_OPERATOR_CERTIFICATE";

const NAME: &str = "loadline.invalid";

pub struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn generate() -> io::Result<Self> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()]).map_err(io::Error::other)?;
        Ok(Self { certificate: made.cert.into(), key: made.signing_key.into() })
    }

    /// For an identity that outlives the process. The key is PKCS #8.
    pub fn from_der(certificate: Vec<u8>, key: Vec<u8>) -> Self {
        Self { certificate: certificate.into(), key: PrivateKeyDer::Pkcs8(key.into()) }
    }

    pub fn to_der(&self) -> (Vec<u8>, Vec<u8>) {
        (self.certificate.to_vec(), self.key.secret_der().to_vec())
    }

    /// The public half, as one line of text.
    pub fn certificate(&self) -> String {
        BASE64_STANDARD.encode(&self.certificate)
    }

    pub fn acceptor(&self, operator_certificate: &str) -> io::Result<TlsAcceptor> {
        let verifier = WebPkiClientVerifier::builder_with_provider(trust(operator_certificate)?, crypto())
            .build()
            .map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())
            .map_err(io::Error::other)?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    pub async fn dial(&self, address: SocketAddr, sidecar_certificate: &str) -> io::Result<TlsStream<TcpStream>> {
        let config = ClientConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(trust(sidecar_certificate)?)
            .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())
            .map_err(io::Error::other)?;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
        TlsConnector::from(Arc::new(config)).connect(name, socket).await
    }
}

/// The cryptography for all of Loadline's TLS.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it keeps the sidecar small and quick to start"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn trust(certificate: &str) -> io::Result<Arc<RootCertStore>> {
    let der = BASE64_STANDARD.decode(certificate.trim()).map_err(io::Error::other)?;
    let mut roots = RootCertStore::empty();
    roots.add(der.into()).map_err(io::Error::other)?;
    Ok(Arc::new(roots))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_the_two_pinned_ends_can_link() {
        let [operator, sidecar, stranger] = [(); 3].map(|()| Identity::generate().unwrap());
        let links = async |dialler: &Identity, listener: &Identity| {
            let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let acceptor = listener.acceptor(&operator.certificate()).unwrap();
            let accept = async { acceptor.accept(socket.accept().await.unwrap().0).await };
            let pinned = sidecar.certificate();
            let (dialled, accepted) = tokio::join!(dialler.dial(socket.local_addr().unwrap(), &pinned), accept);
            dialled.is_ok() && accepted.is_ok()
        };
        assert!(links(&operator, &sidecar).await);
        assert!(!links(&stranger, &sidecar).await);
        assert!(!links(&operator, &stranger).await);
    }
}
