//! The server's certificates, and the choice among them by the name that a client asks for (SNI).

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use skeg_object::Time;

use crate::cluster_pki::alternative_names;
use crate::pem::parse;
use crate::x509::certified_key;
use crate::{Credential, FileError, InvalidCredential, Reloading, RotatingPki};

/// A serving certificate, with the host names for which it is preferred to the default one.
pub struct ServingCertificate {
    pair: Reloading<Pair>,
    /// The host names. If it is empty, the names in the certificate are used.
    names: Vec<String>,
}

struct Pair {
    key: Arc<CertifiedKey>,
    expiry: Time,
    names: Vec<String>,
}

impl ServingCertificate {
    /// Loads a certificate and its key from files, and reloads them when they change.
    pub fn load(certificate: PathBuf, key: PathBuf, names: Vec<String>) -> Result<Self, FileError> {
        let parse = |texts: &[String]| Pair::new(&texts[0], &texts[1]);
        let pair = Reloading::new(vec![certificate, key], parse)?;
        Ok(Self { pair, names })
    }

    /// Wraps a certificate that never changes.
    pub fn fixed(credential: Credential, names: Vec<String>) -> Result<Self, FileError> {
        let parse = move |_: &[String]| Pair::new(&credential.certificate, &credential.key);
        let pair = Reloading::new(Vec::new(), parse)?;
        Ok(Self { pair, names })
    }

    /// Uses the cluster's own serving certificate, and follows its renewals.
    pub fn own(pki: &Arc<RotatingPki>, names: Vec<String>) -> Result<Self, FileError> {
        // The one text holds both the chain and the key.
        let parse = |texts: &[String]| Pair::new(&texts[0], &texts[0]);
        let pair = pki.follow(|pki| pki.serving.to_pem(), Vec::new(), parse)?;
        Ok(Self { pair, names })
    }

    pub(super) fn expiry(&self) -> Time {
        self.pair.current().expiry
    }

    fn for_name(&self, wanted: &str) -> Option<Arc<CertifiedKey>> {
        let pair = self.pair.current();
        let names = if self.names.is_empty() {
            &pair.names
        } else {
            &self.names
        };
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(wanted))
            .then(|| pair.key.clone())
    }
}

impl Pair {
    fn new(chain: &str, key: &str) -> Result<Self, InvalidCredential> {
        let key = certified_key(chain, key)?;
        let leaf = parse(&key.cert[0])?;
        let names = alternative_names(&leaf).into_iter().collect();
        let expiry =
            Time::from_unix(leaf.validity().not_after.timestamp(), 0).unwrap_or_else(Time::now);
        Ok(Self {
            key: Arc::new(key),
            expiry,
            names,
        })
    }
}

/// Selects the certificate for a handshake.
pub(super) struct SniResolver {
    /// The certificate for a client whose name matches no other.
    pub default: ServingCertificate,
    /// The certificates that are selected by name.
    pub named: Vec<ServingCertificate>,
}

impl SniResolver {
    /// Picks the certificate for `host`. An exact name wins over a wildcard, and among equals the
    /// first certificate wins.
    fn choose(&self, host: Option<&str>) -> Arc<CertifiedKey> {
        let named = host.and_then(|host| self.named_for(host));
        named.unwrap_or_else(|| self.default.pair.current().key.clone())
    }

    fn named_for(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let for_name = |name: &str| {
            self.named
                .iter()
                .find_map(|certificate| certificate.for_name(name))
        };
        if let Some(exact) = for_name(host) {
            return Some(exact);
        }
        let (_, domain) = host.split_once('.')?;
        for_name(&format!("*.{domain}"))
    }
}

impl ResolvesServerCert for SniResolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.choose(hello.server_name()))
    }
}

impl fmt::Debug for SniResolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SniResolver").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(own: &str, given: &[&str]) -> ServingCertificate {
        let credential = Credential::self_signed(&[own.to_owned()]).unwrap();
        ServingCertificate::fixed(credential, given.iter().map(ToString::to_string).collect())
            .unwrap()
    }

    #[test]
    fn a_whole_name_wins_over_a_wildcard_and_given_names_over_the_certificates_own() {
        let named = vec![
            certificate("*.a.test", &[]),
            certificate("x.a.test", &[]),
            certificate("b.test", &["c.test"]),
        ];
        let chooser = SniResolver {
            default: certificate("default.test", &[]),
            named,
        };
        for (host, expected) in [
            (None, "default.test"),
            (Some("x.a.test"), "x.a.test"),
            (Some("y.a.test"), "*.a.test"),
            (Some("z.y.a.test"), "default.test"),
            (Some("b.test"), "default.test"),
            (Some("C.test"), "b.test"),
        ] {
            let chosen = chooser.choose(host);
            assert!(
                alternative_names(&parse(&chosen.cert[0]).unwrap()).contains(expected),
                "{host:?}"
            );
        }
    }
}
