//! What keeps a pod from being evicted, or a node from being drained.

use itertools::Itertools;
use skeg_client::resources::{POD_DISRUPTION_BUDGETS, PODS};
use skeg_object::Value;
use skeg_scheduler::{Attempt, Candidate, Profile, cordon_toleration, decide};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut};
use skeg_schema::api::policy::v1::PodDisruptionBudget;
use skeg_subresources::pods::{budget_covers, check_eviction};

use super::placement::on_cordoned_node;
use super::{deletion, pending, readiness};
use crate::report::{Code, Finding, Subject, counted, listed, quoted};
use crate::world::{World, controller_of, has_ended, is_deleted, is_fixture, node_name};

const RELAX: &str =
    "Run more replicas than it needs, or lower minAvailable or raise maxUnavailable";

pub(crate) fn explain(world: &World, node: &Value) -> Vec<Finding> {
    let on_node = world
        .all(PODS)
        .filter(|pod| node_name(pod) == node.name() && !is_fixture(pod));
    let (leaving, staying): (Vec<_>, Vec<_>) = on_node.partition(|pod| is_deleted(pod));
    let running: Vec<_> = staying.into_iter().filter(|pod| !has_ended(pod)).collect();
    let mut findings = Vec::from_iter(readiness::unready_node(node));
    if findings.is_empty() {
        findings.extend(
            leaving
                .into_iter()
                .flat_map(|pod| deletion::explain(world, pod)),
        );
    }
    findings.extend(obstacles(world, &running));
    findings.extend(needed_flags(node, &running));
    findings.extend(homeless(world, node, running));
    findings
}

/// The budgets that refuse to let these pods go, and the tolerations that bring them back.
pub(crate) fn obstacles(world: &World, pods: &[&Value]) -> Vec<Finding> {
    let pods = pods
        .iter()
        .copied()
        .filter(|pod| !is_fixture(pod) && !is_deleted(pod) && !has_ended(pod));
    let refused = pods
        .clone()
        .filter(|pod| check_eviction(pod, world.budgets_beside(pod)).is_err())
        .map(|pod| {
            (
                world
                    .budgets_beside(pod)
                    .filter(|budget| budget_covers(budget, pod))
                    .map(Subject::of)
                    .collect_vec(),
                pod,
            )
        });
    let refused = refused
        .into_group_map()
        .into_iter()
        .sorted_by(|one, other| one.0.cmp(&other.0));
    let budgets = refused.filter_map(|(budgets, pods)| {
        blocking(world.find(budgets.first()?)?, &budgets[1..], &pods)
    });
    budgets
        .chain(
            pods.filter_map(|pod| on_cordoned_node(world, pod).or_else(|| returning(world, pod))),
        )
        .collect()
}

/// Those of a workload, a pod or a budget that do not pass with time. They hold for pods without a
/// node too.
pub(crate) fn lasting_obstacles(world: &World, object: &Value) -> Vec<Finding> {
    let mut pods = match object.kind() == POD_DISRUPTION_BUDGETS.kind {
        true => {
            let candidates = world.labelled(
                PODS,
                object.namespace(),
                &object["spec"]["selector"]["matchLabels"],
            );
            candidates
                .into_iter()
                .filter(|pod| budget_covers(object, pod))
                .collect()
        }
        false => world.pods_of(object),
    };
    pods.retain(|pod| !is_fixture(pod) && !is_deleted(pod) && !has_ended(pod));
    let budgets = pods.iter().map(|pod| {
        world
            .budgets_beside(pod)
            .filter(|budget| budget_covers(budget, pod))
            .collect_vec()
    });
    let budgets = budgets.filter_map(|budgets| match &budgets[..] {
        [] => None,
        [only] => hopeless_budget(only),
        [first, rivals @ ..] => Some(overlap(
            first,
            rivals.iter().map(|rival| Subject::of(rival)),
        )),
    });
    let own_pods = pods
        .iter()
        .filter(|_| object.kind() != POD_DISRUPTION_BUDGETS.kind);
    budgets
        .chain(own_pods.filter_map(|pod| returning(world, pod)))
        .collect()
}

fn overlap(budget: &Value, rivals: impl Iterator<Item = Subject>) -> Finding {
    let cause = format!(
        "It covers the same pods as {}, and a pod under two budgets is never evicted.",
        listed(rivals)
    );
    Finding::new(Code::BudgetBlocksDrain, budget, cause)
        .fixed_by("Delete one of them, or narrow its selector.")
}

fn blocking(budget: &Value, rivals: &[Subject], pods: &[&Value]) -> Option<Finding> {
    let status = PodDisruptionBudget::of(budget).status();
    let needed = status.desired_healthy().get();
    let healthy = status.current_healthy().get();
    let finding = |cause: String| Finding::new(Code::BudgetBlocksDrain, budget, cause);
    let finding = if !rivals.is_empty() {
        overlap(budget, rivals.iter().cloned())
    } else if let Some(hopeless) = hopeless_budget(budget) {
        hopeless
    } else if healthy < status.expected_pods().get() {
        finding(format!("It allows no eviction now: it needs {needed} healthy pods, and has {healthy} of {}.", status.expected_pods().get()))
            .fixed_by("Mend the pods that are not ready. With unhealthyPodEvictionPolicy: AlwaysAllow, those at least can be evicted.")
    } else {
        let said = skeg_kinds::conditions::find(budget, "DisruptionAllowed")
            .map(|condition| condition["message"].text());
        finding("It allows no eviction now.".to_owned()).shown_by(said)
    };
    let nodes = listed(pods.iter().map(|pod| node_name(pod)).sorted().dedup());
    Some(finding.shown_by([format!(
        "It holds {} on {nodes}.",
        listed(pods.iter().map(|pod| pod.name()))
    )]))
}

