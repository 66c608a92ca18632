//! Faults of objects that look healthy: their next pod will fail, their pods keep restarting, or they
//! work only in part. Each is a warning.

use skeg_client::resources::{CRON_JOBS, PERSISTENT_VOLUME_CLAIMS, SECRETS, SERVICE_ACCOUNTS};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::all_containers;
use skeg_object::{Time, Value};
use skeg_scheduler::{Candidate, decide};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{DaemonSet, Deployment};
use skeg_schema::api::batch::v1::CronJob;
use skeg_schema::api::core::v1::{Pod, PodTemplateSpec, Service};
use skeg_schema::api::networking::v1::Ingress;

use super::missing_config::missing_for_new_pod;
use super::{scheduling, services};
use crate::objects::{is_active, is_terminating, node_name};
use crate::report::{Code, Finding, ObjectRef, Severity, listed, shell_quoted};
use crate::world::World;

/// A restart is forgotten after so many seconds.
const RESTART_MEMORY: i64 = 3600;
/// So many restarts are no accident.
const MANY_RESTARTS: i64 = 3;
/// The fields of a pod's spec that decide where it fits, and that no controller adds to.
const PLACING_FIELDS: [&str; 4] = [
    "affinity",
    "containers",
    "nodeSelector",
    "topologySpreadConstraints",
];

/// All such faults of an object about which `why` has found nothing worse.
pub(crate) fn review(world: &World, object: &Value) -> Vec<Finding> {
    match (object.api_version(), object.kind()) {
        ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch/v1", "CronJob") => {
            let idle = wants_no_pod(object).map(|why| {
                world.finding(
                    Code::Paused,
                    object,
                    format_args!("It has no pod, as {why}."),
                )
            });
            idle.into_iter().chain(unmet_need(world, object)).collect()
        }
        ("v1", "Node") => Vec::from_iter(pressure(world, object)),
        (_, "Ingress") => weak_links(world, object),
        _ => Vec::new(),
    }
}

/// Why a workload wants no pod at all, if so, as the end of a sentence.
pub(crate) fn wants_no_pod(workload: &Value) -> Option<&'static str> {
    match workload.kind() {
        "DaemonSet"
            if DaemonSet::of(workload)
                .status()
                .desired_number_scheduled()
                .get()
                == 0 =>
        {
            Some("no node matches its selector, affinity and tolerations")
        }
        _ if Deployment::of(workload).spec().replicas().opt() == Some(0) => {
            Some("it is scaled to zero")
        }
        _ => None,
    }
}

pub(crate) fn template_of(workload: &Value) -> PodTemplateSpec<'_> {
    if workload.kind() == CRON_JOBS.kind {
        CronJob::of(workload)
            .spec()
            .job_template()
            .spec()
            .template()
    } else {
        // The other kinds have their templates in the same place.
        Deployment::of(workload).spec().template()
    }
}

/// Reports a workload whose next pod needs an object that is missing, or is being deleted.
pub(crate) fn unmet_need(world: &World, workload: &Value) -> Option<Finding> {
    let spec = template_of(workload).spec();
    let namespace = workload.namespace();
    let claims = spec.volumes().iter().map(|it| {
        (
            PERSISTENT_VOLUME_CLAIMS,
            it.persistent_volume_claim().claim_name().get(),
        )
    });
    let needed = claims.chain([(SERVICE_ACCOUNTS, spec.service_account_name().get())]);
    let mut needed = needed
        .filter(|(_, name)| !name.is_empty())
        .map(|(resource, name)| ObjectRef::named(resource, namespace, name));
    let is_gone = |it: &ObjectRef| world.lacks(it) || world.find(it).is_some_and(is_terminating);
    let pull_secrets = spec.image_pull_secrets().iter();
    let mut pull_secrets =
        pull_secrets.map(|it| ObjectRef::named(SECRETS, namespace, it.name().get()));

    let cause = if let Some(missing) = missing_for_new_pod(world, namespace, spec) {
        format!("Its next pod would not start, for want of {missing}.")
    } else if let Some(missing) = needed.find(is_gone) {
        format!("Its next pod would not start, for want of {missing}.")
    } else {
        let missing = pull_secrets.find(is_gone)?;
        format!("Its next pod may not get its image, for want of {missing}.")
    };
    let fix = "Keep what it needs, or correct the reference to it.";
    Some(
        world
            .finding(Code::NextPodFails, workload, cause)
            .with_fix(fix),
    )
}

