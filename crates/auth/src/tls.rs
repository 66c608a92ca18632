//! The TLS side of the server.

mod certificates;
mod protocol;

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use skeg_object::Time;

use self::certificates::Chooser;
pub use self::certificates::ServingCertificate;
pub use self::protocol::{Cipher, Protocol};
use crate::x509;

/// Asks for a client certificate without requiring one.
///
/// The handshake only proves that a client holds its certificate's key. Whether the certificate is
/// trusted is for the authenticator to say, so that a bad one gets a 401 rather than a broken
/// connection.
pub struct Tls {
    chooser: Arc<Chooser>,
    protocol: Protocol,
    /// With the authorities that it names. It holds the sessions that clients may resume.
    latest: Mutex<Option<(Vec<DistinguishedName>, Arc<ServerConfig>)>>,
}

impl Tls {
    pub fn new(
        default: ServingCertificate,
        named: Vec<ServingCertificate>,
        protocol: Protocol,
    ) -> Self {
        Self {
            chooser: Arc::new(Chooser { default, named }),
            protocol,
            latest: Mutex::default(),
        }
    }

    /// When the certificate expires that a client gets unless it asks for a name that has another.
    pub fn default_expiry(&self) -> Time {
        self.chooser.default.expiry()
    }

    /// For a new connection. Its client is told the `authorities` whose certificates it may show.
    pub fn config(&self, authorities: Vec<DistinguishedName>) -> Result<Arc<ServerConfig>, Error> {
        let mut latest = self.latest.lock();
        if let Some((named, config)) = &*latest
            && named
                .iter()
                .map(AsRef::as_ref)
                .eq(authorities.iter().map(AsRef::as_ref))
        {
            return Ok(config.clone());
        }
        let provider = self.protocol.provider();
        let verifier = KeyPossession {
            subjects: authorities.clone(),
        };
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(self.protocol.versions())?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(self.chooser.clone());
        config.alpn_protocols = self.protocol.applications();
        Ok(latest.insert((authorities, Arc::new(config))).1.clone())
    }
}

#[derive(Debug)]
struct KeyPossession {
    subjects: Vec<DistinguishedName>,
}

impl ClientCertVerifier for KeyPossession {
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

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::default_provider;
    use rustls::pki_types::PrivateKeyDer;
    use rustls::pki_types::pem::PemObject;
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use rustls::{
        CertificateError, ClientConfig, ClientConnection, Connection, RootCertStore,
        ServerConnection,
    };

    use super::*;
    use crate::client_certificate::{Proof, certificates};
    use crate::{ClientCas, Credential, Pki};

    fn new_pki() -> Pki {
        Pki::open(tempfile::tempdir().unwrap().path(), &[]).unwrap()
    }

    /// Shakes hands in memory, in each version of TLS.
    fn connect(pki: &Pki, client: Option<&Credential>) -> Vec<Result<Proof, Error>> {
        let cas = ClientCas::from_pem(&pki.ca_certificate).unwrap();
        let serving = ServingCertificate::fixed(pki.serving.clone(), Vec::new()).unwrap();
        let server = Tls::new(serving, Vec::new(), Protocol::default())
            .config(cas.subjects.clone())
            .unwrap();
        let shake_hands = |version| {
            let provider = Arc::new(default_provider());
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(&pki.ca_certificate).unwrap());
            let builder = ClientConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[version])?;
            let builder = builder.with_root_certificates(roots);
            let mut config = match client {
                None => builder.with_no_client_auth(),
                Some(client) => {
                    let key = PrivateKeyDer::from_pem_slice(client.key.as_bytes()).unwrap();
                    let key = provider.key_provider.load_private_key(key)?;
                    let unchecked =
                        CertifiedKey::new(certificates(&client.certificate).unwrap(), key);
                    builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(unchecked)))
                }
            };
            config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
            let mut client =
                ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap())?.into();
            let mut server = Connection::from(ServerConnection::new(server.clone())?);
            while server.is_handshaking() {
                deliver(&mut client, &mut server)?;
                deliver(&mut server, &mut client)?;
            }
            assert_eq!(server.alpn_protocol(), Some(&b"h2"[..]));
            Ok(cas.prove(server.peer_certificates().unwrap_or_default(), Time::now()))
        };
        rustls::ALL_VERSIONS
            .iter()
            .copied()
            .map(shake_hands)
            .collect()
    }

    fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), Error> {
        let mut wire = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut wire).unwrap();
        }
        let mut wire = wire.as_slice();
        while !wire.is_empty() {
            to.read_tls(&mut wire).unwrap();
            to.process_new_packets()?;
        }
        Ok(())
    }

    #[test]
    fn the_administrator_is_recognised_and_a_certificate_is_optional() {
        let pki = new_pki();
        for peer in connect(&pki, Some(&pki.admin)) {
            let user = peer.unwrap().user_at(Time::now()).unwrap().unwrap();
            assert_eq!(user.groups, ["system:masters", "system:authenticated"]);
        }
        for peer in connect(&pki, None) {
            assert_eq!(peer.unwrap().user_at(Time::now()), Ok(None));
        }
    }

    #[test]
    fn another_clusters_certificate_passes_the_handshake_and_is_then_refused() {
        for peer in connect(&new_pki(), Some(&new_pki().admin)) {
            assert!(peer.unwrap().user_at(Time::now()).is_err());
        }
    }

    #[test]
    fn a_certificate_without_its_key_fails_the_handshake() {
        let pki = new_pki();
        let mismatched = Credential {
            certificate: pki.admin.certificate.clone(),
            key: new_pki().admin.key,
        };
        for peer in connect(&pki, Some(&mismatched)) {
            assert_eq!(peer.unwrap_err(), CertificateError::BadSignature.into());
        }
    }
}
