//! Where the API server listens, where others find it, and which certificates it shows.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skeg_object::Time;
use skeg_pki::{
    ClusterPki, Credential, Protocol, RotatingPki, ServingCertificate, Tls, ignore_in_git,
    read_text,
};
use tokio::net::{TcpListener, TcpSocket};

use crate::StartError;

/// How many connections may wait to be accepted.
const BACKLOG: u32 = 1024;

/// The values of the flags for addresses, certificates and connections.
#[derive(Clone, Debug)]
pub struct Serving {
    /// The address to listen on. Port 0 takes any free one.
    pub address: SocketAddr,
    /// Whether other processes may listen on the same port.
    pub shares_port: bool,
    /// Where pods find the API server, if not at `address`.
    pub advertise_address: Option<IpAddr>,
    /// Whether this server keeps the endpoints of the `kubernetes` Service.
    pub publishes_endpoints: bool,
    /// The host in the URLs that the server hands out.
    pub external_host: Option<String>,
    /// The default serving certificate.
    pub certificate: Option<CertificateFiles>,
    /// `--cert-dir`: where a certificate is looked for if none is named, and made if none is there.
    pub certificate_folder: Option<PathBuf>,
    /// The certificates that a client chooses by SNI.
    pub named_certificates: Vec<CertificateFiles>,
    /// More host names and addresses for a certificate that Skeg issues.
    pub extra_names: Vec<String>,
    /// The versions of TLS and HTTP, and the cipher suites.
    pub protocol: Protocol,
    /// The settings of each connection.
    pub connections: skeg_server::Connections,
    /// How long the server goes on serving, while it is not ready, after it is told to stop.
    pub shutdown_delay: Duration,
}

/// The files of one serving certificate.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    /// The certificate and its chain, in PEM.
    pub certificate: PathBuf,
    /// The private key, in PEM.
    pub key: PathBuf,
    /// The hosts that the certificate is used for. If there are none, it names them itself.
    pub names: Vec<String>,
}

impl CertificateFiles {
    fn in_folder(folder: &Path) -> Self {
        Self {
            certificate: folder.join("apiserver.crt"),
            key: folder.join("apiserver.key"),
            names: Vec::new(),
        }
    }

    fn self_sign(&self, names: &[String]) -> Result<(), StartError> {
        let made = Credential::self_signed(names)?;
        ignore_in_git(&self.key.with_file_name(""), &["/apiserver.key"]);
        made.save(&self.certificate, &self.key)
            .map_err(|error| StartError::flag("--cert-dir", error))
    }

    /// Renews the certificate if it is due and Skeg made it. Any other is left alone.
    pub(crate) fn renew_if_self_signed(&self, names: &[String]) {
        let is_stale = read_text(&self.certificate)
            .is_ok_and(|pem| Credential::is_stale_self_signed(&pem, Time::now()));
        if is_stale && let Err(error) = self.self_sign(names) {
            tracing::warn!(%error, "cannot renew the self-signed certificate");
        }
    }

    fn load(&self, flag: &'static str) -> Result<ServingCertificate, StartError> {
        ServingCertificate::load(
            self.certificate.clone(),
            self.key.clone(),
            self.names.clone(),
        )
        .map_err(|error| StartError::flag(flag, error))
    }
}

/// Where the API server is found.
pub(crate) struct Addresses {
    /// The address for a client on this machine.
    pub local: SocketAddr,
    /// The address for pods and nodes.
    pub advertised: SocketAddr,
    /// The `host:port` in the URLs that the server hands out.
    pub external: String,
}

/// The serving certificates whose files existed before the start.
pub(crate) struct Certificates {
    default: Option<ServingCertificate>,
    named: Vec<ServingCertificate>,
}

