//! Where a connection goes, and how it is secured.

use std::net::IpAddr;
use std::sync::Arc;

use http::Uri;
use skeg_object::Str;

use crate::{EgressError, Proxy};

pub(crate) const HTTPS_PORT: u16 = 443;

/// Everything that a connection depends on. Only requests with equal routes share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// What is dialled.
    pub host: Str,
    pub port: u16,
    /// What the certificate must be for.
    pub name: Str,
    pub security: Security,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Arc<[u8]>>,
    /// Refuses loopback, link-local and the like, for a host that a workload or a node has chosen.
    pub only_routable: bool,
    pub proxy: Option<Proxy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Security {
    /// HTTP without TLS.
    Plain,
    /// TLS with whoever answers.
    Unverified,
    /// TLS under these roots, in PEM. If there are none, the system's count.
    Verified(Arc<[u8]>),
}

impl Route {
    pub fn new(host: &str, port: u16, security: Security) -> Self {
        Self {
            host: host.into(),
            port,
            name: host.into(),
            security,
            identity: None,
            only_routable: false,
            proxy: None,
        }
    }

    /// With the URL's path. It goes through the proxy that the environment names, if any.
    pub(crate) fn to_url(url: &str, roots: Arc<[u8]>) -> Result<(Self, String), EgressError> {
        let malformed = || EgressError::Destination(format!("{url:?} is not an https URL"));
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("https"))
            .ok_or_else(malformed)?;
        let host = uri.host().ok_or_else(malformed)?.trim_matches(['[', ']']);
        let mut route = Self::new(
            host,
            uri.port_u16().unwrap_or(HTTPS_PORT),
            Security::Verified(roots),
        );
        route.proxy = Proxy::from_environment(&route)?;
        Ok((route, uri.path().to_owned()))
    }

    /// For a `Host` header.
    pub fn authority(&self) -> String {
        with_port(&self.name, self.port)
    }

    /// The `Host` header for a URL, which leaves out the usual port: some servers do not know their
    /// name with it.
    pub(crate) fn url_authority(&self) -> String {
        let address = self.address();
        let is_usual = self.port == HTTPS_PORT && self.security != Security::Plain;
        address
            .rsplit_once(':')
            .filter(|_| is_usual)
            .map_or(address.as_str(), |(host, _)| host)
            .to_owned()
    }

    pub(crate) fn address(&self) -> String {
        with_port(&self.host, self.port)
    }
}

fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Whether it can name one other machine, on any network. Private ranges can.
pub fn is_routable(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_local || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_of_one_other_machine_is_routable() {
        let is_routable = |text: &str| super::is_routable(text.parse().unwrap());
        let local = "0.0.0.0 127.0.0.2 169.254.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 ff02::1 ::ffff:127.0.0.1";
        assert_eq!(local.split(' ').find(|it| is_routable(it)), None);
        assert_eq!(
            "10.0.0.1 192.0.2.1 fd00::1 ::ffff:10.0.0.1"
                .split(' ')
                .find(|it| !is_routable(it)),
            None
        );
    }
}
