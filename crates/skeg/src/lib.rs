//! A Kubernetes cluster inside a test.
//!
//! ```
//! let cluster = skeg::Cluster::start()?;
//! // Any client can use it, such as `kubectl --kubeconfig`.
//! assert!(std::fs::read_to_string(cluster.kubeconfig())?.contains(cluster.url()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Cluster`] has an API server, a scheduler and the controllers. With simulated nodes, its pods
//! become ready, and run nothing:
//!
//! ```
//! let cluster = skeg::Cluster::with_flags(["--nodes", "3"])?;
//! # Ok::<(), skeg::Error>(())
//! ```
//!
//! With the feature `kube`, `Cluster::client` gives a `kube::Client`. As that crate asks, choose a
//! version of Kubernetes among the features of `k8s-openapi`.
#![warn(missing_docs)]

mod apiserver;
mod child;
mod cli;
mod cluster;
mod control;
mod copy;
mod envtest;
mod explain;
mod flags;
mod help;
mod join;
mod log;
#[cfg(test)]
mod resilience;
mod run;
mod shell;
mod simulate;
mod snapshot;
mod stop;
mod up;

#[doc(hidden)]
pub use self::cli::command_line;
pub use self::cluster::{Cluster, Error};
