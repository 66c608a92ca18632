//! How the API server reaches aggregated APIs.

use std::path::PathBuf;
use std::sync::Arc;

use skeg_auth::Reloading;
use skeg_egress::{Egress, check_identity};

use crate::StartError;
use crate::keys::Keys;
use crate::kubelets::follow;

#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The certificate that vouches for a caller's identity, and its key.
    pub client_files: Option<[PathBuf; 2]>,
    /// Whether these APIs and webhooks are dialled at an endpoint of their Service, in place of its cluster IP.
    pub dials_endpoints: bool,
    pub passes_redirects: bool,
}

/// What could be read without changing anything.
pub(crate) struct Found(Option<Reloading<Arc<[u8]>>>);

impl Found {
    pub(crate) fn read(config: &Aggregation) -> Result<Self, StartError> {
        let credential = config.client_files.clone().map(|files| follow(files.into(), check_identity)).transpose();
        credential.map(Self).map_err(|error| StartError::flag("--proxy-client-cert-file", error))
    }

    pub(crate) fn complete(self, config: &Aggregation, keys: &Keys, egress: Egress) -> skeg_aggregation::Config {
        let own = || Some(Reloading::fixed(keys.own.as_ref()?.front_proxy_client.to_pem().as_bytes().into()));
        skeg_aggregation::Config { egress, credential: self.0.or_else(own), passes_redirects: config.passes_redirects }
    }
}
