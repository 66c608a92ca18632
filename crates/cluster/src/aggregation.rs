//! The settings with which the API server reaches aggregated APIs. The `aggregation` crate uses
//! them.

use std::path::PathBuf;

use skeg_egress::{Egress, check_identity};

use crate::StartError;
use crate::keys::Keys;
use crate::pem_files::{self, Pem};

/// The values of the flags for aggregated APIs.
#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The front proxy's client certificate, which vouches for a caller's identity, and its key.
    pub client_files: Option<[PathBuf; 2]>,
    /// Whether these APIs and webhooks are dialled at an endpoint of their Service, in place of its
    /// cluster IP.
    pub dials_endpoints: bool,
    /// Whether a redirect from an aggregated API is passed on to the client.
    pub forwards_redirects: bool,
}

/// The front proxy's client certificate, if flags name one.
pub(crate) struct ProxyClientFiles(Option<Pem>);

impl ProxyClientFiles {
    pub(crate) fn read(config: &Aggregation) -> Result<Self, StartError> {
        let Some(paths) = &config.client_files else {
            return Ok(Self(None));
        };
        let credential = pem_files::from_files(paths.to_vec(), check_identity)
            .map_err(StartError::of_flag("--proxy-client-cert-file"))?;
        Ok(Self(Some(credential)))
    }

    /// The aggregator's configuration. Without files, the cluster's own certificate is used, if it
    /// has one.
    pub(crate) fn into_config(
        self,
        config: &Aggregation,
        keys: &Keys,
        egress: Egress,
    ) -> Result<skeg_aggregation::Config, StartError> {
        let Self(mut credential) = self;
        if credential.is_none()
            && let Some(own) = &keys.own
        {
            credential = Some(pem_files::from_pki(&own.pki, |pki| {
                pki.front_proxy_client.to_pem()
            })?);
        }
        Ok(skeg_aggregation::Config {
            egress,
            credential,
            forwards_redirects: config.forwards_redirects,
        })
    }
}
