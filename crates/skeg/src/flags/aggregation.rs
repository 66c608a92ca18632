//! The flags for aggregated APIs, and for the other API servers on an etcd.

use std::net::IpAddr;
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
    /// Pass requests for resources that this server lacks to the other API servers on its etcd,
    /// whose certificates these authorities have signed; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    peer_ca_file: Option<PathBuf>,
    /// The address at which the other API servers reach this one [default: --advertise-address]
    #[arg(long, value_name = "IP")]
    peer_advertise_ip: Option<IpAddr>,
    /// The port at which the other API servers reach this one [default: --secure-port]
    #[arg(long, value_name = "PORT")]
    peer_advertise_port: Option<u16>,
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
            peer_ca_file: self.peer_ca_file.clone(),
            peer_advertise_ip: self.peer_advertise_ip,
            peer_advertise_port: self.peer_advertise_port,
        }
    }
}
