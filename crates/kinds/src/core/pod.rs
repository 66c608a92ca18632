//! The strategy of Pods, and the rules of the pod templates inside other kinds.
//!
//! Validation starts in `spec`, which calls `containers`, `volumes`, `security` and `scheduling`.
//! Updates are checked in `update`, `status` and `resize`. The public modules answer questions
//! about a pod for admission, authorization and the scheduler.

mod containers;
mod defaults;
mod environment;
mod gated;
mod groups;
mod legacy_volumes;
mod mounts;
mod pod_level;
mod probes;
mod projections;
pub mod references;
mod requirements;
mod resize;
pub mod resources;
pub mod restarts;
mod scheduling;
mod security;
mod spec;
mod status;
mod status_resources;
mod table;
mod update;
mod volumes;
mod warnings;
mod windows;

use skeg_object::{Errors, Path, Str, Time, Value, Warning, value};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    Container, Pod, PodMut, PodSpec, PodTemplateSpec, PodTemplateSpecMut,
};

pub(crate) use self::defaults::default_volume_source;
pub(crate) use self::legacy_volumes::{require, validate_iscsi_interface, validate_shared_sources};
pub(crate) use self::requirements::validate_overhead;
pub(crate) use self::scheduling::{Comparisons, TAINT_EFFECTS, validate_tolerations};
use self::spec::Options;
pub(crate) use self::table::{container_columns, container_names, images};
pub(crate) use self::volumes::{validate_csi_driver_name, validate_one_source, without_backsteps};
use crate::check::Check;
use crate::metadata::{validate_annotations, validate_labels};
use crate::strategy::restore;
use crate::table::{Column, Row};
use crate::{Ownable, Strategy, Traits, Write};

/// The annotation of a mirror pod, which stands for a static pod that a kubelet runs from a file.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

fn is_mirror(pod: Pod<'_>) -> bool {
    pod.metadata().annotations().contains_key(MIRROR_ANNOTATION)
}

