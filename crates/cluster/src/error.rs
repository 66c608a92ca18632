//! Why a cluster did not start.

use std::fmt::Display;
use std::net::SocketAddr;

/// A failed step of the start. Each message is one line, which the program prints as it is.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The API server's port cannot be opened.
    #[error(
        "cannot listen on {address}: {source}; \
         --secure-port and --bind-address choose another place"
    )]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// What the operating system said.
        source: std::io::Error,
    },
    /// The value of a flag, or the file that it names, cannot be used.
    #[error("{name}: {cause}")]
    Flag {
        /// The flag, with its dashes.
        name: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// The cluster cannot be the release that was asked for.
    #[error(transparent)]
    Release(#[from] crate::release::Error),
    /// The data folder cannot be opened.
    #[error(transparent)]
    Store(#[from] skeg_store::OpenError),
    /// etcd holds a built-in object that cannot be read.
    #[error(transparent)]
    Unreadable(#[from] skeg_store::Unreadable),
    /// A file in the data folder cannot be read or written.
    #[error(transparent)]
    File(#[from] skeg_pki::FileError),
    /// The cluster's own certificates cannot be made or used.
    #[error("cannot use the cluster's certificates: {0}")]
    Certificates(#[from] skeg_pki::InvalidCredential),
    /// The default objects, or the objects copied from another cluster, cannot be stored.
    #[error("cannot store the default objects: {}", .0.message)]
    Bootstrap(skeg_object::Status),
    /// The kubeconfig of another cluster cannot be used.
    #[error(transparent)]
    Kubeconfig(#[from] skeg_egress::KubeconfigError),
    /// The threads of a runtime cannot be started.
    #[error("cannot start threads: {0}")]
    Threads(std::io::Error),
    /// The simulated nodes were refused.
    #[error("cannot create the simulated nodes: {}", .0.message)]
    Nodes(skeg_object::Status),
}

impl StartError {
    /// Blames the flag `name` for an error.
    pub(crate) fn flag(name: &'static str, cause: impl Display) -> Self {
        Self::Flag {
            name,
            cause: cause.to_string(),
        }
    }

    /// As [`Self::flag`], for `map_err`.
    pub(crate) fn of_flag<E: Display>(name: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::flag(name, cause)
    }
}
