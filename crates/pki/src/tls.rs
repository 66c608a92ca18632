//! The server's TLS configuration: its certificates, protocol versions and client certificate
//! request.

mod certificates;
mod protocol;

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use skeg_object::Time;

pub use self::certificates::ServingCertificate;
use self::certificates::SniResolver;
pub use self::protocol::{Cipher, Protocol};
use crate::x509;

/// Builds the TLS configuration for incoming connections.
///
/// It asks for a client certificate without requiring one. The handshake proves only that the
/// client holds the certificate's key. The authenticator decides whether the certificate is
/// trusted, so that a bad one gets a 401 rather than a broken connection.
pub struct Tls {
    resolver: Arc<SniResolver>,
    protocol: Protocol,
    /// The last configuration. It is reused because it holds the sessions that clients may resume.
    latest: Mutex<Option<CachedConfig>>,
}

struct CachedConfig {
    /// The CAs that it advertises.
    authorities: Vec<DistinguishedName>,
    config: Arc<ServerConfig>,
}

impl CachedConfig {
    fn advertises(&self, authorities: &[DistinguishedName]) -> bool {
        let own = self.authorities.iter().map(AsRef::<[u8]>::as_ref);
        own.eq(authorities.iter().map(AsRef::<[u8]>::as_ref))
    }
}

impl Tls {
    /// Creates the server's side of TLS. A client gets one of the `named` certificates if it asks
    /// for such a name (SNI), and otherwise the `default` one.
    pub fn new(
        default: ServingCertificate,
        named: Vec<ServingCertificate>,
        protocol: Protocol,
    ) -> Self {
        Self {
            resolver: Arc::new(SniResolver { default, named }),
            protocol,
            latest: Mutex::default(),
        }
    }

    /// Returns when the default serving certificate expires.
    pub fn default_expiry(&self) -> Time {
        self.resolver.default.expiry()
    }

    /// Returns the configuration for a new connection. The handshake tells the client that
    /// certificates from `authorities` are accepted.
    pub fn config(&self, authorities: Vec<DistinguishedName>) -> Result<Arc<ServerConfig>, Error> {
        let mut latest = self.latest.lock();
        if let Some(cached) = &*latest
            && cached.advertises(&authorities)
        {
            return Ok(cached.config.clone());
        }
        let provider = self.protocol.provider();
        let verifier = RequestClientCert {
            subjects: authorities.clone(),
        };
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(self.protocol.versions())?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(self.resolver.clone());
        config.alpn_protocols = self.protocol.alpn_protocols();
        let config = Arc::new(config);
        *latest = Some(CachedConfig {
            authorities,
            config: config.clone(),
        });
        Ok(config)
    }
}

/// A client certificate verifier that accepts any certificate whose key the client holds.
#[derive(Debug)]
struct RequestClientCert {
    subjects: Vec<DistinguishedName>,
}

impl ClientCertVerifier for RequestClientCert {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        x509::verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        x509::verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        x509::signature_schemes()
    }
}
