//! The node IPAM controller, which gives each node a `podCIDR`: its part of each cluster CIDR.

use std::collections::HashSet;

use futures_util::future::join_all;
use parking_lot::Mutex;
use skeg_client::resources::NODES;
use skeg_client::{Informer, Key, Result};
use skeg_kinds::net::Cidr;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::api::core::v1::Node;

use crate::Context;

pub(crate) async fn run(context: Context) {
    let nodes = context.informer(NODES);
    let recorder = context.recorder("cidrAllocator");
    // There is one key for all nodes, so that no two are given the same part at once.
    let controller = Controller::new("cidrallocator_node").watch_with(&nodes, |change| {
        if change.old.is_none() || change.is_removal() {
            vec![Key::default()]
        } else {
            Vec::new()
        }
    });
    // For each cluster CIDR, the offset just after the part that was allocated last.
    let cursors = Mutex::new(vec![0; context.settings.pod_ranges.len()]);
    controller
        .run(|_| allocate(&context, &nodes, &recorder, &cursors))
        .await;
}

/// The parts of `range` that no node has: /24 each for IPv4, and /64 for IPv6.
///
/// The search starts at the offset `cursor` and wraps around. A part is thus reused as late as
/// possible, as the pods of a node that was just deleted may still hold its addresses.
fn free_parts(range: Cidr, cursor: u128, taken: &[Cidr]) -> impl Iterator<Item = Cidr> + use<> {
    let prefix = range
        .prefix
        .max(if range.address.is_ipv4() { 24 } else { 64 });
    let mask = Cidr { prefix, ..range }.host_mask();
    let (wide, narrow): (Vec<_>, Vec<_>) =
        taken.iter().copied().partition(|cidr| cidr.prefix < prefix);
    let starts: HashSet<_> = narrow
        .iter()
        .filter_map(|cidr| range.offset(cidr.address))
        .map(|offset| offset & !mask)
        .collect();
    let from = move |first: u128| {
        std::iter::successors(Some(first), move |start| (start + mask).checked_add(1))
    };
    let later = from(cursor).take_while(move |&start| start <= range.host_mask());
    let earlier = from(0).take_while(move |&start| start < cursor);
    let parts = later
        .chain(earlier)
        .filter(move |start| !starts.contains(start));
    let parts = parts.map(move |start| Cidr {
        address: range.nth(start),
        prefix,
    });
    parts.filter(move |part| !wide.iter().any(|cidr| cidr.offset(part.address).is_some()))
}

/// Allocates pod CIDRs for all nodes that have none.
async fn allocate(
    context: &Context,
    nodes: &Informer,
    recorder: &EventRecorder,
    cursors: &Mutex<Vec<u128>>,
) -> Result<Action> {
    let mut taken = Vec::new();
    let mut waiting = Vec::new();
    for node in nodes.all() {
        let tree = node.tree();
        let own = Node::of(&tree).spec().pod_cidrs();
        taken.extend(own.strs().filter_map(Cidr::parse));
        if own.is_empty() {
            waiting.push(node);
        }
    }
    let ranges = &context.settings.pod_ranges;
    let mut supplies: Vec<_> = ranges
        .iter()
        .zip(cursors.lock().iter())
        .map(|(&range, &cursor)| free_parts(range, cursor, &taken))
        .collect();
    let mut writes = Vec::new();
    for node in &waiting {
        let parts: Option<Vec<Cidr>> = supplies.iter_mut().map(Iterator::next).collect();
        let Some(parts) = parts else {
            let message = "every part of --cluster-cidr belongs to another node";
            recorder.warning(&node.tree(), "CIDRNotAvailable", message);
            continue;
        };
        for ((cursor, range), part) in cursors.lock().iter_mut().zip(ranges).zip(&parts) {
            *cursor = range.offset(part.address).unwrap_or(0) + part.host_mask() + 1;
        }
        let parts: Value = parts.iter().map(Cidr::to_string).collect();
        let patch = value!({"spec": {"podCIDR": (parts.items().first()), "podCIDRs": parts}});
        writes.push(context.client.merge(NODES, &node.key, "", patch));
    }
    for outcome in join_all(writes).await {
        outcome?;
    }
    Ok(Action::await_change())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_overlaps_any_nodes_range_is_not_free() {
        let free = |range, cursor, taken: &[&str]| {
            let taken: Vec<_> = taken
                .iter()
                .map(|text| Cidr::parse(text).unwrap())
                .collect();
            free_parts(Cidr::parse(range).unwrap(), cursor, &taken)
                .take(3)
                .map(|part| part.to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            free(
                "10.0.0.0/22",
                0,
                &["10.0.0.0/23", "10.0.3.128/25", "fd00::/64"]
            ),
            ["10.0.2.0/24"]
        );
        assert_eq!(
            free("10.0.0.0/22", 512, &["10.0.3.0/24"]),
            ["10.0.2.0/24", "10.0.0.0/24", "10.0.1.0/24"]
        );
        assert_eq!(
            free("fd00::/48", 0, &["fd00:0:0:1::/64"]),
            ["fd00::/64", "fd00:0:0:2::/64", "fd00:0:0:3::/64"]
        );
    }
}