impl Serving {
    /// Opens the port, and works out the addresses at which it is found.
    pub(crate) fn listen(&self) -> Result<(TcpListener, Addresses), StartError> {
        let refused = |source| StartError::Listen {
            address: self.address,
            source,
        };
        let listener = self.bind().map_err(refused)?;
        let bound = listener.local_addr().map_err(refused)?;
        let port = bound.port();
        let local = match bound.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        let outward = if bound.ip().is_unspecified() {
            outward_address(bound.ip())
        } else {
            None
        };
        let advertised = SocketAddr::new(self.advertise_address.or(outward).unwrap_or(local), port);
        let external = match &self.external_host {
            None => advertised.to_string(),
            Some(host) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
            Some(host) if host.contains(':') => host.clone(),
            Some(host) => format!("{host}:{port}"),
        };
        let addresses = Addresses {
            local: SocketAddr::new(local, port),
            advertised,
            external,
        };
        Ok((listener, addresses))
    }

    fn bind(&self) -> io::Result<TcpListener> {
        let socket = if self.address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(self.shares_port)?;
        socket.bind(self.address)?;
        socket.listen(BACKLOG)
    }

    /// Reads the certificates that exist, and changes nothing.
    pub(crate) fn read_certificates(&self) -> Result<Certificates, StartError> {
        ClusterPki::check_names(&self.extra_names)
            .map_err(|why| StartError::flag("--tls-san", why))?;
        let default = match (&self.certificate, self.files_in_cert_dir()) {
            (Some(files), _) => Some(files.load("--tls-cert-file")?),
            (_, Some(files)) if files.certificate.exists() || files.key.exists() => {
                Some(files.load("--cert-dir")?)
            }
            _ => None,
        };
        let named = self
            .named_certificates
            .iter()
            .map(|files| files.load("--tls-sni-cert-key"));
        Ok(Certificates {
            default,
            named: named.collect::<Result<_, _>>()?,
        })
    }

    /// The files of the default certificate, unless that is the cluster's own.
    pub(crate) fn default_files(&self) -> Option<CertificateFiles> {
        self.certificate
            .clone()
            .or_else(|| self.files_in_cert_dir())
    }

    /// The files in `--cert-dir`, which count unless a flag names a certificate.
    pub(crate) fn files_in_cert_dir(&self) -> Option<CertificateFiles> {
        if self.certificate.is_some() {
            return None;
        }
        self.certificate_folder
            .as_deref()
            .map(CertificateFiles::in_folder)
    }

    /// The server's TLS settings. A certificate in `--cert-dir` that is missing or due is made now,
    /// for `names`. The one from the cluster's `own` PKI is the default if there is no other, and
    /// otherwise is chosen by SNI.
    pub(crate) fn tls(
        &self,
        existing: Certificates,
        names: &[String],
        own: Option<&Arc<RotatingPki>>,
    ) -> Result<Tls, StartError> {
        let Certificates {
            mut default,
            mut named,
        } = existing;
        if let Some(files) = self.files_in_cert_dir() {
            if default.is_none() {
                files.self_sign(names)?;
            } else {
                files.renew_if_self_signed(names);
            }
            default = Some(files.load("--cert-dir")?);
        }
        let own = own
            .map(|own| ServingCertificate::own(own, vec![ClusterPki::OWN_NAME.to_owned()]))
            .transpose()?;
        let default = match (default, own) {
            (Some(given), Some(own)) => {
                named.insert(0, own);
                given
            }
            (Some(only), None) | (None, Some(only)) => only,
            (None, None) => return Err(StartError::flag("--tls-cert-file", "it is required")),
        };
        Ok(Tls::new(default, named, self.protocol.clone()))
    }
}

/// This machine's address on its default route. Connecting a UDP socket only looks the route up,
/// and sends nothing.
fn outward_address(family: IpAddr) -> Option<IpAddr> {
    let reserved = if family.is_ipv4() {
        "192.0.2.1:9"
    } else {
        "[2001:db8::1]:9"
    };
    let socket = UdpSocket::bind((family, 0)).ok()?;
    socket
        .connect(reserved)
        .and_then(|()| socket.local_addr())
        .ok()
        .map(|address| address.ip())
}
