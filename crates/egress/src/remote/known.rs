//! The addresses through which the user reaches clusters, in any context of any usual kubeconfig.

use std::path::Path;

use http::Uri;

use super::kubeconfig::HTTP_PORT;
use super::{files, in_cluster};
use crate::route::HTTPS_PORT;
use crate::{HostPort, Proxy};

const PROXY_VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];

/// The API servers and proxies that `file`, `KUBECONFIG`, `~/.kube/config` and the environment
/// name. What is malformed there is left out, as no client could use it.
pub fn known_clusters(file: Option<&Path>) -> Vec<HostPort> {
    let mut paths = files::default_files();
    paths.push(files::home_file());
    paths.extend(file.map(Path::to_owned));

    let mut servers = Vec::from_iter(in_cluster::server());
    let mut proxies = Vec::new();
    for name in PROXY_VARIABLES {
        proxies.extend(std::env::var(name));
        proxies.extend(std::env::var(name.to_lowercase()));
    }
    for config in paths.into_iter().flat_map(|path| files::merge(&[path])) {
        for entry in config["clusters"].items() {
            servers.extend(entry["cluster"]["server"].as_str().map(str::to_owned));
            proxies.extend(entry["cluster"]["proxy-url"].as_str().map(str::to_owned));
        }
    }
    let servers = servers.iter().filter_map(|url| server_of(url));
    let proxies = proxies
        .iter()
        .flat_map(|url| Proxy::parse(url, "proxy-url"))
        .map(|proxy| HostPort::new(&proxy.host, proxy.port));
    servers.chain(proxies).collect()
}

fn server_of(url: &str) -> Option<HostPort> {
    let url: Uri = url.parse().ok()?;
    let is_plain = url.scheme_str() == Some("http");
    HostPort::of(&url, if is_plain { HTTP_PORT } else { HTTPS_PORT })
}
