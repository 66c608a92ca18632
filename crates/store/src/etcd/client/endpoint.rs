//! One entry of `--etcd-servers`.

use std::fmt;

use http::Uri;

/// Where a member listens for clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The host name or address. An IPv6 address keeps its brackets.
    host: String,
    pub(crate) port: u16,
    /// Whether the connection uses TLS.
    pub is_secure: bool,
}

impl Endpoint {
    /// Parses `https://HOST:PORT`, `http://HOST:PORT` or `HOST:PORT`. For the last form,
    /// `is_secure` says whether to use TLS.
    pub fn parse(text: &str, is_secure: bool) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let is_secure = match uri.scheme_str() {
            None => is_secure,
            Some("https") => true,
            Some("http") => false,
            Some(_) => return None,
        };
        let is_bare =
            matches!(uri.path(), "" | "/") && uri.query().is_none() && !text.contains('@');
        let host = uri.host().filter(|host| is_bare && !host.is_empty())?;
        Some(Self {
            host: host.to_owned(),
            port: uri.port_u16()?,
            is_secure,
        })
    }

    pub(crate) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}://{}:{}",
            if self.is_secure { "https" } else { "http" },
            self.host,
            self.port
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_host_and_a_port_and_nothing_more() {
        let read = |text| Endpoint::parse(text, true).map(|endpoint| endpoint.to_string());
        assert_eq!(
            read("http://localhost:2379/").unwrap(),
            "http://localhost:2379"
        );
        assert_eq!(read("[::1]:2379").unwrap(), "https://[::1]:2379");
        for text in [
            "",
            "etcd",
            "http://etcd",
            "http://:1",
            "unix://etcd:1",
            "http://a:b@etcd:1",
            "http://etcd:1/v3",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
