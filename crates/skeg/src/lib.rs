//! A Kubernetes 1.34 cluster inside a test.
//!
//! ```
//! let cluster = skeg::Cluster::start()?;
//! // Any client can use it, such as `kubectl --kubeconfig`.
//! assert!(std::fs::read_to_string(cluster.kubeconfig())?.contains(cluster.url()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With the feature `kube`, `Cluster::client` gives a `kube::Client`.

mod apiserver;
mod cli;
mod cluster;
mod envtest;
mod explain;
mod flags;
mod join_config;
mod run;
mod shell;
mod simulate;
mod snapshot;
mod stop;
mod up;

#[doc(hidden)]
pub use self::cli::command_line;
pub use self::cluster::{Cluster, Error};
