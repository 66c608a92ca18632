//! Where a Service's traffic goes: its EndpointSlices, and the older Endpoints.

mod backends;
pub(crate) mod endpoints;
pub(crate) mod mirroring;
mod publish;
mod selectors;
pub(crate) mod slices;
mod topology;

use std::time::Duration;

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Each change of a pod has all of its Service's pods read again. A pause that grows with their number lets changes
/// gather, and so keeps the work for a large Service linear.
async fn pause_after_reading(pods: usize) {
    const FEW: usize = 50;
    const PAUSE_EACH: Duration = Duration::from_micros(200);
    if pods > FEW {
        tokio::time::sleep(PAUSE_EACH * pods as u32).await;
    }
}
