//! The flags for aggregated APIs.

use std::path::PathBuf;

use skeg_cluster::Aggregation;

#[derive(clap::Args)]
pub(super) struct AggregationFlags {
    /// The certificate with which the server vouches for callers to aggregated APIs, read again
    /// when it changes
    #[arg(long, value_name = "FILE", requires = "proxy_client_key_file")]
    proxy_client_cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    proxy_client_key_file: Option<PathBuf>,
    /// Dial an endpoint of an API's or a webhook's Service, and not its cluster IP, which needs
    /// kube-proxy
    #[arg(long)]
    enable_aggregator_routing: Option<bool>,
    /// Answer 502 in place of a redirect from an aggregated API [true]
    #[arg(long)]
    aggregator_reject_forwarding_redirect: Option<bool>,
}

impl AggregationFlags {
    pub(super) fn config(&self) -> Aggregation {
        Aggregation {
            client_files: self
                .proxy_client_cert_file
                .clone()
                .zip(self.proxy_client_key_file.clone())
                .map(Into::into),
            dials_endpoints: self.enable_aggregator_routing == Some(true),
            passes_redirects: self.aggregator_reject_forwarding_redirect == Some(false),
        }
    }
}
