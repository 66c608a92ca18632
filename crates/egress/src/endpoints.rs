//! Finds the ready endpoints behind a port of a Service, from its EndpointSlices.

use skeg_object::{Str, Value};
use skeg_registry::{Collection, Object};
use skeg_schema::api::core::v1::Service;
use skeg_schema::api::discovery::v1::EndpointSlice;

use crate::simulated::Simulated;

/// The reason why a port of a Service has no ready endpoint.
#[derive(Debug, thiserror::Error)]
pub enum NoEndpoints {
    /// The Service does not exist.
    #[error("service/{name} in {namespace:?} is not present")]
    Service {
        /// The Service's namespace.
        namespace: Str,
        /// The Service's name.
        name: Str,
    },
    /// The Service has no such port.
    #[error("service/{name} in {namespace:?} is not listening on port {port}")]
    Port {
        /// The Service's namespace.
        namespace: Str,
        /// The Service's name.
        name: Str,
        /// The port number that was asked for.
        port: u16,
    },
    /// The Service has no EndpointSlice.
    #[error("cannot find endpointslices for service/{name} in {namespace:?}")]
    Slices {
        /// The Service's namespace.
        namespace: Str,
        /// The Service's name.
        name: Str,
    },
    /// No EndpointSlice has a ready address for the port.
    #[error(
        "endpointslices for service/{name} in {namespace:?} have no addresses with port name \
         {port:?}"
    )]
    Addresses {
        /// The Service's namespace.
        namespace: Str,
        /// The Service's name.
        name: Str,
        /// The name of the Service's port.
        port: Str,
    },
}

impl NoEndpoints {
    /// Returns the `reason` for an APIService's Available condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Service { .. } => "ServiceNotFound",
            Self::Port { .. } => "ServicePortError",
            Self::Slices { .. } => "EndpointsNotFound",
            Self::Addresses { .. } => "MissingEndpoints",
        }
    }
}

/// Returns the EndpointSlices that belong to a Service. One that cannot be parsed is logged and
/// left out, so its endpoints are not picked.
pub(crate) fn slices_of(slices: &Collection, service: &Value) -> Vec<Value> {
    let snapshot = slices.snapshot();
    let prefix = format!("{}/{}/", slices.prefix(), service.namespace());
    let mut owned = Vec::new();
    for record in snapshot.range(&prefix, None) {
        let slice = Object::from(&**record);
        if slice.labels()["kubernetes.io/service-name"] != service.name() {
            continue;
        }
        match slice.tree() {
            Ok(slice) => owned.push(slice),
            Err(error) => {
                let error = error.message;
                tracing::warn!(key = ?record.key, ?error, "cannot read an EndpointSlice");
            }
        }
    }
    owned
}

/// Picks a ready endpoint at random. Returns its address and its target port.
pub(crate) fn pick(
    cluster: &Simulated,
    service: &Value,
    port: u16,
) -> Result<(Str, u16), NoEndpoints> {
    let namespace = service.namespace().into();
    let name = service.name().into();
    let ports = Service::of(service).spec().ports();
    let Some(offered) = ports
        .iter()
        .find(|offered| offered.port().get() == i64::from(port))
    else {
        return Err(NoEndpoints::Port {
            namespace,
            name,
            port,
        });
    };
    let slices = slices_of(&cluster.slices, service);
    let port_name = offered.name().get();
    if slices.is_empty() {
        return Err(NoEndpoints::Slices { namespace, name });
    }
    let mut ready = Vec::new();
    for slice in slices.iter().map(EndpointSlice::of) {
        let target = slice.ports().iter().find(|port| port.name() == port_name);
        let Some(number) = target.and_then(|port| u16::try_from(port.port().opt()?).ok()) else {
            continue;
        };
        for endpoint in slice.endpoints() {
            let is_ready = endpoint.conditions().ready().opt() != Some(false)
                && !cluster.is_lost_in_copy(endpoint);
            if is_ready && let Some(address) = endpoint.addresses().strs().next() {
                ready.push((Str::from(address), number));
            }
        }
    }
    fastrand::choice(ready).ok_or_else(|| NoEndpoints::Addresses {
        namespace,
        name,
        port: port_name.into(),
    })
}
