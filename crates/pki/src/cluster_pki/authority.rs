//! A certificate authority (CA): issues the cluster's serving and client certificates, and decides
//! when they are due for renewal.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::CertificateDer;
use skeg_object::Time;
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::{ClusterPki, Credential};
use crate::InvalidCredential;
use crate::pem::{certificates, parse};

const DAY: i64 = 24 * 60 * 60;
const CA_LIFETIME: i64 = 3650 * DAY;
const LIFETIME: i64 = 365 * DAY;
/// A certificate is renewed when it has less than this left. That is early, so that a copy of the
/// kubeconfig always lasts for most of a year.
const RENEW_WITHIN: i64 = 300 * DAY;
/// A CA's certificate is renewed when it has less than this left, which is how long clients have to
/// replace their copies.
const RENEW_CA_WITHIN: i64 = 2 * LIFETIME;
/// The start of 2026. A clock that shows an earlier time is wrong, and must not shorten a CA's
/// lifetime.
const EARLIEST_TRUE_TIME: i64 = 1_767_225_600;
/// How far certificates are backdated, for clients whose clocks are behind.
const BACKDATED_BY: i64 = 60 * 60;

const STANDARD_NAMES: [&str; 8] = [
    ClusterPki::OWN_NAME,
    "localhost",
    "127.0.0.1",
    "::1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// What a certificate is issued for.
pub(super) enum Purpose {
    /// A server with these host names, and these IP addresses in canonical form.
    Serving(BTreeSet<String>),
    /// A client with this user name and group.
    Client {
        name: &'static str,
        group: Option<&'static str>,
    },
}

impl Purpose {
    /// Returns the purpose for the standard names and `names`, which it validates.
    pub(super) fn serving(names: &[String]) -> Result<Self, InvalidCredential> {
        let mut canonical = BTreeSet::from(STANDARD_NAMES.map(String::from));
        for name in names {
            canonical.insert(canonical_name(name)?);
        }
        Ok(Self::Serving(canonical))
    }
}

/// Returns an IP address in its canonical form, and a host name or a wildcard as it is.
fn canonical_name(name: &str) -> Result<String, InvalidCredential> {
    if let Ok(address) = name.parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    if rustls::pki_types::DnsName::try_from(name.trim_start_matches("*.")).is_err() {
        return Err(InvalidCredential::because(format_args!(
            "{name:?} is neither a host name nor an address"
        )));
    }
    Ok(name.to_owned())
}

/// A CA certificate with its private key.
pub struct Authority {
    pub(super) certificate: String,
    der: CertificateDer<'static>,
    pub(super) issuer: Issuer<'static, KeyPair>,
    /// When the certificate is due for renewal, in seconds since 1970. That is never, unless Skeg
    /// issued it.
    pub(super) renewal: i64,
}

impl Authority {
    /// Loads a CA. If Skeg issued the certificate, under the name `own_name`, and it is due for
    /// renewal or not valid yet, it is issued again for the same key.
    pub(super) fn new(
        certificate: String,
        key: KeyPair,
        own_name: &str,
        now: Time,
    ) -> Result<Self, InvalidCredential> {
        let der = certificates(&certificate)?.swap_remove(0);
        let parsed = parse(&der)?;
        check_key(&parsed, &key)?;
        let is_own = parsed.subject() == parsed.issuer()
            && parsed.subject().to_string() == format!("CN={own_name}");
        let start = parsed.validity().not_before.timestamp();
        let end = parsed.validity().not_after.timestamp();
        let renewal = if is_own {
            end - RENEW_CA_WITHIN
        } else {
            i64::MAX
        };
        if is_own && !(start..renewal).contains(&now.unix().max(0)) {
            let renewed = self_sign(own_name, &key, now).map_err(InvalidCredential::because)?;
            return Self::new(renewed, key, own_name, now);
        }
        if end < now.unix() {
            return Err(InvalidCredential::because("it has expired"));
        }
        let issuer = Issuer::from_ca_cert_der(&der, key).map_err(InvalidCredential::because)?;
        Ok(Self {
            certificate,
            der,
            issuer,
            renewal,
        })
    }

    pub(super) fn of(
        credential: &Credential,
        own_name: &str,
        now: Time,
    ) -> Result<Self, InvalidCredential> {
        let key = KeyPair::from_pem(&credential.key).map_err(InvalidCredential::because)?;
        Self::new(credential.certificate.clone(), key, own_name, now)
    }

    /// Returns when the CA's certificate expires, in seconds since 1970.
    pub(super) fn expiry(&self) -> Result<i64, InvalidCredential> {
        Ok(parse(&self.der)?.validity().not_after.timestamp())
    }

    /// Generates a key, and issues a certificate for it.
    pub(super) fn issue(&self, purpose: &Purpose, now: Time) -> Result<Credential, rcgen::Error> {
        let mut params = match purpose {
            Purpose::Serving(names) => {
                let mut params = params(ClusterPki::OWN_NAME, now, LIFETIME);
                params.subject_alt_names =
                    CertificateParams::new(Vec::from_iter(names.clone()))?.subject_alt_names;
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                params
            }
            Purpose::Client { name, group } => {
                let mut params = params(name, now, LIFETIME);
                if let Some(group) = group {
                    params
                        .distinguished_name
                        .push(DnType::OrganizationName, *group);
                }
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
                params
            }
        };
        params.use_authority_key_identifier_extension = true;
        let key = generate_key()?;
        Ok(Credential {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Whether this CA issued a credential, it fits the purpose, and it is not due for renewal. An
    /// error means that the credential is damaged.
    pub(super) fn is_current(
        &self,
        credential: &Credential,
        purpose: &Purpose,
        now: Time,
    ) -> Result<bool, InvalidCredential> {
        let chain = certificates(&credential.certificate)?;
        let certificate = parse(&chain[0])?;
        let authority = parse(&self.der)?;
        let key = KeyPair::from_pem(&credential.key).map_err(InvalidCredential::because)?;
        check_key(&certificate, &key)?;
        let fits = match purpose {
            Purpose::Serving(names) => alternative_names(&certificate) == *names,
            Purpose::Client { .. } => true,
        };
        Ok(fits
            && fresh_period(&credential.certificate)?.contains(&now.unix())
            && certificate.issuer() == authority.subject()
            && certificate
                .verify_signature(Some(authority.public_key()))
                .is_ok())
    }
}

/// Returns the validity period of the first certificate in a PEM text, in seconds since 1970.
pub(super) fn validity(pem: &str) -> Result<Range<i64>, InvalidCredential> {
    let chain = certificates(pem)?;
    let certificate = parse(&chain[0])?;
    Ok(certificate.validity().not_before.timestamp()..certificate.validity().not_after.timestamp())
}

/// Returns the period in which a serving or client certificate is valid and not due for renewal.
pub(super) fn fresh_period(pem: &str) -> Result<Range<i64>, InvalidCredential> {
    validity(pem).map(|valid| valid.start..valid.end - RENEW_WITHIN)
}

/// Generates the key and the certificate of a new CA.
pub(super) fn generate(name: &str, now: Time) -> Result<Credential, rcgen::Error> {
    let key = generate_key()?;
    Ok(Credential {
        certificate: self_sign(name, &key, now)?,
        key: key.serialize_pem(),
    })
}

/// Issues a CA's own certificate, in PEM. It is valid from 1970, so that copies of it stay usable
/// if the clock turns out to have been wrong.
pub(super) fn self_sign(name: &str, key: &KeyPair, now: Time) -> Result<String, rcgen::Error> {
    let mut params = params(name, now, CA_LIFETIME);
    params.not_before = UNIX_EPOCH.into();
    params.not_after = system_time(now.unix().max(EARLIEST_TRUE_TIME) + CA_LIFETIME).into();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params.self_signed(key)?.pem())
}

fn system_time(unix_seconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(unix_seconds.max(0).unsigned_abs())
}

fn params(common_name: &str, now: Time, lifetime: i64) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = system_time(now.unix() - BACKDATED_BY).into();
    params.not_after = system_time(now.unix() + lifetime).into();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

fn check_key(certificate: &X509Certificate<'_>, key: &KeyPair) -> Result<(), InvalidCredential> {
    if certificate.public_key().subject_public_key.data != key.der_bytes() {
        return Err(InvalidCredential::because(
            "the certificate is for another key",
        ));
    }
    Ok(())
}

/// Returns the host names and IP addresses among a certificate's subject alternative names.
pub(crate) fn alternative_names(certificate: &X509Certificate<'_>) -> BTreeSet<String> {
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(host) => Some(host.to_owned()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => {
            Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string())
        }
        _ => None,
    };
    let Ok(Some(extension)) = certificate.subject_alternative_name() else {
        return BTreeSet::new();
    };
    extension
        .value
        .general_names
        .iter()
        .filter_map(text)
        .collect()
}

/// Generates a key on the curve P-256, which every TLS library and every verifier of tokens takes.
pub(super) fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
