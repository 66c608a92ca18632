//! The settings with which the API server reaches aggregated APIs and its peers. The `aggregation`
//! crate uses them.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use skeg_aggregation::Peers;
use skeg_egress::{Egress, check_identity, check_roots};
use skeg_release::{Feature, Release};

use crate::identity_lease::ServerIdentity;
use crate::keys::Keys;
use crate::pem_files::{self, Pem};
use crate::{KeySource, StartError};

const PEER_CA_FLAG: &str = "--peer-ca-file";

/// The values of the flags for aggregated APIs and peers.
#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The front proxy's client certificate, which vouches for a caller's identity, and its key.
    pub client_files: Option<[PathBuf; 2]>,
    /// Whether these APIs and webhooks are dialled at an endpoint of their Service, in place of its
    /// cluster IP.
    pub dials_endpoints: bool,
    /// Whether a redirect from an aggregated API is passed on to the client.
    pub forwards_redirects: bool,
    /// The authorities of the peers' serving certificates. Without them, no request goes to a peer.
    pub peer_ca_file: Option<PathBuf>,
    /// The address at which peers reach this server, if it is not the advertised one.
    pub peer_advertise_ip: Option<IpAddr>,
    /// The port at which peers reach this server, if it is not the advertised one.
    pub peer_advertise_port: Option<u16>,
}

impl Aggregation {
    /// Where peers reach a server that advertises this address to everyone else.
    pub(crate) fn peer_address(&self, advertised: SocketAddr) -> SocketAddr {
        SocketAddr::new(
            self.peer_advertise_ip.unwrap_or(advertised.ip()),
            self.peer_advertise_port.unwrap_or(advertised.port()),
        )
    }
}

/// The files of the front proxy that flags name.
pub(crate) struct ProxyClientFiles {
    credential: Option<Pem>,
    peer_roots: Option<Pem>,
}

impl ProxyClientFiles {
    pub(crate) fn read(config: &Aggregation, keys: KeySource) -> Result<Self, StartError> {
        let mut files = Self {
            credential: None,
            peer_roots: None,
        };
        if let Some(paths) = &config.client_files {
            let credential = pem_files::from_files(paths.to_vec(), check_identity)
                .map_err(StartError::of_flag("--proxy-client-cert-file"))?;
            files.credential = Some(credential);
        }
        if let Some(path) = &config.peer_ca_file {
            if files.credential.is_none() && keys != KeySource::Own {
                let why = "it needs --proxy-client-cert-file, which vouches for a user to a peer";
                return Err(StartError::flag(PEER_CA_FLAG, why));
            }
            let roots = pem_files::from_files(vec![path.clone()], check_roots)
                .map_err(StartError::of_flag(PEER_CA_FLAG))?;
            files.peer_roots = Some(roots);
        }
        Ok(files)
    }

    /// The aggregator's configuration. Without files, the cluster's own certificate is used, if it
    /// has one.
    pub(crate) fn into_config(
        mut self,
        config: &Aggregation,
        keys: &Keys,
        egress: Egress,
        identity: &ServerIdentity,
        release: Release,
    ) -> Result<skeg_aggregation::Config, StartError> {
        if self.credential.is_none()
            && let Some(own) = &keys.own
        {
            self.credential = Some(pem_files::from_pki(&own.pki, |pki| {
                pki.front_proxy_client.to_pem()
            })?);
        }
        if !release.is_enabled(Feature::UnknownVersionInteroperabilityProxy)
            && self.peer_roots.take().is_some()
        {
            tracing::warn!(
                "{PEER_CA_FLAG} has no effect without the feature gate \
                 UnknownVersionInteroperabilityProxy"
            );
        }
        Ok(skeg_aggregation::Config {
            egress,
            credential: self.credential,
            forwards_redirects: config.forwards_redirects,
            peers: self
                .peer_roots
                .map(|roots| Peers::new(identity.name.clone(), roots)),
        })
    }
}
