//! How kubelets are reached.

use std::sync::Arc;
use std::time::Duration;

use skeg_egress::{Route, Security};
use skeg_object::{Status, Value};
use skeg_pki::Reloading;
use skeg_registry::Result;
use skeg_schema::api::core::v1::Node;

const DEFAULT_PORT: u16 = 10250;

/// Its files may be renewed.
pub type Pem = Reloading<Arc<[u8]>>;

pub struct Kubelets {
    /// What their certificates must be signed by. Without any, they are not checked.
    pub roots: Option<Pem>,
    /// The certificate that is shown to them, and its key.
    pub identity: Option<Pem>,
    /// Which of a node's addresses to dial, best first.
    pub address_types: Vec<String>,
    /// For connecting.
    pub patience: Duration,
}

impl Kubelets {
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
