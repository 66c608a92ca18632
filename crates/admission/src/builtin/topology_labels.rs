//! The plugin PodTopologyLabels. A pod gets its node's zone and region as labels, which it can read
//! through the downward API.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt, Collection, collection_of, look_up};

use crate::{Context, Result, creates};

const LABELS: [&str; 2] = [
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub(crate) struct PodTopologyLabels {
    nodes: Collection,
}

impl PodTopologyLabels {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            nodes: collection_of(&context.store, "", "nodes"),
        }
    }
}

#[async_trait]
impl Admission for PodTopologyLabels {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") || creates(attempt, "", "pods/binding")
    }

    /// A Binding gets the labels, and passes them on to its pod.
    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        let name = match attempt.call.subresource() {
            "" => object["spec"]["nodeName"].text(),
            _ if object["target"]["kind"] == "Node" => object["target"]["name"].text(),
            _ => "",
        };
        if name.is_empty() {
            return Ok(());
        }
        let Some(node) = look_up(&self.nodes, "", name) else {
            return Ok(());
        };
        for key in LABELS {
            if let Some(text) = node.labels()[key].as_str() {
                object.entry("metadata").entry("labels").set(key, text);
            }
        }
        Ok(())
    }
}
