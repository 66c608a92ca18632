//! The TLS side of the server.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use webpki::RawPublicKeyEntity;

use crate::client_certificate::{certificates, parse};
use crate::{ClientCas, Credential, Unusable};

/// Offers HTTP/2 and HTTP/1.1, and asks for a client certificate without requiring one.
///
/// The handshake only proves that a client holds its certificate's key. Whether the certificate is trusted is for
/// [`ClientCas::peer`] to say, so that a bad one gets a 401 rather than a broken connection.
pub fn server_config(serving: &Credential, client_cas: &ClientCas) -> Result<ServerConfig, Unusable> {
    let provider = default_provider();
    let verifier =
        KeyPossession { subjects: client_cas.subjects.clone(), algorithms: provider.signature_verification_algorithms };
    let key = PrivateKeyDer::from_pem_slice(serving.key.as_bytes())
        .map_err(|_| Unusable::because("it holds no private key in PEM"))?;
    let chain = certificates(&serving.certificate)?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(Arc::new(verifier)).with_single_cert(chain, key))
        .map_err(Unusable::because)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

#[derive(Debug)]
struct KeyPossession {
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Signatures are checked against the bare key, because rustls cannot read every certificate that upstream accepts.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(parse(certificate).map_err(|_| CertificateError::BadEncoding)?.public_key().raw.to_vec().into())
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
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not fix the curve, so it may stand for several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConnection};
    use skeg_object::Time;

    use super::*;
    use crate::{Peer, Pki};

    fn new_pki() -> Pki {
        Pki::open(tempfile::tempdir().unwrap().path(), &[]).unwrap()
    }

    /// Shakes hands in memory, in each version of TLS.
    fn connect(pki: &Pki, client: Option<&Credential>) -> Vec<Result<Peer, Error>> {
        let cas = ClientCas::from_pem(&pki.ca_certificate).unwrap();
        let server = Arc::new(server_config(&pki.serving, &cas).unwrap());
        let shake_hands = |version| {
            let provider = Arc::new(default_provider());
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(&pki.ca_certificate).unwrap());
            let builder = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version])?;
            let builder = builder.with_root_certificates(roots);
            let mut config = match client {
                None => builder.with_no_client_auth(),
                Some(client) => {
                    let key = PrivateKeyDer::from_pem_slice(client.key.as_bytes()).unwrap();
                    let key = provider.key_provider.load_private_key(key)?;
                    let unchecked = CertifiedKey::new(certificates(&client.certificate).unwrap(), key);
                    builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(unchecked)))
                }
            };
            config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
            let mut client = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap())?.into();
            let mut server = Connection::from(ServerConnection::new(server.clone())?);
            while server.is_handshaking() {
                deliver(&mut client, &mut server)?;
                deliver(&mut server, &mut client)?;
            }
            assert_eq!(server.alpn_protocol(), Some(&b"h2"[..]));
            Ok(cas.peer(server.peer_certificates().unwrap_or_default()))
        };
        rustls::ALL_VERSIONS.iter().copied().map(shake_hands).collect()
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
        let mismatched = Credential { certificate: pki.admin.certificate.clone(), key: new_pki().admin.key };
        for peer in connect(&pki, Some(&mismatched)) {
            assert_eq!(peer.unwrap_err(), CertificateError::BadSignature.into());
        }
    }
}
