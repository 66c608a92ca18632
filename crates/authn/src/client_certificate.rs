//! X.509 client certificate authentication.
//!
//! The TLS handshake accepts any certificate. This module verifies the chain against the trusted
//! CAs, and takes the user's name and groups from its subject.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;
use skeg_object::users::{CREDENTIAL_ID, authenticated};
use skeg_object::{Str, Time, User};
use skeg_pki::pem::{certificates, parse, to_pem};
use skeg_pki::x509::{Usage, verify_chain};
use skeg_pki::{InvalidCredential, Reloading};
use x509_parser::asn1_rs::{Oid, Tag, oid};
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate};

use crate::Rejected;

/// The subject attribute that holds the user's UID.
const UID: Oid<'static> = oid!(1.3.6.1.4.1.57683.2);

/// The certificate chain that a client presented in the TLS handshake, which may be empty. It lives
/// as long as the connection, and caches the result of verifying the chain.
#[derive(Default)]
pub struct Peer {
    chain: Vec<CertificateDer<'static>>,
    /// The cached results for each [`Role`].
    verifications: Mutex<[Option<CachedVerification>; 2]>,
}

/// The result of a verification, with the CAs against which it was made.
struct CachedVerification {
    authorities: Arc<ClientCas>,
    verification: Verification,
}

/// The purpose for which a certificate is verified. Each has its own CAs.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Client,
    FrontProxy,
}

impl Peer {
    /// Wraps the chain from a completed handshake, which has proved that the client holds its key.
    pub fn new(chain: &[CertificateDer<'static>]) -> Self {
        Self {
            chain: chain.to_vec(),
            verifications: Mutex::default(),
        }
    }

    /// Returns the certificate's user, or `None` if the client presented no certificate.
    ///
    /// This is called for every request, because a connection can outlive both its certificate and
    /// the trust in its CA. The chain is verified again only when the CAs have changed.
    pub(crate) fn user(
        &self,
        role: Role,
        trusted: &Reloading<ClientCas>,
    ) -> Result<Option<Arc<User>>, Rejected> {
        if self.chain.is_empty() {
            return Ok(None);
        }
        let trusted = trusted.current();
        let now = Time::now();
        let slot = &mut self.verifications.lock()[role as usize];
        slot.take_if(|cached| !Arc::ptr_eq(&cached.authorities, &trusted));
        let cached = slot.get_or_insert_with(|| CachedVerification {
            authorities: trusted.clone(),
            verification: trusted.verify(&self.chain, now),
        });
        cached.verification.user_at(now)
    }
}

/// The result of verifying a client's certificate chain.
#[derive(Debug)]
pub(crate) enum Verification {
    /// The client presented no certificate.
    Nothing,
    Refused(Rejected),
    /// The chain is valid until `expires`. The user's name is empty if the certificate has no
    /// common name.
    User {
        user: Arc<User>,
        expires: Time,
    },
}

impl Verification {
    pub(crate) fn user_at(&self, now: Time) -> Result<Option<Arc<User>>, Rejected> {
        match self {
            Self::Nothing => Ok(None),
            Self::Refused(rejection) => Err(rejection.clone()),
            Self::User { user, expires } if now <= *expires => Ok(Some(user.clone())),
            Self::User { .. } => Err(Rejected::because("the client certificate has expired")),
        }
    }
}

/// The CAs whose client certificates are trusted. The default trusts none.
#[derive(Debug, Default)]
pub struct ClientCas {
    roots: Vec<CertificateDer<'static>>,
    pub(crate) subjects: Vec<DistinguishedName>,
    /// Whether a UID in a certificate's subject is passed over, as it is without the feature gate
    /// `AllowParsingUserUIDFromCertAuth`.
    pub ignores_uids: bool,
}

impl ClientCas {
    /// Reads a bundle of one or more CA certificates.
    pub fn from_pem(pem: &str) -> Result<Self, InvalidCredential> {
        let roots = certificates(pem)?;
        let subject =
            |root: &CertificateDer<'_>| Ok(parse(root)?.subject().as_raw().to_vec().into());
        let subjects = roots
            .iter()
            .map(subject)
            .collect::<Result<_, InvalidCredential>>()?;
        Ok(Self {
            roots,
            subjects,
            ignores_uids: false,
        })
    }

