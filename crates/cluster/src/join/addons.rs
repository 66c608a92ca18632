//! The manifests of kube-proxy and CoreDNS, filled in to suit a cluster.

use skeg_object::Value;

use super::site::dns_address;
use super::{CLUSTER_DOMAIN, JoinError, Site};

const KUBE_PROXY: &str = include_str!("kube-proxy.yaml");
const COREDNS: &str = include_str!("coredns.yaml");

impl Site {
    /// Returns both manifests as one YAML text. Their images come from `repository`.
    pub async fn addons(&self, repository: &str) -> Result<String, JoinError> {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-:/".contains(letter);
        if !repository.starts_with(char::is_alphanumeric) || !repository.chars().all(is_allowed) {
            return Err(JoinError::Repository(repository.to_owned()));
        }
        self.refuse_server_name()?;
        let dns_address = dns_address(self.service_range().await?)?;
        let quoted = |text: &str| Value::from(text).to_string();
        let repository = repository.trim_end_matches('/');
        let proxy_image = format!("{repository}/kube-proxy:{}", self.version);
        Ok([KUBE_PROXY, COREDNS]
            .join("---\n")
            .replace("$DNS_ADDRESS", &quoted(&dns_address.to_string()))
            .replace("$DOMAIN", CLUSTER_DOMAIN)
            .replace("$REPOSITORY", repository)
            .replace("$PROXY_IMAGE", &quoted(&proxy_image))
            .replace("$SERVER", &quoted(&self.url)))
    }
}
