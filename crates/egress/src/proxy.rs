//! Forward proxies, as a kubeconfig's `proxy-url` or the environment names them. The variables are
//! read by Go's rules, so that Skeg picks the same proxy as kubectl.

use std::net::IpAddr;

use http::Uri;
use percent_encoding::percent_decode_str;
use skeg_kinds::net::Cidr;
use skeg_object::Str;

use crate::{DestinationError, EgressError};

/// An HTTP, HTTPS or SOCKS5 proxy.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    pub(crate) protocol: Protocol,
    pub(crate) host: Str,
    pub(crate) port: u16,
    /// The user name and password from the proxy's URL.
    pub(crate) login: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Protocol {
    Http,
    Https,
    Socks5,
}

impl Proxy {
    /// Parses a proxy's URL. An error names the `setting` that the URL came from, and does not
    /// quote the URL, which may contain a password.
    pub(crate) fn parse(url: &str, setting: &'static str) -> Result<Self, EgressError> {
        let malformed = || EgressError::from(DestinationError::ProxyUrl(setting));
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (protocol, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return Err(malformed()),
        };
        let (login, address) = match rest.rsplit_once('@') {
            Some((login, address)) => (Some(login), address),
            None => (None, rest),
        };
        let uri: Uri = format!("http://{address}")
            .parse()
            .map_err(|_| malformed())?;
        let host = uri
            .host()
            .filter(|host| !host.is_empty())
            .ok_or_else(malformed)?;
        let login = login.map(|login| {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decode(user), decode(password))
        });
        Ok(Self {
            protocol,
            host: host.trim_matches(['[', ']']).into(),
            port: uri.port_u16().unwrap_or(default_port),
            login,
        })
    }

    /// Returns the proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` select for a server,
    /// if any.
    pub(crate) fn from_environment(
        host: &str,
        port: u16,
        is_tls: bool,
    ) -> Result<Option<Self>, EgressError> {
        Self::from_variables(host, port, is_tls, |name| std::env::var(name).ok())
    }

    fn from_variables(
        host: &str,
        port: u16,
        is_tls: bool,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, EgressError> {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_lowercase()];
            spellings
                .iter()
                .find_map(|name| read(name).filter(|value| !value.is_empty()))
        };
        let name = if is_tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let Some(url) = variable(name) else {
            return Ok(None);
        };
        let host = host.to_ascii_lowercase();
        let is_loopback = host
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
        let exceptions = variable("NO_PROXY")
            .unwrap_or_default()
            .to_ascii_lowercase();
        let is_excepted = exceptions
            .split(',')
            .any(|entry| covers(entry.trim(), &host, port));
        if host == "localhost" || is_loopback || is_excepted {
            return Ok(None);
        }
        Self::parse(&url, name).map(Some)
    }
}

/// Whether an entry of `NO_PROXY` matches a host. An entry is `*`, a CIDR range, or an address or a
/// domain with an optional port.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    }
    if let Some(range) = Cidr::parse(entry) {
        return address.is_some_and(|address| range.offset(address).is_some());
    }
    // The colons in a bare IPv6 address do not introduce a port.
    let is_bare_address = entry.parse::<IpAddr>().is_ok();
    let listed = match entry.rsplit_once(':') {
        Some(_) if is_bare_address => entry,
        Some((listed, listed_port)) if listed_port.parse() == Ok(port) => {
            listed.trim_matches(['[', ']'])
        }
        Some(_) => return false,
        None => entry,
    };
    if address.is_some() {
        return listed.parse().ok() == address;
    }
    // With a leading `.` or `*.`, an entry matches only subdomains.
    match listed.strip_prefix("*.").or(listed.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !listed.is_empty() && (host == listed || host.ends_with(&format!(".{listed}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(host: &str, variables: &[(&str, &str)]) -> Option<Str> {
        let read = |name: &str| {
            variables
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| value.to_string())
        };
        Proxy::from_variables(host, 6443, true, read)
            .unwrap()
            .map(|proxy| proxy.host)
    }

    #[test]
    fn the_environment_is_read_as_go_reads_it() {
        assert_eq!(
            chosen(
                "api.test",
                &[("https_proxy", "lower:1"), ("HTTPS_PROXY", "upper:1")]
            )
            .unwrap(),
            "upper"
        );
        assert_eq!(
            chosen(
                "api.test",
                &[("https_proxy", "socks5://[::1]"), ("HTTPS_PROXY", "")]
            )
            .unwrap(),
            "::1"
        );
        assert_eq!(chosen("api.test", &[("HTTP_PROXY", "plain:1")]), None);
        for (host, exceptions, is_direct) in [
            ("localhost", "", true),
            ("127.0.0.2", "", true),
            ("api.test", "*", true),
            ("api.test", "other, TEST", true),
            ("api.test", "api.test:6443", true),
            ("api.test", "api.test:443", false),
            ("api.test", ".api.test,pi.test,,", false),
            ("api.test", "*.test", true),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "2.7,192.0.3.0/24", false),
            ("2001:db8::1", "2001:db8::1", true),
            ("2001:db8::1", "[2001:db8::1]:6443", true),
        ] {
            let proxy = chosen(
                host,
                &[("HTTPS_PROXY", "http://proxy"), ("no_proxy", exceptions)],
            );
            assert_eq!(proxy.is_none(), is_direct, "{host} with {exceptions}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        let error = Proxy::parse("ftp://ann:hunter2@proxy", "proxy-url")
            .err()
            .unwrap()
            .to_string();
        assert_eq!(error, "proxy-url is not an http, https or socks5 URL");
    }
}
