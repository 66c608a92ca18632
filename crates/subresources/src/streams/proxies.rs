//! Resolves the `proxy` subresource of a node, a pod or a Service to a backend.
//!
//! Nodes and workloads choose these addresses, so only routable ones are dialled. Otherwise they
//! could point the API server at its own loopback or link-local network.

use skeg_egress::{EgressError, Route, Security, is_routable};
use skeg_kinds::net::parse_ip;
use skeg_kinds::simulation::is_simulated;
use skeg_object::{Status, Value};
use skeg_registry::{Call, Result};
use skeg_schema::api::core::v1::{Endpoints, Pod, Service};

use super::pods::node_of;
use super::simulated;
use super::{Kubelets, fetch};

/// The backend of a `proxy` request.
pub struct Proxied {
    /// The route to the backend.
    pub route: Route,
    /// Whether the backend is a kubelet, to which requests go with the API server's client
    /// certificate.
    pub is_kubelet: bool,
}

/// The parsed name in a proxy's path, which is `NAME`, `NAME:PORT` or `SCHEME:NAME:PORT`.
#[derive(Clone, Copy)]
struct Address<'a> {
    is_https: bool,
    name: &'a str,
    port: &'a str,
}

impl<'a> Address<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (scheme, name, port) = match text.split(':').collect::<Vec<_>>()[..] {
            [name] => ("", name, ""),
            [name, port] => ("", name, port),
            [scheme @ ("" | "http" | "https"), name, port] => (scheme, name, port),
            _ => return None,
        };
        (!name.is_empty()).then_some(Self {
            is_https: scheme == "https",
            name,
            port,
        })
    }

    /// Returns the route to a workload. Its certificate is not verified, as no CA is known for it,
    /// and no client certificate is presented to it.
    fn route(self, host: &str, port: &str) -> Result<Route> {
        let (security, usual) = if self.is_https {
            (Security::Unverified, 443)
        } else {
            (Security::Plain, 80)
        };
        let malformed =
            |_| Status::bad_request(format_args!("{port:?} is not the number of a port"));
        let port = if port.is_empty() {
            usual
        } else {
            port.parse().map_err(malformed)?
        };
        Ok(Route {
            only_routable: true,
            ..Route::new(host, port, security)
        })
    }
}

impl Kubelets {
    /// Finds the backend for a call to the `proxy` subresource of a node, a pod or a Service.
    pub async fn proxy(&self, call: &Call<'_>) -> Result<Proxied> {
        let kind = call.resource().kind.to_lowercase();
        let invalid =
            || Status::bad_request(format_args!("invalid {kind} request {:?}", call.name()));
        let address = Address::parse(call.name()).ok_or_else(invalid)?;
        let route = match kind.as_str() {
            "node" => return self.to_node(call, address).await,
            "pod" => to_pod(call, address).await?,
            _ => to_service(call, address).await?,
        };
        Ok(Proxied {
            route,
            is_kubelet: false,
        })
    }

    /// Routes to a node's kubelet, or to another port of the node if the path names one.
    async fn to_node(&self, call: &Call<'_>, address: Address<'_>) -> Result<Proxied> {
        let node = fetch(call, "nodes", address.name).await?;
        if is_simulated(&node) {
            return Err(Status::bad_request(format_args!(
                "node {} is simulated, so it has no kubelet",
                node.name()
            )));
        }
        let kubelet = Route {
            only_routable: true,
            ..self.route_to(&node)?
        };
        let is_kubelet = address.port.is_empty() || address.port == kubelet.port.to_string();
        Ok(Proxied {
            route: if is_kubelet {
                kubelet
            } else {
                address.route(&kubelet.host, address.port)?
            },
            is_kubelet,
        })
    }
}

