//! The settings with which the API server reaches kubelets, for `logs`, `exec` and the like.

use std::path::PathBuf;
use std::time::Duration;

use skeg_egress::{Egress, check_identity, check_roots};
use skeg_server::Streams;
use skeg_subresources::streams;

use crate::StartError;
use crate::keys::Keys;
use crate::pem_files::{self, Pem};

/// The values of the `--kubelet-*` flags.
#[derive(Clone)]
pub struct Kubelets {
    /// The CA of kubelets' serving certificates. Without one, those are not checked.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key. Without them, the cluster's own are used, if it has keys.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    /// The types of a node's addresses, in the order in which they are preferred.
    pub address_types: Vec<String>,
    /// How long connecting to a kubelet may take.
    pub timeout: Duration,
}

/// The certificates in the files that flags name.
pub(crate) struct KubeletClientFiles {
    roots: Option<Pem>,
    identity: Option<Pem>,
}

impl KubeletClientFiles {
    pub(crate) fn read(config: &Kubelets) -> Result<Self, StartError> {
        let mut files = Self {
            roots: None,
            identity: None,
        };
        if let Some(path) = &config.ca_file {
            let roots = pem_files::from_files(vec![path.clone()], check_roots)
                .map_err(StartError::of_flag("--kubelet-certificate-authority"))?;
            files.roots = Some(roots);
        }
        if let Some((certificate, key)) = &config.identity_files {
            let paths = vec![certificate.clone(), key.clone()];
            let identity = pem_files::from_files(paths, check_identity).map_err(|error| {
                let flag = if error.path == *key {
                    "--kubelet-client-key"
                } else {
                    "--kubelet-client-certificate"
                };
                StartError::flag(flag, error)
            })?;
            files.identity = Some(identity);
        }
        Ok(files)
    }

    /// What the server needs to stream from kubelets.
    pub(crate) fn into_streams(
        mut self,
        config: &Kubelets,
        keys: &Keys,
        egress: Egress,
    ) -> Result<Streams, StartError> {
        if self.identity.is_none()
            && let Some(own) = &keys.own
        {
            self.identity = Some(pem_files::from_pki(&own.pki, |pki| {
                pki.kubelet_client.to_pem()
            })?);
        }
        let kubelets = streams::Kubelets {
            roots: self.roots,
            identity: self.identity,
            address_types: config.address_types.clone(),
            connect_timeout: config.timeout,
        };
        Ok(Streams { egress, kubelets })
    }
}
