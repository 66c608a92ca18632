//! The kubeconfig of a program that runs in a pod: the pod's own cluster and service account.

use std::path::Path;

use skeg_object::{Value, value};

use crate::route::with_port;

/// Where a kubelet mounts a pod's service account.
pub(super) const FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The URL of the API server, from the variables that a kubelet gives every container.
pub(super) fn server() -> Option<String> {
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?.parse().ok()?;
    Some(format!("https://{}", with_port(&host, port)))
}

/// Returns `None` outside a pod, and in one that has no token.
pub(super) fn config() -> Option<Value> {
    let server = server()?;
    let token = format!("{FOLDER}/token");
    if !Path::new(&token).is_file() {
        return None;
    }
    let namespace = variable("POD_NAMESPACE")
        .or_else(|| std::fs::read_to_string(format!("{FOLDER}/namespace")).ok())
        .unwrap_or_default();
    let cluster = value!({"server": server, "certificate-authority": (format!("{FOLDER}/ca.crt"))});
    Some(value!({
        "clusters": [{"name": "", "cluster": cluster}],
        "users": [{"name": "", "user": {"tokenFile": token}}],
        "contexts": [{"name": "", "context": {"namespace": (namespace.trim())}}],
    }))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
