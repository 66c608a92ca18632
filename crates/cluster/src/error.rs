//! Why a cluster did not start. Each is one line.

use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "cannot listen on {address}: {source}; --secure-port and --bind-address choose another place"
    )]
    Listen {
        address: SocketAddr,
        source: std::io::Error,
    },
    #[error("{name}: {cause}")]
    Flag { name: &'static str, cause: String },
    #[error(transparent)]
    Store(#[from] skeg_store::OpenError),
    #[error(transparent)]
    Unreadable(#[from] skeg_store::Unreadable),
    #[error(transparent)]
    File(#[from] skeg_pki::FileError),
    #[error("cannot use the cluster's certificates: {0}")]
    Certificates(#[from] skeg_pki::Unusable),
    #[error("cannot store the default objects: {}", .0.message)]
    Bootstrap(skeg_object::Status),
    #[error(transparent)]
    Kubeconfig(#[from] skeg_egress::KubeconfigError),
    #[error("cannot start threads: {0}")]
    Threads(std::io::Error),
    #[error("cannot create the simulated nodes: {}", .0.message)]
    Nodes(skeg_object::Status),
}

impl StartError {
    /// What the flag `name` gives cannot be used.
    pub(crate) fn flag(name: &'static str, cause: impl std::fmt::Display) -> Self {
        Self::Flag {
            name,
            cause: cause.to_string(),
        }
    }
}