/// Routes to a pod's first IP. Without a port in the path, it uses the first declared one.
async fn to_pod(call: &Call<'_>, address: Address<'_>) -> Result<Route> {
    let pod = fetch(call, "pods", address.name).await?;
    refuse_simulated(call, &pod).await?;
    let pod = Pod::of(&pod);
    let first_ip = parse_ip(pod.status().pod_ips().at(0).ip().get());
    let Some(ip) = first_ip.filter(|&ip| is_routable(ip)) else {
        return Err(Status::bad_request(EgressError::NotRoutable));
    };
    let containers = pod.spec().containers();
    let first_declared = containers
        .iter()
        .flat_map(|container| container.ports())
        .next();
    let port = match first_declared {
        Some(declared) if address.port.is_empty() => declared.container_port().get().to_string(),
        _ => address.port.to_owned(),
    };
    address.route(&ip.to_string(), &port)
}

/// Whether a read failed although the object may exist.
fn is_server_error(error: &Status) -> bool {
    error.code >= 500
}

/// Fails if a pod is on a simulated node, or if its node cannot be read to find that out.
async fn refuse_simulated(call: &Call<'_>, pod: &Value) -> Result<()> {
    match node_of(call, pod).await {
        Ok(Some(node)) if is_simulated(&node) => Err(Status::bad_request(format_args!(
            "{}, so nothing listens at its address",
            simulated::location(pod)
        ))),
        Err(error) if is_server_error(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Routes to a random ready endpoint of a Service.
///
/// Whoever writes an Endpoints chooses its addresses, so an address is used only if it belongs to a
/// pod in the Service's own namespace.
async fn to_service(call: &Call<'_>, address: Address<'_>) -> Result<Route> {
    let port_name = port_name(call, address).await?;
    let endpoints = match fetch(call, "endpoints", address.name).await {
        Ok(endpoints) => endpoints,
        Err(error) if is_server_error(&error) => return Err(error),
        Err(_) => {
            return Err(Status::not_found(
                call.resource().group_resource(),
                address.name,
            ));
        }
    };
    let subsets = Endpoints::of(&endpoints).subsets();
    let mut candidates = Vec::new();
    for subset in subsets {
        let port = subset
            .ports()
            .iter()
            .find(|port| port.name() == port_name.as_str());
        let Some(port) = port else {
            continue;
        };
        for endpoint in subset.addresses() {
            candidates.push((endpoint, port.port().get()));
        }
    }
    fastrand::shuffle(&mut candidates);
    let wanted = if subsets.is_empty() {
        address.name
    } else {
        call.name()
    };
    let mut refusal = Status::unavailable(format_args!(
        "no endpoints available for service {wanted:?}"
    ));
    for (endpoint, port) in candidates {
        let target = endpoint.target_ref();
        if target.namespace() != call.namespace() || target.name().get().is_empty() {
            continue;
        }
        let pod = match fetch(call, "pods", target.name().get()).await {
            Ok(pod) => pod,
            Err(error) => {
                if is_server_error(&error) {
                    refusal = error;
                }
                continue;
            }
        };
        let ip = endpoint.ip().get();
        let pod_ips = Pod::of(&pod).status().pod_ips();
        if !pod_ips.iter().any(|pod_ip| pod_ip.ip() == ip) {
            continue;
        }
        match refuse_simulated(call, &pod).await {
            Ok(()) => return address.route(ip, &port.to_string()),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

/// Converts a Service's port number to that port's name, by which Endpoints list it.
async fn port_name(call: &Call<'_>, Address { name, port, .. }: Address<'_>) -> Result<String> {
    let Ok(number) = port.parse::<i64>() else {
        return Ok(port.to_owned());
    };
    let service = fetch(call, "services", name).await?;
    let found = Service::of(&service)
        .spec()
        .ports()
        .iter()
        .find(|port| port.port().get() == number);
    let missing = || {
        Status::unavailable(format_args!(
            "no service port {number} found for service {name:?}"
        ))
    };
    found
        .map(|port| port.name().get().to_owned())
        .ok_or_else(missing)
}
