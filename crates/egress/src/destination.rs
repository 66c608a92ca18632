//! The target of a webhook or an APIService, as an API object gives it: a URL or a Service, and a
//! CA bundle. It is resolved to a [`Route`] anew for each request.

use std::fmt;
use std::sync::Arc;

use skeg_object::{Str, Value};
use skeg_registry::{Collection, Object};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::WebhookClientConfig;
use skeg_schema::api::core::v1::Service;

use crate::route::HTTPS_PORT;
use crate::simulated::Simulated;
use crate::{
    DestinationError, EgressError, LocalServices, NoEndpoints, Route, Security, endpoints,
};

/// A URL or a port of a Service, with the CA bundle that verifies the server there.
#[derive(Clone, Debug)]
pub struct Destination {
    target: Target,
    /// The trusted roots, in PEM. If it is empty, the system's roots are used.
    ca_bundle: Arc<[u8]>,
}

#[derive(Clone, Debug)]
enum Target {
    Url(String),
    Service {
        namespace: Str,
        name: Str,
        port: u16,
        path: String,
    },
}

impl Destination {
    /// Reads the `clientConfig` of an admission or conversion webhook.
    pub fn of(config: WebhookClientConfig<'_>) -> Self {
        let target = match config.service().present() {
            None => Target::Url(config.url().get().to_owned()),
            Some(service) => Target::Service {
                namespace: service.namespace().get().into(),
                name: service.name().get().into(),
                port: service
                    .port()
                    .opt()
                    .and_then(|port| port.try_into().ok())
                    .unwrap_or(HTTPS_PORT),
                path: service
                    .path()
                    .opt()
                    .filter(|path| !path.is_empty())
                    .unwrap_or("/")
                    .to_owned(),
            },
        };
        Self {
            target,
            ca_bundle: config.ca_bundle().get().into(),
        }
    }

    /// Creates the destination for a port of a Service, such as an APIService names.
    pub fn of_service(namespace: &str, name: &str, port: u16, ca_bundle: &[u8]) -> Self {
        let target = Target::Service {
            namespace: namespace.into(),
            name: name.into(),
            port,
            path: "/".to_owned(),
        };
        Self {
            target,
            ca_bundle: ca_bundle.into(),
        }
    }

    /// The URL that is called. For a Service, it has the name that the certificate must have.
    pub fn url(&self) -> String {
        match &self.target {
            Target::Url(url) => url.clone(),
            Target::Service {
                namespace,
                name,
                port,
                path,
            } => format!("https://{name}.{namespace}.svc:{port}{path}"),
        }
    }

    /// Returns the Service, if the destination resolves to a Service's cluster IP.
    pub(crate) fn service(&self, services: &Collection) -> Option<Value> {
        let Target::Service {
            namespace,
            name,
            port,
            ..
        } = &self.target
        else {
            return None;
        };
        let service = find_service(services, namespace, name).ok()?;
        let is_external_name = Service::of(&service).spec().r#type() == "ExternalName";
        if is_external_name || host_of(&service, *port).is_err() {
            return None;
        }
        Some(service)
    }

    /// Picks a ready endpoint of the Service. Returns `None` for a URL or an ExternalName Service.
    pub(crate) fn endpoint(&self, cluster: &Simulated) -> Result<Option<(Str, u16)>, NoEndpoints> {
        let Target::Service {
            namespace,
            name,
            port,
            ..
        } = &self.target
        else {
            return Ok(None);
        };
        let missing = |_| NoEndpoints::Service {
            namespace: namespace.clone(),
            name: name.clone(),
        };
        let service = find_service(&cluster.services, namespace, name).map_err(missing)?;
        if Service::of(&service).spec().r#type() == "ExternalName" {
            return Ok(None);
        }
        endpoints::pick(cluster, &service, *port).map(Some)
    }

    /// The port of the Service, unless the destination is a URL.
    pub(crate) fn service_port(&self) -> Option<u16> {
        match self.target {
            Target::Url(_) => None,
            Target::Service { port, .. } => Some(port),
        }
    }

    /// Returns the route and the URL path, if the destination is one of the local Services.
    pub(crate) fn resolve_locally(&self, local: &LocalServices) -> Option<(Route, String)> {
        let Target::Service {
            namespace,
            name,
            path,
            ..
        } = &self.target
        else {
            return None;
        };
        Some((local.route(namespace, name, &self.ca_bundle)?, path.clone()))
    }

    /// Resolves the destination against the current Services. Returns the route and the URL path.
    pub(crate) fn resolve(&self, services: &Collection) -> Result<(Route, String), EgressError> {
        let roots = self.ca_bundle.clone();
        match &self.target {
            Target::Url(url) => Route::to_url(url, roots),
            Target::Service {
                namespace,
                name,
                port,
                path,
            } => {
                let service = find_service(services, namespace, name)?;
                let host = host_of(&service, *port)?;
                let route = Route {
                    name: format!("{name}.{namespace}.svc").into(),
                    ..Route::new(&host, *port, Security::Verified(roots))
                };
                Ok((route, path.clone()))
            }
        }
    }
}

fn find_service(
    services: &Collection,
    namespace: &str,
    name: &str,
) -> Result<Value, DestinationError> {
    let key = format!("{}/{namespace}/{name}", services.prefix());
    let Some(record) = services.get(&key) else {
        return Err(DestinationError::ServiceNotFound {
            namespace: namespace.into(),
            name: name.into(),
        });
    };
    Object::from(&*record)
        .tree()
        .map_err(DestinationError::ServiceUnreadable)
}

/// Returns the host to dial for a port of a Service: its external name or its cluster IP.
fn host_of(service: &Value, port: u16) -> Result<Str, DestinationError> {
    let spec = Service::of(service).spec();
    if spec.r#type() == "ExternalName" {
        return Ok(spec.external_name().get().into());
    }
    if spec.cluster_ip() == "None" {
        return Err(DestinationError::Headless(service.name().into()));
    }
    let has_port = spec
        .ports()
        .iter()
        .any(|offered| offered.port().get() == i64::from(port));
    if !has_port {
        return Err(DestinationError::NoSuchPort {
            name: service.name().into(),
            port,
        });
    }
    Ok(spec.cluster_ip().get().into())
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Url(url) => f.write_str(url),
            Target::Service {
                namespace,
                name,
                port,
                ..
            } => write!(f, "Service {namespace}/{name}:{port}"),
        }
    }
}
