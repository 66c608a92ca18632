//! The eviction rate: how fast the failed nodes of a zone get their `NoExecute` taint. When many
//! fail at once, the fault is more likely in the network, so eviction slows down or stops.

use std::collections::HashMap;
use std::time::Duration;

use skeg_kinds::simulation::is_simulated;
use skeg_object::{Str, Value};
use tokio::time::Instant;

/// The time between two nodes, as by upstream's default `--node-eviction-rate`.
const USUAL_PACE: Duration = Duration::from_secs(10);
/// The same in a large zone that is mostly down, as by `--secondary-node-eviction-rate`.
const CAUTIOUS_PACE: Duration = Duration::from_secs(100);
/// Upstream's default `--large-cluster-size-threshold`.
const LARGE_ZONE: usize = 50;

/// Simulated nodes are in zones of their own. They never fail by accident, so their health says
/// nothing about real ones.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Zone {
    name: Str,
    is_simulated: bool,
}

#[derive(Default)]
pub(super) struct Zones {
    /// Each node's zone, and whether it is ready.
    nodes: HashMap<Str, (Zone, bool)>,
    /// When a node in each zone last got its `NoExecute` taint.
    last_turn: HashMap<Zone, Instant>,
}

/// When a failed node may get its `NoExecute` taint.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Now,
    In(Duration),
    /// Not until some node's readiness changes.
    Halted,
}

fn zone_of(node: &Value) -> Zone {
    let label = |name| {
        let old = node.label(&format!("failure-domain.beta.kubernetes.io/{name}"));
        old.or(node.label(&format!("topology.kubernetes.io/{name}")))
            .unwrap_or_default()
    };
    Zone {
        name: [label("region"), label("zone")].join("/").into(),
        is_simulated: is_simulated(node),
    }
}

impl Zones {
    /// Records a node's zone and readiness. `node` is null if it is gone. Returns whether that
    /// changed anything.
    pub(super) fn update(&mut self, name: &str, node: &Value) -> bool {
        if node.is_null()
            || node
                .label("node.kubernetes.io/exclude-disruption")
                .is_some()
        {
            return self.nodes.remove(name).is_some();
        }
        let state = (zone_of(node), skeg_kinds::conditions::holds(node, "Ready"));
        self.nodes.insert(name.into(), state.clone()) != Some(state)
    }

    pub(super) fn unready(&self) -> impl Iterator<Item = &str> {
        self.nodes
            .iter()
            .filter(|(_, (_, is_ready))| !is_ready)
            .map(|(name, _)| name.as_str())
    }

    /// Whether no node of the same sort, real or simulated, is ready. Evicted pods would then have
    /// nowhere to go.
    pub(super) fn are_all_down(&self, node: &Value) -> bool {
        let mut peers = self
            .nodes
            .values()
            .filter(|(zone, _)| zone.is_simulated == is_simulated(node))
            .peekable();
        peers.peek().is_some() && peers.all(|(_, is_ready)| !is_ready)
    }

    /// Whether a failed node may be tainted now. If so, that uses up its zone's turn.
    pub(super) fn take_turn(&mut self, node: &Value) -> Turn {
        let zone = zone_of(node);
        let states = || self.nodes.values().filter(|(other, _)| *other == zone);
        let size = states().count();
        let down = states().filter(|(_, is_ready)| !is_ready).count();
        let is_partial_disruption = down > 2 && down < size && down * 100 >= size * 55;
        if is_partial_disruption && size <= LARGE_ZONE {
            return Turn::Halted;
        }
        let pace = if is_partial_disruption {
            CAUTIOUS_PACE
        } else {
            USUAL_PACE
        };
        if let Some(wait) = self
            .last_turn
            .get(&zone)
            .and_then(|last| pace.checked_sub(last.elapsed()))
        {
            return Turn::In(wait);
        }
        self.last_turn.insert(zone, Instant::now());
        Turn::Now
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pace_falls_when_most_of_a_zone_is_down() {
        let cases = [
            (5, 2, [Turn::Now, Turn::In(USUAL_PACE)]),
            (5, 3, [Turn::Halted, Turn::Halted]),
            (5, 5, [Turn::Now, Turn::In(USUAL_PACE)]),
            (60, 40, [Turn::Now, Turn::In(CAUTIOUS_PACE)]),
        ];
        for (size, down, expected) in cases {
            let node = |is_ready| {
                let status = if is_ready { "True" } else { "Unknown" };
                value!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
            };
            let mut zones = Zones::default();
            for index in 0..size {
                assert!(zones.update(&index.to_string(), &node(index >= down)));
            }
            assert_eq!(
                [(); 2].map(|()| zones.take_turn(&node(false))),
                expected,
                "{down} of {size}"
            );
            let mut simulated = node(true);
            simulated.set(
                "metadata",
                value!({"annotations": {"sim.skeg.dev/node": "true"}}),
            );
            zones.update("simulated", &simulated);
            assert_eq!(zones.are_all_down(&node(false)), down == size);
        }
    }
}