    /// Appends these CAs to the PEM bundle `earlier`, and returns the result without duplicates or
    /// expired certificates.
    pub fn merge_into_bundle(&self, earlier: &str, now: Time) -> String {
        // A bundle that is empty or malformed adds nothing.
        let earlier = certificates(earlier).unwrap_or_default();
        let mut merged = Vec::new();
        for root in earlier.iter().chain(&self.roots) {
            let is_live = parse(root)
                .is_ok_and(|parsed| parsed.validity().not_after.timestamp() >= now.unix());
            let pem = to_pem(root);
            if is_live && !merged.contains(&pem) {
                merged.push(pem);
            }
        }
        merged.concat()
    }

    /// Verifies a client's chain against these CAs.
    pub(crate) fn verify(&self, chain: &[CertificateDer<'_>], now: Time) -> Verification {
        let Some((leaf, intermediates)) = chain.split_first() else {
            return Verification::Nothing;
        };
        let verify = || {
            let expires = verify_chain(leaf, intermediates, &self.roots, Usage::Client, now)
                .map_err(InvalidCredential::because)?;
            let certificate = parse(leaf)?;
            let mut user = user(&certificate, leaf)?;
            if !self.ignores_uids {
                user.uid = uid(&certificate)?;
            }
            Ok(Verification::User {
                user: Arc::new(authenticated(user)),
                expires,
            })
        };
        verify().unwrap_or_else(|why: InvalidCredential| {
            Verification::Refused(Rejected::because(format_args!(
                "the client certificate is not valid: {why}"
            )))
        })
    }
}

/// Decodes a subject attribute. Older tools encode non-ASCII names in Latin-1 or UTF-16.
fn text(attribute: &AttributeTypeAndValue<'_>) -> Result<Str, InvalidCredential> {
    let bytes = attribute.as_slice();
    match attribute.attr_value().tag() {
        Tag::T61String => Ok(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString if let (pairs, []) = bytes.as_chunks() => {
            let units: Vec<_> = pairs.iter().copied().map(u16::from_be_bytes).collect();
            Str::from_utf16(units).map_err(InvalidCredential::because)
        }
        _ => attribute
            .as_str()
            .map(Str::from)
            .map_err(InvalidCredential::because),
    }
}

/// Builds the user of a certificate: the name is its common name, and the groups are its
/// organizations.
fn user(certificate: &X509Certificate<'_>, der: &[u8]) -> Result<User, InvalidCredential> {
    let subject = certificate.subject();
    let name = match subject.iter_common_name().last() {
        Some(common_name) => text(common_name)?,
        None => Str::default(),
    };
    let fingerprint: String = digest(&SHA256, der)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let credential_id = format!("X509SHA256={fingerprint}");
    let extra = [(CREDENTIAL_ID.into(), vec![credential_id.into()])].into();
    let groups = subject
        .iter_organization()
        .map(text)
        .collect::<Result<_, _>>()?;
    Ok(User {
        name,
        groups,
        extra,
        ..User::default()
    })
}

/// The UID in a certificate's subject. Most have none, which gives an empty one.
fn uid(certificate: &X509Certificate<'_>) -> Result<Str, InvalidCredential> {
    let attributes = certificate.subject().iter_by_oid(&UID);
    let uids: Vec<_> = attributes.map(text).collect::<Result<_, _>>()?;
    match uids.as_slice() {
        [] => Ok(Str::default()),
        [uid] if !uid.is_empty() => Ok(uid.clone()),
        _ => Err(InvalidCredential::because(
            "its subject has an empty uid, or several",
        )),
    }
}

#[cfg(test)]
mod handshake_tests;
#[cfg(test)]
mod tests;