/// The init, regular and ephemeral containers, in that order.
pub fn all_containers(spec: PodSpec<'_>) -> impl Iterator<Item = Container<'_>> + Clone {
    spec.init_containers()
        .iter()
        .chain(spec.containers())
        .chain(spec.ephemeral_containers().iter().map(View::cast))
}

/// Whether an init container is a sidecar, which keeps running beside the regular containers.
pub fn is_sidecar(container: Container<'_>) -> bool {
    container.restart_policy() == "Always"
}

pub(crate) fn default_template(mut template: PodTemplateSpecMut<'_>, release: Release) {
    if !release.is_at_least(Minor::V1_37) {
        drop_init_container_annotations(template.raw());
    }
    defaults::default_spec(template.spec(), release);
}

/// Drops the fields of disabled feature gates from a pod template. `keys` is the path to the
/// template, in both the new and the old object.
pub(crate) fn prepare_template(object: &mut Value, write: &Write<'_>, keys: &[&str]) {
    let old = write.old.and_then(|old| old.at(keys)?.get("spec"));
    let Some(template) = keys
        .iter()
        .try_fold(object, |value, key| value.get_mut(key))
    else {
        return;
    };
    drop_init_container_annotations(template);
    if let Some(spec) = template.get_mut("spec") {
        gated::drop_from_spec(spec, old, write.release);
    }
}

/// Removes the annotations that held init containers before there was a field for them, from a pod
/// or a template. Before 1.37 that happens on decoding, so that no field manager owns them.
fn drop_init_container_annotations(pod: &mut Value) {
    let annotations = pod
        .get_mut("metadata")
        .and_then(|metadata| metadata.get_mut("annotations"));
    let Some(annotations) = annotations else {
        return;
    };
    for key in [
        "pod.alpha.kubernetes.io/init-containers",
        "pod.alpha.kubernetes.io/init-container-statuses",
        "pod.beta.kubernetes.io/init-containers",
        "pod.beta.kubernetes.io/init-container-statuses",
    ] {
        annotations.remove(key);
    }
}

pub(crate) fn validate_template(
    template: PodTemplateSpec<'_>,
    write: &Write<'_>,
    errors: &mut Errors,
) {
    let metadata = template.metadata();
    let spec = template.spec();
    errors.relocated(
        metadata,
        || template.path(),
        |errors| {
            validate_labels(metadata.labels(), errors);
            validate_annotations(metadata.annotations(), errors);
            spec::validate_annotations(metadata.annotations(), spec, write.release, errors);
        },
    );
    spec::validate(spec, Options::for_template(write), errors);
    security::validate_against_annotations(metadata.annotations(), spec, errors);
    errors.forbidden(
        spec.ephemeral_containers(),
        "ephemeral containers not allowed in pod template",
    );
}

pub(crate) fn warn_about_template(template: PodTemplateSpec<'_>, warnings: &mut Vec<Warning>) {
    warnings::collect(template, true, warnings);
}

pub(crate) struct Pods;

impl Strategy for Pods {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            returns_deleted: true,
            is_compressed_in_memory: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        defaults::default_pod_spec(PodMut::of(object).spec(), release);
        self.default_except_spec(object, release);
    }

    fn default_except_spec(&self, object: &mut Value, release: Release) {
        if !release.is_at_least(Minor::V1_37) {
            drop_init_container_annotations(object);
        }
        defaults::default_status(PodMut::of(object).status());
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let release = write.release;
        drop_init_container_annotations(object);
        let Some(old) = write.old else {
            gated::drop_from_spec(object.entry("spec"), None, release);
            return prepare_new(object, release);
        };
        match write.subresource {
            "status" => return status::prepare(object, old, release),
            "ephemeralcontainers" => {
                let mut proposed = reset_to_old(object, old);
                let added = PodMut::of(&mut proposed)
                    .spec()
                    .ephemeral_containers()
                    .take();
                PodMut::of(object)
                    .spec()
                    .ephemeral_containers()
                    .set_raw(added);
            }
            "resize" => resize::prepare(object, old, release),
            _ => {
                pod_level::keep_if_omitted(PodMut::of(object).spec(), Pod::of(old).spec(), release)
            }
        }
        gated::drop_from_spec(object.entry("spec"), Some(&old["spec"]), release);
    }

    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        !Pod::of(object).spec().same(Pod::of(old).spec())
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let pod = Pod::of(object);
        let old = write.old.map(Pod::of);
        let refusal = old.and_then(|old| match write.subresource {
            "resize" => resize::why_forbidden(old, write.release),
            "ephemeralcontainers" => {
                is_mirror(old).then_some("static pods do not support ephemeral containers")
            }
            _ => None,
        });
        if let Some(why) = refusal {
            // The error is about the whole request, so `[]` stands in for a field's path.
            return errors.push(Path::from("[]").forbidden(why));
        }
        if let Some(old) = old {
            update::validate_annotations(pod, old, errors);
        }
        if !write.is_status() {
            spec::validate_pod(pod, Options::for_pod(write), errors);
        }
        match (old, write.subresource) {
            (None, _) => spec::validate_new(pod, errors),
            (Some(old), "status") => status::validate(pod, old, write.release, errors),
            (Some(old), "ephemeralcontainers") => update::validate_ephemeral(pod, old, errors),
            (Some(old), "resize") => resize::validate(pod, old, write.release, errors),
            (Some(old), _) => update::validate(pod, old, errors),
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write.old.is_none() {
            crate::metadata::warn_about_name_in_hostnames(object, warnings);
            warnings::collect(Pod::of(object).cast(), false, warnings);
        } else if write.is_status() {
            status::warn(Pod::of(object).status(), warnings);
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        match subresource {
            "status" => Some(Ownable::AllBut(&[
                "spec",
                "metadata.deletionTimestamp",
                "metadata.ownerReferences",
            ])),
            "ephemeralcontainers" => Some(Ownable::Only(&["spec.ephemeralContainers"])),
            _ => None,
        }
    }

    fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        let pod = Pod::of(object);
        let runs = pod.spec().node_name().is_set()
            && !matches!(pod.status().phase().get(), "Failed" | "Succeeded");
        Some(if runs {
            requested.unwrap_or(pod.spec().termination_grace_period_seconds().get())
        } else {
            0
        })
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        match field {
            "spec.host" => Some("spec.nodeName"),
            "spec.nodeName"
            | "spec.restartPolicy"
            | "spec.schedulerName"
            | "spec.serviceAccountName"
            | "spec.hostNetwork"
            | "status.phase"
            | "status.podIP"
            | "status.podIPs"
            | "status.nominatedNodeName" => Some(field),
            _ => None,
        }
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let spec = Pod::of(object).spec();
        let status = Pod::of(object).status();
        crate::strategy::fields([
            (
                "spec.hostNetwork",
                if spec.host_network().get() {
                    "true"
                } else {
                    "false"
                },
            ),
            ("spec.nodeName", spec.node_name().get()),
            ("spec.restartPolicy", spec.restart_policy().get()),
            ("spec.schedulerName", spec.scheduler_name().get()),
            ("spec.serviceAccountName", spec.service_account_name().get()),
            (
                "status.nominatedNodeName",
                status.nominated_node_name().get(),
            ),
            ("status.phase", status.phase().get()),
            ("status.podIP", status.pod_ip().get()),
        ])
    }

    fn columns(&self) -> Vec<Column> {
        table::columns()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row(object, now)
    }
}

/// Gives a new pod its pod-level defaults and its initial status, merges `matchLabelKeys` into its selectors, and turns
/// AppArmor annotations into fields.
fn prepare_new(object: &mut Value, release: Release) {
    pod_level::default_after_admission(PodMut::of(object).spec(), release);
    let spec = Pod::of(object).spec();
    let mut status =
        value!({"phase": "Pending", "qosClass": (resources::qos_class_in(spec, release))});
    if !spec.scheduling_gates().is_empty() {
        let message = "Scheduling is blocked due to non-empty scheduling gates";
        let gated = value!({
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": message,
            "lastTransitionTime": (Time::now()),
        });
        status.set("conditions", vec![gated]);
    }
    object.set("status", status);
    scheduling::merge_label_keys(PodMut::of(object), release);
    security::adopt_apparmor_annotations(PodMut::of(object));
}

/// Resets `object` to `old`, except for its `managedFields`, and returns what the client proposed.
/// A subresource then copies over the few fields that it may change.
fn reset_to_old(object: &mut Value, old: &Value) -> Value {
    let proposed = std::mem::replace(object, old.clone());
    restore(
        object.entry("metadata"),
        &proposed["metadata"],
        "managedFields",
    );
    proposed
}
