//! Where a Service's traffic goes: its EndpointSlices, and the older Endpoints.

mod backends;
pub(crate) mod endpoints;
pub(crate) mod mirroring;
mod publish;
mod selectors;
pub(crate) mod slices;
mod topology;

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
