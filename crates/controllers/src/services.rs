//! The controllers that say where a Service's traffic goes: in EndpointSlices, and in the older
//! Endpoints.

mod backends;
pub(crate) mod endpoint_slice;
pub(crate) mod endpoint_slice_mirroring;
pub(crate) mod endpoints;
mod selectors;
mod slice_reconciler;
mod topology;

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
