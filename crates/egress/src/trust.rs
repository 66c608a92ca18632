//! The TLS configuration of outbound connections. Server certificates are verified by `skeg-pki`,
//! which accepts the same ones as Go.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use skeg_object::Time;
use skeg_pki::x509;
use skeg_pki::x509::{ChainError, Usage};

use crate::EgressError;

type Roots = Arc<[CertificateDer<'static>]>;

static SYSTEM_ROOTS: LazyLock<Roots> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs.into());

/// Builds a TLS client configuration.
///
/// `bundle` holds the trusted roots in PEM. If it is empty the system's roots are used, and if it
/// is `None` the server is not verified. `identity` is a client certificate and its key, in PEM.
pub fn client_config(
    bundle: Option<&[u8]>,
    identity: Option<&[u8]>,
) -> Result<ClientConfig, EgressError> {
    let verifier = Verifier {
        roots: bundle.map(load_roots).transpose()?,
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|error| EgressError::broken(&error))?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity.map(String::from_utf8_lossy) {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let pair = x509::certified_key(&pem, &pem).map_err(EgressError::Identity)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
        }
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// Checks that `pem` holds a root certificate or, if it is empty, that the system has some.
pub fn check_roots(pem: &[u8]) -> Result<(), EgressError> {
    load_roots(pem)?;
    Ok(())
}

/// Checks that `pem` holds a certificate and its matching key.
pub fn check_identity(pem: &[u8]) -> Result<(), EgressError> {
    client_config(None, Some(pem))?;
    Ok(())
}

fn load_roots(bundle: &[u8]) -> Result<Roots, EgressError> {
    if bundle.is_empty() {
        if SYSTEM_ROOTS.is_empty() {
            return Err(EgressError::Roots(
                "there is no caBundle, and this machine has no roots of its own",
            ));
        }
        return Ok(SYSTEM_ROOTS.clone());
    }
    let roots: Roots = CertificateDer::pem_slice_iter(bundle)
        .flatten()
        .filter(x509::is_certificate)
        .collect();
    if roots.is_empty() {
        return Err(EgressError::Roots(
            "the caBundle holds no certificate in PEM",
        ));
    }
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    /// The trusted roots. With `None`, every certificate is accepted.
    roots: Option<Roots>,
}

/// A failed verification. It is wrapped as another kind of error because rustls would print a
/// custom `CertificateError` only in its `Debug` form.
#[derive(Debug, thiserror::Error)]
#[error("invalid peer certificate: x509: {0}")]
struct Untrusted(ChainError);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let refuse = |why| Error::Other(OtherError(Arc::new(Untrusted(why))));
            x509::verify_chain(leaf, intermediates, roots, Usage::Server, Time::now())
                .map_err(refuse)?;
            x509::check_host(leaf, &name.to_str()).map_err(refuse)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        x509::verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        x509::verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        x509::signature_schemes()
    }
}
