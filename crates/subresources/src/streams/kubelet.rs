//! The settings for connecting to kubelets, and the choice of a node's address and port.

use std::sync::Arc;
use std::time::Duration;

use skeg_egress::{Route, Security};
use skeg_object::{Status, Value};
use skeg_pki::Reloading;
use skeg_registry::Result;
use skeg_schema::api::core::v1::Node;

const DEFAULT_PORT: u16 = 10250;

/// PEM data that is read again when its files change, so that certificates can be rotated.
pub type Pem = Reloading<Arc<[u8]>>;

/// The configuration of the API server's kubelet client.
pub struct Kubelets {
    /// The CAs that kubelets' serving certificates must be signed by. With `None`, those are not
    /// verified.
    pub roots: Option<Pem>,
    /// The client certificate that is presented to kubelets, and its key.
    pub identity: Option<Pem>,
    /// The types of node address to dial, such as `InternalIP`, in order of preference.
    pub address_types: Vec<String>,
    /// The timeout for connecting.
    pub connect_timeout: Duration,
}

impl Kubelets {
    /// Returns the route to a node's kubelet, from the addresses and the port in its status.
    pub(super) fn route_to(&self, node: &Value) -> Result<Route> {
        let status = Node::of(node).status();
        let of_type = |wanted: &String| {
            status
                .addresses()
                .iter()
                .find(|address| address.r#type() == wanted.as_str())
        };
        let address = self.address_types.iter().find_map(of_type).ok_or_else(|| {
            let known = status
                .addresses()
                .iter()
                .map(|it| format!("{{{} {}}}", it.r#type().get(), it.address().get()));
            let known = known.collect::<Vec<_>>().join(" ");
            Status::unclassified(format_args!(
                "no preferred addresses found; known addresses: [{known}]"
            ))
        })?;
        let port = u16::try_from(status.daemon_endpoints().kubelet_endpoint().port().get());
        let port = port.ok().filter(|&port| port > 0).unwrap_or(DEFAULT_PORT);
        let current = |pem: &Option<Pem>| pem.as_ref().map(|pem| Arc::clone(&*pem.current()));
        let security = current(&self.roots).map_or(Security::Unverified, Security::Verified);
        Ok(Route {
            identity: current(&self.identity),
            ..Route::new(address.address().get(), port, security)
        })
    }
}
