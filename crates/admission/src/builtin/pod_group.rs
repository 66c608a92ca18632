//! The plugin PodGroupProtection. A new PodGroup gets a finalizer, which a controller removes once
//! no pod uses the group.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::meta::v1::ObjectMetaMut;

use crate::{Result, creates};

const FINALIZER: &str = "scheduling.k8s.io/podgroup-protection";

pub(crate) struct PodGroupProtection;

#[async_trait]
impl Admission for PodGroupProtection {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "scheduling.k8s.io", "podgroups")
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(group) = object else { return Ok(()) };
        let metadata = group.entry("metadata");
        if !metadata["finalizers"].items().contains(&FINALIZER.into()) {
            ObjectMetaMut::of(metadata).finalizers().push(FINALIZER);
        }
        Ok(())
    }
}
