//! Decides where a pod goes, or why it stays pending, like upstream's `schedulePod` and PostFilter.

use skeg_client::Key;
use skeg_object::Str;
use skeg_release::Minor;
use skeg_schema::View;

use crate::cluster_events::ClusterEvents;
use crate::plugins::dynamic_resources::{DeviceClaim, Reservation};
use crate::plugins::volume_binding::Binding;
use crate::reasons::{Reason, summary};
use crate::{Attempt, Candidate, Configuration, Host, Profile, Snapshot};

/// In a cluster with fewer nodes than this, every node that fits is scored.
const MIN_SAMPLE: usize = 100;

/// The result of one scheduling attempt.
pub type Decision = Result<Placement, Failure>;

/// The node for a pod, with the volumes and devices that it gets there.
#[derive(Debug)]
pub struct Placement {
    /// The node's name.
    pub node: Str,
    /// The text of a warning, if the node is cordoned and was chosen for want of another.
    pub warning: Option<String>,
    pub(crate) volumes: Vec<Binding>,
    pub(crate) devices: Vec<Reservation>,
}

impl Placement {
    /// Whether the pod must wait for the binding conditions of a device.
    pub(crate) fn awaits_devices(&self) -> bool {
        self.devices.iter().any(Reservation::awaits_devices)
    }
}

/// Why a pod stays pending, and what can be done about it.
#[derive(Debug, Default)]
pub struct Failure {
    /// The message for the `FailedScheduling` Event, such as `0/3 nodes are available: …`.
    pub message: String,
    /// The nominated node, on which room is kept for the pod.
    pub nominated: Option<Str>,
    /// The pods to preempt on that node, each with its UID.
    pub victims: Vec<(Key, Str)>,
    /// The UID of the pod's PodGroup, if the victims make room for that.
    pub(crate) preempting_group: Option<Str>,
    /// A ResourceClaim to deallocate, as its devices are on the wrong nodes.
    pub(crate) release: Option<Box<DeviceClaim>>,
    /// The events after which the pod is worth another attempt.
    pub(crate) awaits: ClusterEvents,
}

/// How many fitting nodes are enough to choose from, like upstream's `numFeasibleNodesToFind`.
fn sample_size(nodes: usize, configuration: &Configuration) -> usize {
    let percentage = match configuration.percentage_of_nodes_to_score {
        0 => 50_usize.saturating_sub(nodes / 125).max(5),
        configured => configured,
    };
    MIN_SAMPLE.max(nodes * percentage / 100)
}

/// Filters and scores the nodes for a pod, and tries preemption if none fits. `random` says where
/// the search starts, and breaks ties.
pub fn decide(
    candidate: &Candidate<'_>,
    snapshot: &Snapshot,
    profile: Profile,
    random: &mut fastrand::Rng,
) -> Decision {
    let nodes = snapshot.node_count();
    if nodes == 0 {
        let message = "no nodes available to schedule pods".to_owned();
        return Err(Failure {
            message,
            awaits: ClusterEvents::NODES,
            ..Failure::default()
        });
    }
    let attempt = Attempt::new(candidate, snapshot).map_err(|reason| Failure {
        message: format!("0/{nodes} nodes are available: {reason}."),
        awaits: reason.awaits(),
        ..Failure::default()
    })?;
    let mut owners = attempt.view.metadata().owner_references().iter();
    let spare_cordoned = profile == Profile::Skeg
        && !owners.any(|owner| owner.controller().get() && owner.kind() == "DaemonSet");
    let is_last_resort = |host: &Host| spare_cordoned && host.node.is_cordoned;

    // A pod that has a nominated node, or that names its one node, needs no search if it fits
    // there.
    let nominated = snapshot.nomination(&attempt.pod.key).map(Host::name);
    let only = attempt
        .named
        .as_ref()
        .filter(|names| names.len() == 1)
        .map(|names| names[0].as_str());
    let obvious = nominated.or(only).and_then(|name| snapshot.host(name));
    if let Some(host) = obvious.filter(|host| !is_last_resort(host) && attempt.filter(host).is_ok())
    {
        return Ok(attempt.placement(host, false));
    }

    let mut fitting = Vec::new();
    let mut cordoned = Vec::new();
    let mut refusals = Vec::new();
    let enough = sample_size(nodes, &snapshot.configuration);
    for host in snapshot.hosts_from(random.usize(..snapshot.slots().len())) {
        match attempt.filter(host) {
            Ok(()) if is_last_resort(host) => cordoned.push(host),
            Ok(()) => fitting.push(host),
            Err(reasons) => refusals.push((host, reasons)),
        }
        if fitting.len() == enough {
            break;
        }
    }
    let hosts = if fitting.is_empty() {
        cordoned
    } else {
        fitting
    };
    let ranked = hosts
        .iter()
        .zip(attempt.scores(&hosts))
        .map(|(host, score)| (host, (score.total(&snapshot.configuration), random.u32(..))));
    match ranked.max_by_key(|(_, rank)| *rank) {
        Some((host, _)) => Ok(attempt.placement(host, is_last_resort(host))),
        None => Err(attempt.failure(&refusals, spare_cordoned)),
    }
}

