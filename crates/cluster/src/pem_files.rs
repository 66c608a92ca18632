//! The certificates and keys with which the API server calls kubelets and aggregated APIs.
//!
//! Each comes from files that are read again when they change, or from the cluster's own PKI, which
//! renews it.

use std::path::PathBuf;
use std::sync::Arc;

use skeg_egress::EgressError;
use skeg_pki::{
    ClusterPki, FileError, InvalidCredential, Reloading, RotatingPki, only_certificates,
};

/// PEM that follows the changes of its source.
pub(crate) type Pem = Reloading<Arc<[u8]>>;

/// Joins the files at `paths`, of which the first holds certificates. `check` judges each version.
pub(crate) fn from_files(
    paths: Vec<PathBuf>,
    check: fn(&[u8]) -> Result<(), EgressError>,
) -> Result<Pem, FileError> {
    Reloading::new(paths, move |texts| {
        let certificates = only_certificates(&texts[0]);
        if certificates.is_empty() {
            return Err(InvalidCredential::because("it holds no certificate in PEM"));
        }
        let pem = [&[certificates], &texts[1..]].concat().join("\n");
        check(pem.as_bytes()).map_err(InvalidCredential::because)?;
        Ok(pem.as_bytes().into())
    })
}

/// Follows one of the client certificates in the cluster's own PKI, with its key.
pub(crate) fn from_pki(
    pki: &Arc<RotatingPki>,
    credential: fn(&ClusterPki) -> String,
) -> Result<Pem, FileError> {
    pki.follow(credential, Vec::new(), |texts| {
        Ok(texts.concat().as_bytes().into())
    })
}
