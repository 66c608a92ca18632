//! Where a Service's traffic goes: its EndpointSlices, and the older Endpoints.

mod backends;
pub(crate) mod endpoints;
pub(crate) mod mirroring;
mod publish;
pub(crate) mod slices;

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
