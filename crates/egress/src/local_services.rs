//! Services whose calls go to a process on this machine, as `--service` asks.
//!
//! A chart's webhook names a Service, and its `caBundle` is empty or fits a certificate that only
//! the real pod has. So the process gets a certificate of its own, which is trusted beside that
//! bundle.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use skeg_object::{Str, names};
use skeg_pki::{Credential, FileError, read_text};

use crate::{Route, Security};

/// A Service, and the process that answers on all its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalService {
    /// The Service's namespace.
    pub namespace: Str,
    /// The Service's name.
    pub name: Str,
    /// Where the process listens, on the loopback device.
    pub address: SocketAddr,
}

/// Why a text does not describe a [`LocalService`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LocalServiceError {
    /// It does not have the three parts, or one of them is malformed.
    #[error("write NAMESPACE/NAME=127.0.0.1:PORT")]
    Malformed,
    /// Its address is another machine's.
    #[error("the address must be a loopback one, such as 127.0.0.1")]
    NotLoopback,
}

impl FromStr for LocalService {
    type Err = LocalServiceError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        use LocalServiceError::{Malformed, NotLoopback};

        let (service, address) = text.trim().split_once('=').ok_or(Malformed)?;
        let (namespace, name) = service.split_once('/').ok_or(Malformed)?;
        let address: SocketAddr = match address.strip_prefix("localhost:") {
            Some(port) => (Ipv4Addr::LOCALHOST, port.parse().or(Err(Malformed))?).into(),
            None => address.parse().or(Err(Malformed))?,
        };
        let is_name = |name| names::dns_label(name).is_ok();
        if !is_name(namespace) || !is_name(name) || address.port() == 0 {
            return Err(Malformed);
        }
        if !address.ip().is_loopback() {
            return Err(NotLoopback);
        }
        Ok(Self {
            namespace: namespace.into(),
            name: name.into(),
            address,
        })
    }
}

impl fmt::Display for LocalService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}={}", self.namespace, self.name, self.address)
    }
}

impl LocalService {
    /// The name that the API server expects in the Service's certificate.
    fn host_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

/// The local Services of one cluster. There are none until [`Self::open`]. Clones share them.
#[derive(Clone, Default)]
pub struct LocalServices(Arc<OnceLock<Opened>>);

struct Opened {
    services: Vec<LocalService>,
    /// The chain of the certificate that the processes were given, in PEM.
    chain: String,
}

impl LocalServices {
    /// Writes a certificate for all `services` to `tls.crt` and `tls.key` in `folder`, and from then
    /// on leads their calls to their processes. Only the first call has that effect.
    pub fn open(&self, services: Vec<LocalService>, folder: &Path) -> Result<(), FileError> {
        let certificate = folder.join("tls.crt");
        if certificate.exists() && !Credential::is_self_signed(&read_text(&certificate)?) {
            let why = "Skeg did not write it, and does not overwrite it; choose another folder";
            return Err(FileError::new(&certificate, why));
        }
        let names: Vec<_> = services.iter().map(LocalService::host_name).collect();
        let credential =
            Credential::self_signed(&names).map_err(|error| FileError::new(folder, error))?;
        credential.save(&certificate, &folder.join("tls.key"))?;
        self.0.get_or_init(|| Opened {
            services,
            chain: credential.certificate,
        });
        Ok(())
    }

    /// The route to a Service, if it is local. `ca_bundle` is the one that its caller trusts.
    pub(crate) fn route(&self, namespace: &str, name: &str, ca_bundle: &[u8]) -> Option<Route> {
        let Opened { services, chain } = self.0.get()?;
        // As with other flags, the last one wins.
        let service = services
            .iter()
            .rfind(|service| service.namespace == namespace && service.name == name)?;
        let roots = [chain.as_bytes(), ca_bundle].concat();
        let host = service.address.ip().to_string();
        let security = Security::Verified(roots.into());
        Some(Route {
            name: service.host_name().into(),
            ..Route::new(&host, service.address.port(), security)
        })
    }

    /// Whether a route leads straight to one of the processes.
    pub(crate) fn has_route(&self, route: &Route) -> bool {
        let Some((opened, ip)) = self.0.get().zip(route.host.parse().ok()) else {
            return false;
        };
        let address = SocketAddr::new(ip, route.port);
        route.proxy.is_none() && opened.services.iter().any(|it| it.address == address)
    }
}

#[cfg(test)]
mod tests {
    use super::LocalServiceError::{Malformed, NotLoopback};
    use super::*;

    #[test]
    fn a_service_is_led_only_to_this_machine() {
        for (text, expected) in [
            ("a/b=127.0.0.1:1", Ok("a/b=127.0.0.1:1")),
            (" a/b=localhost:1", Ok("a/b=127.0.0.1:1")),
            ("a/b=[::1]:1", Ok("a/b=[::1]:1")),
            ("a/b=192.0.2.1:1", Err(NotLoopback)),
            ("a/b=0.0.0.0:1", Err(NotLoopback)),
            ("b=127.0.0.1:1", Err(Malformed)),
            ("a/b:443=127.0.0.1:1", Err(Malformed)),
            ("a/b=127.0.0.1", Err(Malformed)),
            ("a/b=127.0.0.1:0", Err(Malformed)),
        ] {
            let parsed = text.parse().map(|it: LocalService| it.to_string());
            assert_eq!(parsed, expected.map(str::to_owned), "{text}");
        }
    }
}
