//! The taints of a node that is not ready, and how long pods bear them.

use async_trait::async_trait;
use skeg_kinds::taints::{NOT_READY, UNREACHABLE};
use skeg_object::{Value, value};
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::core::v1::{Node, NodeMut, Pod, PodMut, Toleration};

use crate::{Result, creates, updates};

/// Nothing is scheduled on a new node before it has reported in.
pub(crate) struct NotReadyTaint;

#[async_trait]
impl Admission for NotReadyTaint {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "nodes")
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(node) = object else { return Ok(()) };
        if !Node::of(node)
            .spec()
            .taints()
            .iter()
            .any(|taint| taint.key() == NOT_READY && taint.effect() == "NoSchedule")
        {
            NodeMut::of(node)
                .spec()
                .taints()
                .push(value!({"key": NOT_READY, "effect": "NoSchedule"}));
        }
        Ok(())
    }
}

/// A pod stays on a failed node for so many seconds, unless it says otherwise.
pub(crate) struct DefaultTolerations(pub [i64; 2]);

#[async_trait]
impl Admission for DefaultTolerations {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") || updates(attempt, "", "pods")
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        for (key, seconds) in [NOT_READY, UNREACHABLE].into_iter().zip(self.0) {
            let covers = |given: Toleration<'_>| {
                [key, ""].contains(&given.key().get())
                    && ["NoExecute", ""].contains(&given.effect().get())
            };
            if !Pod::of(pod).spec().tolerations().iter().any(covers) {
                let toleration = value!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
                PodMut::of(pod).spec().tolerations().push(toleration);
            }
        }
        Ok(())
    }
}
