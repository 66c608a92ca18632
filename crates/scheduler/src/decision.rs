//! Where a pod goes, or why it stays pending.

use skeg_client::Key;
use skeg_object::Str;
use skeg_schema::View;

use crate::reasons::{Reason, Topics, summary};
use crate::rules::devices::{DeviceClaim, Reservation};
use crate::rules::volumes::Binding;
use crate::{Attempt, Candidate, Host, Profile, Snapshot};

/// In a smaller cluster every node is scored.
const MIN_SAMPLE: usize = 100;

pub type Decision = Result<Placement, Failure>;

#[derive(Debug)]
pub struct Placement {
    pub node: Str,
    /// Set if the node is cordoned, and was taken for want of another.
    pub warning: Option<String>,
    pub(crate) volumes: Vec<Binding>,
    pub(crate) devices: Vec<Reservation>,
}

#[derive(Debug, Default)]
pub struct Failure {
    pub message: String,
    /// The node on which room is kept for the pod.
    pub nominated: Option<Str>,
    /// The pods that must leave that node, each with its uid.
    pub victims: Vec<(Key, Str)>,
    /// A claim whose devices are on the wrong nodes.
    pub(crate) release: Option<Box<DeviceClaim>>,
    pub(crate) awaits: Topics,
}

/// How many fitting nodes are enough to choose from.
fn sample_size(nodes: usize) -> usize {
    MIN_SAMPLE.max(nodes * 50_usize.saturating_sub(nodes / 125).max(5) / 100)
}

/// `random` says where the search starts, and breaks ties.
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
            awaits: Topics::NODES,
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

    // A pod that room was made for, or that names its one node, needs no search.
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
    let enough = sample_size(nodes);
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
        .map(|(host, score)| (host, (score.total(), random.u32(..))));
    match ranked.max_by_key(|(_, rank)| *rank) {
        Some((host, _)) => Ok(attempt.placement(host, is_last_resort(host))),
        None => Err(attempt.failure(&refusals, spare_cordoned)),
    }
}

impl<'a> Attempt<'a> {
    fn placement(&self, host: &Host, is_last_resort: bool) -> Placement {
        let warning = self.wishes.cordon_toleration.filter(|_| is_last_resort).map(|toleration| {
            let node = host.name();
            let toleration = toleration.to_value();
            format!("Node {node} is cordoned, but no other node fits, and the toleration {toleration} allows it")
        });
        let volumes = self.storage.bindings(host);
        let devices = self.devices.reservations(host);
        Placement {
            node: host.name().into(),
            warning,
            volumes,
            devices,
        }
    }

    fn failure(&self, refusals: &[(&'a Host, Vec<Reason>)], spare_cordoned: bool) -> Failure {
        let reasons = || refusals.iter().flat_map(|(_, reasons)| reasons);
        let awaits = reasons().fold(Topics::NODES, |all, reason| all | reason.awaits());
        let mut failure = Failure {
            message: summary(refusals.len(), reasons()),
            awaits,
            ..Failure::default()
        };

        let lacks_devices = |reasons: &[Reason]| {
            reasons
                .iter()
                .any(|reason| reason.awaits().overlap(Topics::DEVICES))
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
        let devices = match (&failure.release, self.devices.is_needed()) {
            (Some(_), _) => "deallocation of ResourceClaim completed",
            (None, true) => "still not schedulable",
            (None, false) => "no new claims to deallocate",
        };
        let preemption = match self.restraint(refusals) {
            Some(restraint) => {
                failure.nominated = self
                    .snapshot
                    .nomination(&self.pod.key)
                    .map(|host| host.name().into());
                Err(restraint.to_owned())
            }
            None => self.preempt(refusals, spare_cordoned),
        };
        match preemption {
            Ok(preemption) => {
                failure.nominated = Some(preemption.host.name().into());
                failure.victims = preemption
                    .victims
                    .iter()
                    .map(|pod| (pod.key.clone(), pod.uid.clone()))
                    .collect();
            }
            Err(why) => failure.message += &format!(" {devices}, preemption: {why}"),
        }
        failure
    }
}
