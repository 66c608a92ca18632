//! [`Route`], which says where a connection goes and how it is secured.

use std::net::IpAddr;
use std::sync::Arc;

use http::Uri;
use skeg_object::Str;

use crate::{DestinationError, EgressError, Proxy};

pub(crate) const HTTPS_PORT: u16 = 443;

/// Everything that determines a connection. Only requests with equal routes share connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// The host name or IP address to dial.
    pub host: Str,
    /// The port to dial.
    pub port: u16,
    /// The name that the server's certificate must be valid for.
    pub name: Str,
    /// Whether TLS is used, and how the server is verified.
    pub security: Security,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Arc<[u8]>>,
    /// Whether to refuse addresses that fail [`is_routable`], such as loopback and link-local ones.
    /// Set it for a host that a workload or a node has chosen.
    pub only_routable: bool,
    /// The proxy to connect through, if any.
    pub proxy: Option<Proxy>,
}

/// The transport security of a route.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Security {
    /// HTTP without TLS.
    Plain,
    /// TLS without verifying the server's certificate.
    Unverified,
    /// TLS, verified against these roots in PEM, or against the system's roots if that is empty.
    Verified(Arc<[u8]>),
}

impl Route {
    /// Creates a direct route, without a client certificate, whose TLS name is `host`.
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

    /// Parses an `https` URL into a route and a path. The route uses the proxy that the environment
    /// names, if any.
    pub(crate) fn to_url(url: &str, roots: Arc<[u8]>) -> Result<(Self, String), EgressError> {
        let malformed = || DestinationError::NotHttps(url.to_owned());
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
        route.proxy = Proxy::from_environment(&route.host, route.port, true)?;
        Ok((route, uri.path().to_owned()))
    }

    /// Returns the TLS name and the port, for a `Host` header.
    pub fn authority(&self) -> String {
        with_port(&self.name, self.port)
    }

    /// Returns the `Host` header for a route that came from a URL. Port 443 is omitted, because
    /// some servers do not recognize their name with it.
    pub(crate) fn url_authority(&self) -> String {
        let address = self.address();
        let is_default_port = self.port == HTTPS_PORT && self.security != Security::Plain;
        match address.rsplit_once(':') {
            Some((host, _)) if is_default_port => host.to_owned(),
            _ => address,
        }
    }

    /// Returns the `host:port` that is dialled.
    pub(crate) fn address(&self) -> String {
        with_port(&self.host, self.port)
    }
}

pub(crate) fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Whether an address is a global unicast one, as Go's `IsGlobalUnicast` defines it. Private ranges
/// count; loopback, link-local, multicast, broadcast and unspecified addresses do not.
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
        let local = "0.0.0.0 127.0.0.2 169.254.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 fe80::1 ff02::1 ::ffff:127.0.0.1";
        assert_eq!(local.split(' ').find(|it| is_routable(it)), None);
        assert_eq!(
            "10.0.0.1 192.0.2.1 fd00::1 ::ffff:10.0.0.1"
                .split(' ')
                .find(|it| !is_routable(it)),
            None
        );
    }
}
