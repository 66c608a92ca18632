//! The plugin LimitPodHardAntiAffinityTopology. A pod's required anti-affinity may keep others off
//! its node, but not out of a whole zone.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::core::v1::Pod;

use crate::{Result, writes};

const HOSTNAME: &str = "kubernetes.io/hostname";

pub(crate) struct LimitPodHardAntiAffinityTopology;

#[async_trait]
impl Admission for LimitPodHardAntiAffinityTopology {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "pods")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let anti_affinity = Pod::of(pod).spec().affinity().pod_anti_affinity();
        for term in anti_affinity.required_during_scheduling_ignored_during_execution() {
            let key = term.topology_key().get();
            if key != HOSTNAME {
                return Err(attempt.forbidden(format_args!(
                    "affinity.PodAntiAffinity.RequiredDuringScheduling has TopologyKey {key} but \
                     only key {HOSTNAME} is allowed"
                )));
            }
        }
        Ok(())
    }
}
