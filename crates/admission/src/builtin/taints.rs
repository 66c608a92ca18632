//! The plugins TaintNodesByCondition and DefaultTolerationSeconds: the taints of a node that is not
//! ready, and how long pods tolerate them.

use async_trait::async_trait;
use skeg_kinds::taints::{NOT_READY, UNREACHABLE};
use skeg_object::{Value, value};
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::core::v1::{Node, NodeMut, Pod, PodMut, Toleration};

use crate::{Result, creates, updates};

/// Taints a new node as not ready, so that nothing is scheduled on it before it has reported in.
pub(crate) struct TaintNodesByCondition;

#[async_trait]
impl Admission for TaintNodesByCondition {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "nodes")
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(node) = object else { return Ok(()) };
        let mut taints = Node::of(node).spec().taints().iter();
        if !taints.any(|taint| taint.key() == NOT_READY && taint.effect() == "NoSchedule") {
            NodeMut::of(node)
                .spec()
                .taints()
                .push(value!({"key": NOT_READY, "effect": "NoSchedule"}));
        }
        Ok(())
    }
}

/// For how many seconds a pod stays on a failed node, unless it has a toleration of its own.
#[derive(Clone, Copy, Debug)]
pub struct TolerationSeconds {
    /// On a node that is not ready: `--default-not-ready-toleration-seconds`.
    pub not_ready: i64,
    /// On a node that is unreachable: `--default-unreachable-toleration-seconds`.
    pub unreachable: i64,
}

impl Default for TolerationSeconds {
    fn default() -> Self {
        Self {
            not_ready: 300,
            unreachable: 300,
        }
    }
}

/// Gives a pod a toleration for each of the two taints that it does not tolerate yet.
pub(crate) struct DefaultTolerationSeconds(pub TolerationSeconds);

#[async_trait]
impl Admission for DefaultTolerationSeconds {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") || updates(attempt, "", "pods")
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let Self(defaults) = self;
        for (key, seconds) in [
            (NOT_READY, defaults.not_ready),
            (UNREACHABLE, defaults.unreachable),
        ] {
            let covers = |given: Toleration<'_>| {
                (given.key().is_empty() || given.key() == key)
                    && (given.effect().is_empty() || given.effect() == "NoExecute")
            };
            if !Pod::of(pod).spec().tolerations().iter().any(covers) {
                let toleration = value!({
                    "key": key,
                    "operator": "Exists",
                    "effect": "NoExecute",
                    "tolerationSeconds": seconds,
                });
                PodMut::of(pod).spec().tolerations().push(toleration);
            }
        }
        Ok(())
    }
}
