//! The TTL controller. It tells each kubelet, in an annotation of its Node, how long it may cache
//! Secrets and ConfigMaps. The time grows with the cluster, to spare the API server.

use std::ops::RangeInclusive;

use parking_lot::Mutex;
use skeg_client::resources::NODES;
use skeg_client::{Key, unless_gone};
use skeg_object::value;
use skeg_runtime::{Action, Controller};

use crate::Context;

const ANNOTATION: &str = "node.alpha.kubernetes.io/ttl";

/// Each TTL in seconds, with the numbers of nodes for which it holds. They overlap, so that a
/// cluster near a boundary does not go back and forth.
const STEPS: [(&str, RangeInclusive<usize>); 5] = [
    ("0", 0..=100),
    ("15", 90..=500),
    ("30", 450..=1000),
    ("60", 900..=2000),
    ("300", 1800..=usize::MAX),
];

/// The number of nodes, and its place in [`STEPS`].
#[derive(Default)]
struct ClusterSize {
    nodes: usize,
    step: usize,
}

impl ClusterSize {
    fn add_node(&mut self) {
        self.nodes += 1;
        self.step += usize::from(self.nodes > *STEPS[self.step].1.end());
    }

    fn remove_node(&mut self) {
        self.nodes = self.nodes.saturating_sub(1);
        self.step -= usize::from(self.nodes < *STEPS[self.step].1.start());
    }

    fn ttl(&self) -> &'static str {
        STEPS[self.step].0
    }
}

/// A node gets a new TTL with its next change, so a step costs no burst of writes.
pub(crate) async fn run(context: Context) {
    let nodes = context.informer(NODES);
    let size = Mutex::new(ClusterSize::default());
    let controller = Controller::new("ttlcontroller").watch_if(&nodes, |change| {
        if change.old.is_none() {
            size.lock().add_node();
        } else if change.is_removal() {
            size.lock().remove_node();
        }
        !change.is_removal()
    });
    let reconcile = async |key: Key| {
        let ttl = size.lock().ttl();
        // Nodes change often, and nearly always have the right TTL. Looking for it spares a parse.
        if let Some(node) = nodes.get(&key)
            && !node.mentions(&format!("\"{ANNOTATION}\":\"{ttl}\""))
            && node.tree().annotation(ANNOTATION) != Some(ttl)
        {
            let patch = value!({"metadata": {"annotations": {ANNOTATION: ttl}}});
            unless_gone(context.client.merge(NODES, &key, "", patch).await)?;
        }
        Ok(Action::await_change())
    };
    controller.run(reconcile).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ttl_falls_at_fewer_nodes_than_it_rose() {
        let mut size = ClusterSize::default();
        for (nodes, ttl) in [
            (100, "0"),
            (101, "15"),
            (90, "15"),
            (89, "0"),
            (5000, "300"),
            (0, "0"),
        ] {
            while size.nodes < nodes {
                size.add_node();
            }
            while size.nodes > nodes {
                size.remove_node();
            }
            assert_eq!(size.ttl(), ttl, "{nodes}");
        }
    }
}