/// One that would allow no eviction even if all its pods were healthy.
pub(crate) fn hopeless_budget(budget: &Value) -> Option<Finding> {
    let status = PodDisruptionBudget::of(budget).status();
    let needed = status.desired_healthy().get();
    let pods = status.expected_pods().get();
    (1..=needed).contains(&pods).then(|| {
        let pods = counted(pods as usize, "pod");
        let cause = format!("It never allows an eviction, so a drain waits for ever: it needs {needed} of its {pods}.");
        let fix = format!("{RELAX}: {}", Subject::of(budget).kubectl("edit"));
        Finding::new(Code::BudgetBlocksDrain, budget, cause).fixed_by(fix)
    })
}

/// If the pod's replacement could be put on the node that it is drained from.
pub(crate) fn returning(world: &World, pod: &Value) -> Option<Finding> {
    let toleration = cordon_toleration(Pod::of(pod).spec())
        .filter(|_| controller_of(pod).is_some() && !is_fixture(pod))?;
    let node = node_name(pod);
    let can_return = world.node_of(pod).is_none()
        || world.reschedule(pod, true, |new, snapshot| {
            let candidate = Candidate::new(new);
            let fits = |attempt: Attempt<'_>| {
                snapshot
                    .host(node)
                    .is_some_and(|host| attempt.filter(host).is_ok())
            };
            match world.profile {
                Profile::Upstream => Attempt::new(&candidate, snapshot).is_ok_and(fits),
                Profile::Skeg => decide(
                    &candidate,
                    snapshot,
                    Profile::Skeg,
                    &mut fastrand::Rng::with_seed(0),
                )
                .is_ok_and(|it| it.node == node),
            }
        });
    can_return.then(|| comes_back(world, pod, &toleration.to_value()))
}

fn comes_back(world: &World, pod: &Value, toleration: &Value) -> Finding {
    let node = Some(node_name(pod))
        .filter(|node| !node.is_empty())
        .unwrap_or("its node");
    let cause = format!(
        "It can come back to {node} during a drain, as its toleration {toleration} also tolerates the cordon."
    );
    narrower_tolerations(world.finding(Code::ReturnsAfterDrain, pod, cause))
}

pub(super) fn narrower_tolerations(finding: Finding) -> Finding {
    let fix = format!(
        "Tolerate only the taints that it needs, each by its key: {}",
        finding.root().kubectl("edit")
    );
    finding.fixed_by(fix)
}

fn needed_flags(node: &Value, pods: &[&Value]) -> Option<Finding> {
    type Test = fn(&Value) -> bool;
    let flags: [(&str, &str, Test); 2] = [
        ("--force", "nothing would replace them", |pod| {
            controller_of(pod).is_none()
        }),
        (
            "--delete-emptydir-data",
            "their emptyDir volumes would be lost",
            |pod| {
                Pod::of(pod)
                    .spec()
                    .volumes()
                    .iter()
                    .any(|volume| volume.empty_dir().is_set())
            },
        ),
    ];
    let needed = flags.into_iter().filter_map(|(flag, why, needs)| {
        let pods = listed(
            pods.iter()
                .filter(|pod| needs(pod))
                .map(|pod| skeg_client::Key::of(pod)),
        );
        (!pods.is_empty()).then(|| (flag, format!("{pods}, as {why}")))
    });
    let (flags, reasons): (Vec<_>, Vec<_>) = needed.unzip();
    let finding = Finding::new(
        Code::DrainNeedsFlag,
        node,
        format_args!("kubectl drain refuses {}.", reasons.join("; and ")),
    );
    let fix = format!(
        "If that is acceptable: kubectl drain {} --ignore-daemonsets {}",
        quoted(node.name()),
        flags.join(" ")
    );
    (!flags.is_empty()).then(|| finding.fixed_by(fix))
}

/// Each replacement takes its room before the next is tried.
fn homeless(world: &World, node: &Value, mut pods: Vec<&Value>) -> Vec<Finding> {
    pods.retain(|pod| controller_of(pod).is_some());
    world.reschedule_all(&pods, Some(node), |replacements, snapshot| {
        let mut findings = Vec::new();
        let mut random = fastrand::Rng::with_seed(0);
        for mut pod in replacements {
            match decide(&Candidate::new(&pod), snapshot, world.profile, &mut random) {
                Ok(placement) => {
                    PodMut::of(&mut pod).spec().node_name().set(placement.node);
                    snapshot.insert(&pod);
                }
                Err(failure) if !failure.victims.is_empty() => {}
                Err(_) => {
                    let cause = "Its replacement would stay pending, as no other node fits.";
                    findings.push(pending::no_fit(
                        world,
                        world.finding(Code::NowhereToGo, &pod, cause),
                        &pod,
                        snapshot,
                    ));
                }
            }
        }
        findings
    })
}
