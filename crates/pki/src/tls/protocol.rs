//! The TLS versions, cipher suites and ALPN protocols that the server offers.

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{SupportedCipherSuite, SupportedProtocolVersion, version};

use crate::InvalidCredential;

/// Restrictions on what the server offers in a handshake. The default restricts nothing.
#[derive(Clone, Debug, Default)]
pub struct Protocol {
    /// Whether to refuse TLS 1.2.
    pub only_tls_1_3: bool,
    /// Whether to leave HTTP/2 out of ALPN.
    pub only_http_1: bool,
    /// The cipher suites that TLS 1.2 may use, or all supported ones if it is empty. The suites of
    /// TLS 1.3 cannot be restricted.
    pub ciphers: Vec<Cipher>,
    /// The key exchanges, by their numbers in TLS, or all supported ones if it is empty.
    pub curves: Vec<u16>,
}

/// A cipher suite, parsed from its name in Go. The name of a weak suite that Skeg does not support
/// is accepted too, but that suite is never offered.
#[derive(Clone, Copy, Debug)]
pub struct Cipher(Option<SupportedCipherSuite>);

impl std::str::FromStr for Cipher {
    type Err = InvalidCredential;

    fn from_str(name: &str) -> Result<Self, InvalidCredential> {
        let is_named = |suite: &SupportedCipherSuite| {
            let rustls_name = suite.suite().as_str().unwrap_or_default();
            let go_name = rustls_name.replace("TLS13_", "TLS_");
            // The ChaCha20 suites also go by a name without the hash.
            let is_alias =
                name.ends_with("POLY1305") && go_name.strip_suffix("_SHA256") == Some(name);
            go_name == name || is_alias
        };
        let is_weak = name.starts_with("TLS_")
            && ["TLS_RSA_", "_CBC_", "_RC4_"]
                .iter()
                .any(|part| name.contains(part));
        match default_provider().cipher_suites.into_iter().find(is_named) {
            None if !is_weak => Err(InvalidCredential::because("there is no such cipher suite")),
            found => Ok(Self(found)),
        }
    }
}

impl Protocol {
    /// The numbers of the key exchanges that Skeg supports.
    pub fn supported_curves() -> Vec<u16> {
        let groups = default_provider().kx_groups;
        groups.iter().map(|group| group.name().into()).collect()
    }

    pub(super) fn provider(&self) -> CryptoProvider {
        let mut provider = default_provider();
        let is_chosen = |suite| {
            self.ciphers.is_empty() || self.ciphers.iter().any(|cipher| cipher.0 == Some(suite))
        };
        provider
            .cipher_suites
            .retain(|&suite| suite.tls13().is_some() || is_chosen(suite));
        provider
            .kx_groups
            .retain(|group| self.curves.is_empty() || self.curves.contains(&group.name().into()));
        provider
    }

    pub(super) fn versions(&self) -> &'static [&'static SupportedProtocolVersion] {
        static NEWEST: [&SupportedProtocolVersion; 1] = [&version::TLS13];
        if self.only_tls_1_3 {
            &NEWEST
        } else {
            rustls::ALL_VERSIONS
        }
    }

    /// Returns the ALPN protocols, in order of preference.
    pub(super) fn alpn_protocols(&self) -> Vec<Vec<u8>> {
        if self.only_http_1 {
            vec![b"http/1.1".to_vec()]
        } else {
            vec![b"h2".to_vec(), b"http/1.1".to_vec()]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_ciphers_narrows_only_tls_1_2_and_never_adds_a_weak_one() {
        let offered = |names: &[&str]| {
            let protocol = Protocol {
                ciphers: names.iter().map(|name| name.parse().unwrap()).collect(),
                ..Protocol::default()
            };
            let suites = protocol.provider().cipher_suites;
            (
                suites
                    .iter()
                    .filter(|suite| suite.tls13().is_none())
                    .count(),
                suites.len(),
            )
        };
        assert_eq!(offered(&[]), (6, 9));
        assert_eq!(
            offered(&[
                "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
                "TLS_AES_128_GCM_SHA256"
            ]),
            (1, 4)
        );
        assert_eq!(offered(&["TLS_RSA_WITH_AES_128_CBC_SHA"]), (0, 3));
        assert!("TLS_ECDHE_RSA_WITH_AES_128_GCM".parse::<Cipher>().is_err());
    }
}
