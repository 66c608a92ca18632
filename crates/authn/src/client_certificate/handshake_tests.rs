//! Tests of client certificates as they arrive in a real TLS handshake.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, Error, RootCertStore,
    ServerConnection,
};
use skeg_object::Time;
use skeg_pki::pem::certificates;
use skeg_pki::{ClusterPki, Credential, Protocol, ServingCertificate, Tls};

use crate::ClientCas;
use crate::client_certificate::Verification;

fn new_pki() -> ClusterPki {
    ClusterPki::open(tempfile::tempdir().unwrap().path(), &[]).unwrap()
}

/// Performs a handshake in memory with each version of TLS, and verifies the client's chain.
fn connect(pki: &ClusterPki, client: Option<&Credential>) -> Vec<Result<Verification, Error>> {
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
                let unchecked = CertifiedKey::new(certificates(&client.certificate).unwrap(), key);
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
        Ok(cas.verify(server.peer_certificates().unwrap_or_default(), Time::now()))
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
