//! The flags for addresses, certificates and connections.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use skeg_cluster::{CertificateFiles, Cipher, Connections, Protocol, Serving};

use super::Defaults;
use super::durations::duration_or_zero;

/// The default for `--http2-max-streams-per-connection`.
const MAX_STREAMS: u32 = 1000;

#[derive(clap::Args)]
pub(super) struct ServingFlags {
    /// The HTTPS port, or 0 for any free one [default: 6443; for run, 0]
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,
    /// The address to listen on [default: 127.0.0.1; for apiserver, 0.0.0.0]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// The address at which pods and nodes reach the API server [default: the bind address, or if
    /// that is 0.0.0.0, this machine's address on its default route]
    #[arg(long, value_name = "IP")]
    advertise_address: Option<IpAddr>,
    /// The host name in the URLs that the server hands out [default: the advertise address]
    #[arg(long, value_name = "HOST")]
    external_hostname: Option<String>,
    /// With none, this server does not maintain the endpoints of the kubernetes Service
    #[arg(long, value_name = "TYPE", default_value = "lease")]
    #[arg(value_parser = ["lease", "master-count", "none"])]
    endpoint_reconciler_type: String,
    /// More host names and addresses for the certificate that Skeg issues to itself
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tls_san: Vec<String>,
    /// The serving certificate and its chain; reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The private key for --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The folder with apiserver.crt and apiserver.key, which are self-signed if they are missing
    /// [default for apiserver: /var/run/kubernetes]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// A certificate and key to serve by SNI, for the hosts after the colon or else those in the
    /// certificate; may be repeated
    #[arg(long, value_name = "CERT,KEY[:HOSTS]", value_parser = named_certificate)]
    tls_sni_cert_key: Vec<CertificateFiles>,
    /// The oldest TLS version that is accepted; versions below 1.2 never are
    #[arg(long, value_name = "VERSION")]
    #[arg(value_parser = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    tls_min_version: Option<String>,
    /// The cipher suites for TLS 1.2; those without forward secrecy or AEAD are never offered
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tls_cipher_suites: Vec<String>,
    /// The key exchanges that are allowed, by their numbers in TLS, such as 29 for X25519
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    tls_curve_preferences: Vec<u16>,
    /// Offer only HTTP/1.1
    #[arg(long)]
    disable_http2_serving: Option<bool>,
    /// How many requests one HTTP/2 connection may have open [default: 1000]
    #[arg(long, value_name = "COUNT")]
    http2_max_streams_per_connection: Option<u32>,
    /// Let other processes listen on the same port
    #[arg(long)]
    permit_port_sharing: Option<bool>,
    /// The directives of a Strict-Transport-Security header to add to every response
    #[arg(long, value_name = "DIRECTIVES", value_delimiter = ',')]
    strict_transport_security_directives: Vec<String>,
    /// How long to keep serving after SIGTERM, while /readyz fails
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration_or_zero)]
    shutdown_delay_duration: Duration,
}

impl ServingFlags {
    pub(super) fn config(&self, defaults: Defaults) -> Result<Serving> {
        let (default_ip, default_port) = match defaults {
            Defaults::Cluster { port } => (Ipv4Addr::LOCALHOST, port),
            Defaults::ApiServer => (Ipv4Addr::UNSPECIFIED, 6443),
        };
        let default_folder =
            (defaults == Defaults::ApiServer).then(|| "/var/run/kubernetes".into());
        let files = self
            .tls_cert_file
            .clone()
            .zip(self.tls_private_key_file.clone());
        Ok(Serving {
            address: SocketAddr::new(
                self.bind_address.unwrap_or(default_ip.into()),
                self.secure_port.unwrap_or(default_port),
            ),
            shares_port: self.permit_port_sharing == Some(true),
            advertise_address: self
                .advertise_address
                .filter(|address| !address.is_unspecified()),
            publishes_endpoints: self.endpoint_reconciler_type != "none",
            external_host: self.external_hostname.clone(),
            certificate: files.map(|(certificate, key)| CertificateFiles {
                certificate,
                key,
                names: Vec::new(),
            }),
            certificate_folder: self.cert_dir.clone().or(default_folder),
            named_certificates: self.tls_sni_cert_key.clone(),
            extra_names: self.tls_san.clone(),
            protocol: self.protocol()?,
            connections: self.connections()?,
            shutdown_delay: self.shutdown_delay_duration,
        })
    }

    fn protocol(&self) -> Result<Protocol> {
        let cipher = |name: &String| {
            name.parse::<Cipher>()
                .map_err(|why| anyhow!("--tls-cipher-suites: {name:?}: {why}"))
        };
        let curves = self.tls_curve_preferences.clone();
        if !curves.is_empty() {
            let supported = Protocol::supported_curves();
            anyhow::ensure!(
                curves.iter().any(|curve| supported.contains(curve)),
                "--tls-curve-preferences: give at least one of {supported:?}"
            );
        }
        Ok(Protocol {
            curves,
            only_tls_1_3: self.tls_min_version.as_deref() == Some("VersionTLS13"),
            only_http_1: self.disable_http2_serving == Some(true),
            ciphers: self
                .tls_cipher_suites
                .iter()
                .map(cipher)
                .collect::<Result<_>>()?,
        })
    }

    fn connections(&self) -> Result<Connections> {
        let directives = &self.strict_transport_security_directives;
        let is_known = |text: &str| {
            text.starts_with("max-age=") || ["includeSubDomains", "preload"].contains(&text)
        };
        let refusal = || {
            anyhow!(
                "--strict-transport-security-directives: \
                 give max-age=N, includeSubDomains or preload"
            )
        };
        anyhow::ensure!(
            directives
                .iter()
                .all(|directive| is_known(directive.trim())),
            refusal()
        );
        let header = (!directives.is_empty()).then(|| directives.join("; ").try_into());
        Ok(Connections {
            max_streams: self
                .http2_max_streams_per_connection
                .filter(|&count| count > 0)
                .unwrap_or(MAX_STREAMS),
            strict_transport_security: header.transpose().map_err(|_| refusal())?,
        })
    }
}

/// Parses a value of `--tls-sni-cert-key`.
fn named_certificate(text: &str) -> Result<CertificateFiles, &'static str> {
    let (files, names) = text.split_once(':').unwrap_or((text, ""));
    let (certificate, key) = files
        .split_once(',')
        .ok_or("give a certificate and its key, such as a.crt,a.key")?;
    let names = names
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect();
    Ok(CertificateFiles {
        certificate: certificate.trim().into(),
        key: key.trim().into(),
        names,
    })
}
