//! Where the subresources that stream lead: to a kubelet, or to a pod.

mod kubelet;
mod pods;
mod proxies;

use skeg_egress::Route;
use skeg_object::{Status, Value};
use skeg_registry::{Call, Result};

pub use self::kubelet::{Kubelets, Pem};
pub use self::pods::Log;
pub use self::proxies::Proxied;

/// A request to a kubelet.
pub struct Location {
    pub route: Route,
    /// Escaped, with the query.
    pub path: String,
}

/// An object of the core group, in the call's namespace if it has one. The caller needs no right to
/// it.
async fn fetch(call: &Call<'_>, resource: &str, name: &str) -> Result<Value> {
    let namespace = if resource == "nodes" {
        ""
    } else {
        call.namespace()
    };
    let call = call.registry().system("v1", resource, namespace, name)?;
    call.find()
        .await?
        .ok_or_else(|| Status::not_found(call.resource().group_resource(), name))
}
