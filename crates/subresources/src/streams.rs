//! Finds the backend of a streaming subresource: a kubelet for `log`, `exec`, `attach` and
//! `portforward`, and a node, a pod or a Service's endpoint for `proxy`.

mod kubelet;
mod pods;
mod proxies;
mod simulated;

use skeg_egress::Route;
pub use skeg_kinds::simulation::answers::ExecAnswer;
use skeg_object::{Status, Value};
use skeg_registry::{Call, Result};

pub use self::kubelet::{Kubelets, Pem};
pub use self::pods::{Log, Session};
pub use self::proxies::Proxied;

/// An endpoint of a kubelet's API.
pub struct Location {
    /// The route to the kubelet.
    pub route: Route,
    /// The percent-encoded path, with the query string.
    pub path: String,
}

/// Reads an object of the core group, from the call's namespace unless it is a Node. The read is
/// the server's own, so the user needs no permission for it.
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
