//! From a client's certificate chain to its user.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;
use skeg_object::users::{CREDENTIAL_ID, authenticated};
use skeg_object::{Str, Time, User};
use skeg_pki::pem::{certificates, parse, to_pem};
use skeg_pki::x509::{Usage, verify_chain};
use skeg_pki::{Reloading, Unusable};
use x509_parser::asn1_rs::{Oid, Tag, oid};
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate};

use crate::Rejected;

/// The attribute of a subject that holds the user's uid.
const UID: Oid<'static> = oid!(1.3.6.1.4.1.57683.2);

/// The certificate chain, perhaps empty, that a client presented in a completed handshake.
#[derive(Default)]
pub struct Peer {
    chain: Vec<CertificateDer<'static>>,
    /// What it proves as a client's and as a front proxy's.
    proofs: Mutex<[Option<Verified>; 2]>,
}

/// With the authorities that it was verified against.
type Verified = (Arc<ClientCas>, Proof);

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Client,
    FrontProxy,
}

impl Peer {
    pub fn new(chain: &[CertificateDer<'static>]) -> Self {
        Self {
            chain: chain.to_vec(),
            proofs: Mutex::default(),
        }
    }

    /// Asked for each request, since a connection can outlive its certificate, and the trust in its
    /// authority.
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
        let known = &mut self.proofs.lock()[role as usize];
        known.take_if(|(asked, _)| !Arc::ptr_eq(asked, &trusted));
        known
            .get_or_insert_with(|| (trusted.clone(), trusted.prove(&self.chain, now)))
            .1
            .user_at(now)
    }
}

#[derive(Debug)]
pub(crate) enum Proof {
    Nothing,
    Refused(Rejected),
    /// The user's name is empty if the certificate has no common name.
    User {
        user: Arc<User>,
        expires: Time,
    },
}

impl Proof {
    pub(crate) fn user_at(&self, now: Time) -> Result<Option<Arc<User>>, Rejected> {
        match self {
            Self::Nothing => Ok(None),
            Self::Refused(rejection) => Err(rejection.clone()),
            Self::User { user, expires } if now <= *expires => Ok(Some(user.clone())),
            Self::User { .. } => Err(Rejected::because("the client certificate has expired")),
        }
    }
}

/// The authorities whose client certificates are trusted. The default trusts none.
#[derive(Debug, Default)]
pub struct ClientCas {
    roots: Vec<CertificateDer<'static>>,
    pub(crate) subjects: Vec<DistinguishedName>,
}

impl ClientCas {
    /// Reads a bundle of one or more certificates.
    pub fn from_pem(pem: &str) -> Result<Self, Unusable> {
        let roots = certificates(pem)?;
        let subject =
            |root: &CertificateDer<'_>| Ok(parse(root)?.subject().as_raw().to_vec().into());
        let subjects = roots.iter().map(subject).collect::<Result<_, Unusable>>()?;
        Ok(Self { roots, subjects })
    }

    /// In PEM: those in the bundle `earlier` and then these, each once, without any that has
    /// expired.
    pub fn added_to(&self, earlier: &str, now: Time) -> String {
        let mut merged = Vec::new();
        for root in certificates(earlier)
            .unwrap_or_default()
            .iter()
            .chain(&self.roots)
        {
            let is_live = parse(root)
                .is_ok_and(|parsed| parsed.validity().not_after.timestamp() >= now.unix());
            let pem = to_pem(root);
            merged.extend((is_live && !merged.contains(&pem)).then_some(pem));
        }
        merged.concat()
    }

    pub(crate) fn prove(&self, chain: &[CertificateDer<'_>], now: Time) -> Proof {
        let Some((leaf, intermediates)) = chain.split_first() else {
            return Proof::Nothing;
        };
        let verify = || {
            let expires = verify_chain(leaf, intermediates, &self.roots, Usage::Client, now)
                .map_err(Unusable::because)?;
            Ok(Proof::User {
                user: Arc::new(authenticated(user(&parse(leaf)?, leaf)?)),
                expires,
            })
        };
        verify().unwrap_or_else(|why: Unusable| {
            Proof::Refused(Rejected::because(format_args!(
                "the client certificate is not valid: {why}"
            )))
        })
    }
}

/// Older tools write a name that is not ASCII in Latin-1 or UTF-16.
fn text(attribute: &AttributeTypeAndValue<'_>) -> Result<Str, Unusable> {
    let bytes = attribute.as_slice();
    match attribute.attr_value().tag() {
        Tag::T61String => Ok(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString if let (pairs, []) = bytes.as_chunks() => Str::from_utf16(Vec::from_iter(
            pairs.iter().copied().map(u16::from_be_bytes),
        ))
        .map_err(Unusable::because),
        _ => attribute.as_str().map(Str::from).map_err(Unusable::because),
    }
}

fn user(certificate: &X509Certificate<'_>, der: &[u8]) -> Result<User, Unusable> {
    let subject = certificate.subject();
    let name = subject
        .iter_common_name()
        .last()
        .map(text)
        .transpose()?
        .unwrap_or_default();
    let uid = match subject
        .iter_by_oid(&UID)
        .map(text)
        .collect::<Result<Vec<_>, _>>()?
        .as_slice()
    {
        [] => Str::default(),
        [uid] if !uid.is_empty() => uid.clone(),
        _ => {
            return Err(Unusable::because(
                "its subject has an empty uid, or several",
            ));
        }
    };
    let fingerprint: String = digest(&SHA256, der)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let extra = [(
        CREDENTIAL_ID.into(),
        vec![format!("X509SHA256={fingerprint}").into()],
    )]
    .into();
    Ok(User {
        name,
        uid,
        groups: subject
            .iter_organization()
            .map(text)
            .collect::<Result<_, _>>()?,
        extra,
    })
}

#[cfg(test)]
mod handshake_tests;
#[cfg(test)]
mod tests;
