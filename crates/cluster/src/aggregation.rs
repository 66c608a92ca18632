//! How the API server reaches aggregated APIs.

use std::path::PathBuf;
use std::sync::Arc;

use skeg_egress::{Egress, check_identity};
use skeg_pki::Reloading;

use crate::StartError;
use crate::keys::Keys;
use crate::kubelets::{as_pem, follow};

#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The certificate that vouches for a caller's identity, and its key.
    pub client_files: Option<[PathBuf; 2]>,
    /// Whether these APIs and webhooks are dialled at an endpoint of their Service, in place of its
    /// cluster IP.
    pub dials_endpoints: bool,
    pub passes_redirects: bool,
}

/// What could be read without changing anything.
pub(crate) struct Found(Option<Reloading<Arc<[u8]>>>);

impl Found {
    pub(crate) fn read(config: &Aggregation) -> Result<Self, StartError> {
        let credential = config
            .client_files
            .clone()
            .map(|files| follow(files.into(), check_identity))
            .transpose();
        credential
            .map(Self)
            .map_err(|error| StartError::flag("--proxy-client-cert-file", error))
    }

    pub(crate) fn complete(
        self,
        config: &Aggregation,
        keys: &Keys,
        egress: Egress,
    ) -> Result<skeg_aggregation::Config, StartError> {
        let credential = match (self.0, &keys.own) {
            (None, Some(own)) => Some(own.pki.follow(
                |pki| pki.front_proxy_client.to_pem(),
                Vec::new(),
                as_pem,
            )?),
            (given, _) => given,
        };
        Ok(skeg_aggregation::Config {
            egress,
            credential,
            passes_redirects: config.passes_redirects,
        })
    }
}
