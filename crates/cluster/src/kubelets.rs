//! How the API server reaches kubelets.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skeg_egress::{Egress, EgressError, check_identity, check_roots};
use skeg_pki::{FileError, Reloading, Unusable, only_certificates};
use skeg_server::Streams;
use skeg_subresources::streams;
use skeg_subresources::streams::Pem;

use crate::StartError;
use crate::keys::Keys;

pub struct Kubelets {
    /// Without one, their certificates are not checked.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key. Without them, the cluster's own count, if it has keys.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    pub address_types: Vec<String>,
    pub patience: Duration,
}

/// What could be read without changing anything.
pub(crate) struct Found(streams::Kubelets);

impl Found {
    pub(crate) fn read(config: &Kubelets) -> Result<Self, StartError> {
        let roots = config
            .ca_file
            .clone()
            .map(|path| follow(vec![path], check_roots));
        let identity = config
            .identity_files
            .clone()
            .map(|files| follow(<[_; 2]>::from(files).into(), check_identity));
        let blame = |error: FileError| {
            let is_key = config
                .identity_files
                .as_ref()
                .is_some_and(|(_, key)| *key == error.path);
            StartError::flag(
                if is_key {
                    "--kubelet-client-key"
                } else {
                    "--kubelet-client-certificate"
                },
                error,
            )
        };
        Ok(Self(streams::Kubelets {
            roots: roots
                .transpose()
                .map_err(|error| StartError::flag("--kubelet-certificate-authority", error))?,
            identity: identity.transpose().map_err(blame)?,
            address_types: config.address_types.clone(),
            patience: config.patience,
        }))
    }

    pub(crate) fn streams(self, egress: Egress, keys: &Keys) -> Result<Streams, StartError> {
        let mut kubelets = self.0;
        if let (None, Some(own)) = (&kubelets.identity, &keys.own) {
            kubelets.identity = Some(own.pki.follow(
                |pki| pki.kubelet_client.to_pem(),
                Vec::new(),
                as_pem,
            )?);
        }
        Ok(Streams { egress, kubelets })
    }
}

pub(crate) fn as_pem(texts: &[String]) -> Result<Arc<[u8]>, Unusable> {
    Ok(texts.concat().as_bytes().into())
}

/// The first file holds certificates.
pub(crate) fn follow(
    paths: Vec<PathBuf>,
    check: fn(&[u8]) -> Result<(), EgressError>,
) -> Result<Pem, FileError> {
    Reloading::new(paths, move |texts| {
        let certificates = only_certificates(&texts[0]);
        if certificates.is_empty() {
            return Err(Unusable::because("it holds no certificate in PEM"));
        }
        let pem = [&[certificates], &texts[1..]].concat().join("\n");
        check(pem.as_bytes()).map_err(Unusable::because)?;
        Ok(pem.as_bytes().into())
    })
}
