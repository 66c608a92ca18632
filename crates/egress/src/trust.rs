//! Which certificates a server may show.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::EgressError;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| root_store(&rustls_native_certs::load_native_certs().certs));

/// Trusts `bundle`, the system's roots if that is empty, or anybody if there is none. `identity` is a certificate and
/// its key.
pub fn client_config(bundle: Option<&[u8]>, identity: Option<&[u8]>) -> Result<ClientConfig, EgressError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let roots = bundle.map(|bundle| Roots::load(bundle, provider.clone())).transpose()?;
    let verifier = Verifier { roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| EgressError::broken(&error))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let (chain, key) =
                (CertificateDer::pem_slice_iter(pem).flatten().collect(), PrivateKeyDer::from_pem_slice(pem));
            key.ok().and_then(|key| builder.with_client_auth_cert(chain, key).ok()).ok_or(EgressError::Identity)?
        }
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// Fails unless servers can be checked against these roots.
pub fn check_roots(pem: &[u8]) -> Result<(), EgressError> {
    client_config(Some(pem), None).map(drop)
}

/// Fails unless it is a certificate and its key.
pub fn check_identity(pem: &[u8]) -> Result<(), EgressError> {
    client_config(None, Some(pem)).map(drop)
}

fn root_store(certificates: &[CertificateDer<'static>]) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    Arc::new(roots)
}

/// The usual check of a chain, except that a certificate in the bundle needs no issuer. Go allows that, and many
/// webhooks serve the self-signed certificate that `openssl req -x509` makes, which calls itself a CA.
#[derive(Debug)]
struct Roots {
    listed: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Roots {
    fn load(bundle: &[u8], provider: Arc<CryptoProvider>) -> Result<Self, EgressError> {
        let listed: Vec<_> = CertificateDer::pem_slice_iter(bundle).flatten().collect();
        let (roots, if_empty) = match bundle {
            [] => (SYSTEM_ROOTS.clone(), "there is no caBundle, and this machine has no roots of its own"),
            _ => (root_store(&listed), "the caBundle holds no certificate in PEM"),
        };
        let chains = WebPkiServerVerifier::builder_with_provider(roots, provider).build();
        Ok(Self { listed, chains: chains.map_err(|_| EgressError::Roots(if_empty))? })
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without any, every certificate passes.
    roots: Option<Roots>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        if !roots.listed.iter().any(|listed| listed == leaf) {
            return roots.chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if !parsed.validity().is_valid() {
            return Err(CertificateError::Expired.into());
        }
        let usage = parsed.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
        if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
            return Err(CertificateError::InvalidPurpose.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