/// Reports a workload whose next pod would fit on no node, even in the place of one that it has.
pub(crate) fn unplaceable(world: &World, workload: &Value) -> Option<Finding> {
    let mut pods = world.pods_of(workload).into_iter();
    let pod = pods.find(|pod| is_active(pod) && !node_name(pod).is_empty())?;
    let template = template_of(workload).spec().to_value();
    world.reschedule(pod, None, |unplaced, snapshot| {
        let mut next = unplaced.clone();
        for field in PLACING_FIELDS {
            next.entry("spec").set(field, &template[field]);
        }
        let mut random = fastrand::Rng::with_seed(0);
        let failure = decide(&Candidate::new(&next), snapshot, world.profile, &mut random).err()?;
        let finding = world.finding(
            Code::NextPodFails,
            workload,
            "Its next pod would fit on no node.",
        );
        // With victims, preemption would make room.
        failure
            .victims
            .is_empty()
            .then(|| scheduling::with_unfit_nodes(world, finding, &next, snapshot))
    })
}

/// Reports a pod that is ready again, but has lately run out of memory or crashed often.
pub(crate) fn restarts(world: &World, pod: &Value) -> Option<Finding> {
    if !conditions::holds(pod, "Ready") || !is_active(pod) {
        return None;
    }
    Pod::of(pod)
        .status()
        .container_statuses()
        .iter()
        .find_map(|container| {
            let exit = container.last_state().terminated().present()?;
            let time = exit
                .finished_at()
                .opt()
                .filter(|time| Time::now() < time.plus_seconds(RESTART_MEMORY))?;
            let name = container.name().get();
            let count = container.restart_count().get();
            let (what, fix) = if exit.reason() == "OOMKilled" {
                (
                    "ran out of memory".to_owned(),
                    "Raise its memory limit.".to_owned(),
                )
            } else if count >= MANY_RESTARTS {
                let logs = world.commands.on(pod, "logs");
                let fix = format!("Read its log: {logs} -c {} --previous", shell_quoted(name));
                (format!("exited with {}", exit.exit_code().get()), fix)
            } else {
                return None;
            };
            let cause = format!(
                "The container {name} {what} at {time}, and has been restarted {count} times."
            );
            Some(world.finding(Code::PodRestarting, pod, cause).with_fix(fix))
        })
}

/// Reports a node that is ready, but takes no new pods and may evict some.
pub(crate) fn pressure(world: &World, node: &Value) -> Option<Finding> {
    let types = [
        "DiskPressure",
        "MemoryPressure",
        "NetworkUnavailable",
        "PIDPressure",
    ];
    let holding = listed(types.into_iter().filter(|it| conditions::holds(node, it)));
    let finding = world.finding(
        Code::NodeNotReady,
        node,
        format_args!("It has the condition {holding}."),
    );
    (!holding.is_empty()).then(|| finding.with_severity(Severity::Warning))
}

/// What a Service or an Ingress names in vain, though that need not break it.
pub(crate) fn weak_links(world: &World, object: &Value) -> Vec<Finding> {
    let (code, causes) = match (object.api_version(), object.kind()) {
        ("v1", "Service") => (Code::NoEndpoints, undeclared_ports(world, object)),
        ("networking.k8s.io/v1", "Ingress") => (Code::RouteBroken, missing_supports(world, object)),
        _ => return Vec::new(),
    };
    let findings = causes
        .into_iter()
        .map(|cause| world.finding(code, object, cause));
    findings
        .map(|finding| finding.with_severity(Severity::Warning))
        .collect()
}

/// A program may listen on a port that its pod does not declare, but that is unusual if it declares others.
fn undeclared_ports(world: &World, service: &Value) -> Vec<String> {
    let pods = services::selected_pods(world, service);
    let containers = pods
        .iter()
        .flat_map(|pod| all_containers(Pod::of(pod).spec()));
    let declared: Vec<_> = containers
        .flat_map(|it| it.ports())
        .map(|port| port.container_port().get())
        .collect();
    let targets = Service::of(service)
        .spec()
        .ports()
        .iter()
        .filter_map(|port| port.target_port().value()?.as_int());
    let undeclared = targets.filter(|port| !declared.is_empty() && !declared.contains(port));
    undeclared
        .map(|port| format!("Its targetPort {port} is not among the ports that its pods declare."))
        .collect()
}

fn missing_supports(world: &World, ingress: &Value) -> Vec<String> {
    let spec = Ingress::of(ingress).spec();
    let certificates = spec
        .tls()
        .iter()
        .map(|tls| ObjectRef::named(SECRETS, ingress.namespace(), tls.secret_name().get()));
    let class = ObjectRef {
        kind: "IngressClass".into(),
        namespace: "".into(),
        name: spec.ingress_class_name().get().into(),
        ..ObjectRef::of(ingress)
    };
    let missing = certificates
        .chain([class])
        .filter(|it| !it.name.is_empty() && world.lacks(it));
    missing
        .map(|it| format!("It names the {it}, which does not exist."))
        .collect()
}
