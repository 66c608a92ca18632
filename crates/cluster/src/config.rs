//! What can be chosen about a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Config {
    /// Holds the store, the keys and the kubeconfig.
    pub data_dir: PathBuf,
    /// Whether objects are written to the folder, or kept in memory alone.
    pub durable: bool,
    /// Port 0 takes any free one.
    pub address: SocketAddr,
    pub token_file: Option<PathBuf>,
    pub admission: skeg_admission::Selection,
}