impl<'a> Attempt<'a> {
    fn placement(&self, host: &Host, is_last_resort: bool) -> Placement {
        let mut warning = None;
        if is_last_resort && let Some(toleration) = self.node_constraints.cordon_toleration {
            let node = host.name();
            let toleration = toleration.to_value();
            warning = Some(format!(
                "Node {node} is cordoned, but no other node fits, \
                 and the toleration {toleration} allows it"
            ));
        }
        let volumes = self.storage.bindings(host);
        let devices = self.devices.reservations(host);
        Placement {
            node: host.name().into(),
            warning,
            volumes,
            devices,
        }
    }

    /// Explains why no node fits, and looks for a ResourceClaim to deallocate and for pods to
    /// preempt.
    fn failure(&self, refusals: &[(&'a Host, Vec<Reason>)], spare_cordoned: bool) -> Failure {
        let reasons = || refusals.iter().flat_map(|(_, reasons)| reasons);
        let awaits = reasons().fold(ClusterEvents::NODES, |all, reason| all | reason.awaits());
        let mut failure = Failure {
            message: summary(refusals.len(), reasons()),
            awaits,
            ..Failure::default()
        };

        let lacks_devices = |reasons: &[Reason]| {
            reasons.iter().any(|reason| {
                matches!(
                    reason,
                    Reason::UnusableResourceClaim(_) | Reason::DevicesElsewhere
                )
            })
        };
        let otherwise_fit: Vec<_> = refusals
            .iter()
            .filter(|(_, why)| lacks_devices(why))
            .map(|(host, _)| *host)
            .collect();
        failure.release = self
            .devices
            .releasable(&otherwise_fit)
            .cloned()
            .map(Box::new);
        // A PodGroup preempts for all its pods at once.
        if self.pod.group.is_some() && self.snapshot.schedules_groups() {
            return failure;
        }
        let is_terse = self.snapshot.release.is_at_least(Minor::V1_37);
        let devices = match (&failure.release, self.devices.is_needed()) {
            (Some(_), _) if is_terse => " deallocation and deletion of ResourceClaims completed,",
            (None, _) if is_terse => "",
            (Some(_), _) => " deallocation of ResourceClaim completed,",
            (None, true) => " still not schedulable,",
            (None, false) => " no new claims to deallocate,",
        };
        let preemption = match self.check_eligible_to_preempt(refusals) {
            Ok(()) => self.preempt(refusals, spare_cordoned),
            Err(error) => {
                // A pod that may not preempt now keeps the nomination that it has.
                let nominated = self.snapshot.nomination(&self.pod.key);
                failure.nominated = nominated.map(|host| host.name().into());
                Err(error)
            }
        };
        match preemption {
            Ok(preemption) => {
                failure.nominated = Some(preemption.host.name().into());
                failure.victims = preemption
                    .victims
                    .iter()
                    .map(|pod| (pod.key.clone(), pod.uid.clone()))
                    .collect();
                if self.snapshot.release.is_at_least(Minor::V1_37) {
                    failure.message += &format!(
                        " preemption: found a potential placement for pod on node {}, \
                         preempting {} victims",
                        preemption.host.name(),
                        failure.victims.len()
                    );
                }
            }
            Err(why) => failure.message += &format!("{devices} preemption: {why}"),
        }
        failure
    }
}
