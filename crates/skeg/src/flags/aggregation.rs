//! The flags for aggregated APIs.

use std::path::PathBuf;

use skeg_cluster::Aggregation;

#[derive(clap::Args)]
pub(super) struct AggregationFlags {
    /// The client certificate that the server shows to aggregated APIs when it proxies a request;
    /// reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "proxy_client_key_file")]
    proxy_client_cert_file: Option<PathBuf>,
    /// The private key for --proxy-client-cert-file
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    proxy_client_key_file: Option<PathBuf>,
    /// Connect to aggregated APIs and webhooks at an endpoint of their Service, instead of at its
    /// cluster IP, which needs kube-proxy
    #[arg(long)]
    enable_aggregator_routing: Option<bool>,
    /// Answer 502 when an aggregated API answers with a redirect [default: true]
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
            forwards_redirects: self.aggregator_reject_forwarding_redirect == Some(false),
        }
    }
}
