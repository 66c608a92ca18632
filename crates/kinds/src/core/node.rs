//! The strategy of Nodes.

use std::collections::{BTreeSet, HashSet};

use skeg_object::{Errors, Path, Str, Time, Value, Warning, json, names, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1::{Node, NodeCondition, NodeMut, NodeSpec, NodeStatus, Taint};
use skeg_schema::{List, Text, View};

use super::pod::TAINT_EFFECTS;
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Releases, Row};
use crate::{Strategy, Traits, Write, amounts, conditions, gates, net};

const AVOID_PODS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/preferAvoidPods";
const TAINTS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/taints";

/// The fields of the removed `DynamicKubeletConfig` feature.
const DYNAMIC_KUBELET_CONFIG: [&str; 2] = ["spec.configSource", "status.config"];

const NODE_DECLARED_FEATURES: Gate =
    Gate(Feature::NodeDeclaredFeatures, &["status.declaredFeatures"]);
const SUPPLEMENTAL_GROUPS_POLICY: Gate =
    Gate(Feature::SupplementalGroupsPolicy, &["status.features"]);
const RESIZE_PREEMPTION: Gate = Gate(
    Feature::InPlacePodVerticalScalingSchedulerPreemption,
    &["spec.podPreemptionPolicy"],
);

pub(crate) struct Nodes;

impl Strategy for Nodes {
    fn traits(&self) -> Traits {
        // A kubelet sends its status when it registers its Node.
        Traits {
            status_on_create: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut node = NodeMut::of(object);
        let mut status = node.status();
        amounts::round(status.capacity());
        amounts::round(status.allocatable());
        if let Some(capacity) = status
            .view()
            .capacity()
            .value()
            .filter(|_| !status.view().allocatable().is_set())
            .cloned()
        {
            status.allocatable().set(capacity);
        }
        // `podCIDR` must equal the first of `podCIDRs`. If they differ, the client is an older one
        // that knows only `podCIDR`, so that one wins.
        let mut spec = node.spec();
        match (
            spec.view().pod_cidr().opt().map(Value::from),
            spec.view().pod_cidrs().as_slice().first().cloned(),
        ) {
            (Some(single), first) if first.as_ref() != Some(&single) => {
                spec.pod_cidrs().set(vec![single])
            }
            (None, Some(first)) => spec.pod_cidr().set(first),
            _ => {}
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        for field in DYNAMIC_KUBELET_CONFIG {
            gates::drop_unless_stored(&[field], object, write.old);
        }
        SUPPLEMENTAL_GROUPS_POLICY.drop_disabled_fields(object, write.old, write.release);
        RESIZE_PREEMPTION.drop_disabled_fields(object, write.old, write.release);
        // 1.35 lets a write to the status declare features although the gate is off.
        if !write.is_status() || write.release.is_at_least(Minor::V1_36) {
            NODE_DECLARED_FEATURES.drop_disabled_fields(object, write.old, write.release);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let node = Node::of(object);
        validate_taints_annotation(node.metadata().annotations().get(TAINTS_ANNOTATION), errors);
        validate_avoided_pods(
            node.metadata().annotations().get(AVOID_PODS_ANNOTATION),
            errors,
        );
        validate_resources(node.status(), errors);
        validate_declared_features(node.status().declared_features(), errors);
        if !write.is_status() {
            validate_taints(node.spec().taints(), || "metadata.taints".into(), errors);
            validate_pod_cidrs(node.spec().pod_cidrs(), write.release, errors);
            validate_preemption_policy(node.spec(), errors);
            let swap = node.status().node_info().swap();
            errors.relocated(
                swap,
                || "metadata.nodeSwapStatus".into(),
                |errors| errors.positive(swap.capacity()),
            );
        }
        if let Some(old) = write.old {
            validate_update(node, Node::of(old).spec(), write.release, errors);
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write.is_status() {
            return;
        }
        let spec = Node::of(object).spec();
        if spec.external_id().is_set() {
            let field = Path::from("spec.externalID");
            warnings.push(field.warning("is deprecated, and has no effect"));
        }
        for range in spec.pod_cidrs().iter() {
            net::warn_if_ambiguous(range, warnings);
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "spec.unschedulable").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let cordoned = Node::of(object).spec().unschedulable().get();
        crate::strategy::fields([(
            "spec.unschedulable",
            if cordoned { "true" } else { "false" },
        )])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Status", "Whether the node is ready, and takes new pods."),
            Column::text("Roles", "The roles that its labels give it."),
            Column::AGE,
            Column::text("Version", "The version of its kubelet."),
            Column::text("Internal-IP", "Its address inside the cluster.").wide(),
            Column::text("External-IP", "Its address outside the cluster.").wide(),
            Column::text("OS-Image", "Its operating system.").wide(),
            Column::text("Kernel-Version", "The version of its kernel.")
                .wide()
                .only(Releases::Before(Minor::V1_36)),
            Column::text(
                "Kernel-Version",
                "The version of its kernel, and its architecture.",
            )
            .wide()
            .only(Releases::Since(Minor::V1_36)),
            Column::text(
                "Container-Runtime",
                "Its container runtime, with the version.",
            )
            .wide(),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let node = Node::of(object);
        let readiness = match conditions::find(object, "Ready") {
            Some(ready) if NodeCondition::of(ready).status() == "True" => "Ready",
            Some(_) => "NotReady",
            None => "Unknown",
        };
        let roles = node.metadata().labels().strs().filter_map(|(key, value)| {
            key.strip_prefix("node-role.kubernetes.io/")
                .or((key == "kubernetes.io/role").then_some(value))
        });
        let address = |kind| {
            let found = node
                .status()
                .addresses()
                .iter()
                .find(|address| address.r#type() == kind);
            found.map_or("<none>", |address| address.address().get())
        };
        let info = node.status().node_info();
        let kernel = info.kernel_version().opt().unwrap_or("<unknown>");
        let kernel_and_architecture = match info.architecture().get() {
            "" => kernel.to_owned(),
            architecture => format!("{kernel} ({architecture})"),
        };
        table::row![
            object.name(),
            format!(
                "{readiness}{}",
                if node.spec().unschedulable().get() {
                    ",SchedulingDisabled"
                } else {
                    ""
                }
            ),
            table::joined(
                roles
                    .filter(|role| !role.is_empty())
                    .collect::<BTreeSet<_>>(),
                ","
            ),
            table::age(object, now),
            info.kubelet_version().get(),
            address("InternalIP"),
            address("ExternalIP"),
            info.os_image().opt().unwrap_or("<unknown>"),
            kernel,
            kernel_and_architecture,
            info.container_runtime_version()
                .opt()
                .unwrap_or("<unknown>"),
        ]
    }
}

/// Validates taints, and reports errors under `path`. Upstream's paths start with `metadata`,
/// wherever the taints really are.
fn validate_taints(taints: List<'_, Taint<'_>>, path: impl Fn() -> Path, errors: &mut Errors) {
    let mut seen = HashSet::new();
    errors.relocated(taints, path, |errors| {
        for taint in taints {
            errors.format(taint.key(), names::qualified_name);
            errors.format(taint.value(), crate::wording::label_value);
            errors.required_one_of(taint.effect(), TAINT_EFFECTS);
            if !seen.insert((taint.key().get(), taint.effect().get())) {
                errors.push(
                    taint
                        .duplicate()
                        .because("taints must be unique by key and effect pair"),
                );
            }
        }
    });
}

fn validate_taints_annotation(annotation: Text<'_>, errors: &mut Errors) {
    if annotation.is_empty() {
        return;
    }
    let annotations = Path::from("metadata.annotations");
    let mut spec = json::parse(annotation.get().as_bytes())
        .ok()
        .map(|taints| value!({"taints": taints}));
    match spec
        .as_mut()
        .and_then(|spec| NodeSpec::schema().conform(spec).is_ok().then_some(spec))
    {
        Some(spec) => validate_taints(
            NodeSpec::of(spec).taints(),
            || annotations.child(TAINTS_ANNOTATION),
            errors,
        ),
        None => {
            errors.push(annotations.invalid(TAINTS_ANNOTATION, "must be a JSON list of taints"))
        }
    }
}

fn validate_avoided_pods(annotation: Text<'_>, errors: &mut Errors) {
    if annotation.is_empty() {
        return;
    }
    let annotations = Path::from("metadata.annotations");
    let parsed = json::parse(annotation.get().as_bytes())
        .ok()
        .filter(|value| value.is_null() || value.as_map().is_some());
    let Some(parsed) = parsed else {
        return errors.push(
            annotations
                .child("AvoidPods")
                .invalid(AVOID_PODS_ANNOTATION, "must be a JSON object"),
        );
    };
    for (index, entry) in parsed["preferAvoidPods"].items().iter().enumerate() {
        let signature = annotations
            .child(AVOID_PODS_ANNOTATION)
            .index(index)
            .child("PodSignature");
        let owner = &entry["podSignature"]["podController"];
        if owner.is_null() {
            errors.push(signature.required(""));
        } else if owner["controller"].as_bool() != Some(true) {
            errors.push(
                signature
                    .child("PodController.Controller")
                    .invalid(false, "must point to a controller"),
            );
        }
    }
}

fn validate_resources(status: NodeStatus<'_>, errors: &mut Errors) {
    for list in [status.capacity(), status.allocatable()] {
        for (name, amount) in list.iter() {
            errors.relocated(
                amount,
                || list.path().child(name),
                |errors| amounts::validate_amount(name, amount, errors),
            );
        }
    }
}

fn validate_declared_features(features: List<'_, Text<'_>>, errors: &mut Errors) {
    let mut previous = None;
    for feature in features {
        let name = feature.get();

        if previous == Some(name) {
            errors.push(feature.duplicate());
        }
        errors.invalid_if(
            previous > Some(name),
            feature,
            "list must be sorted alphabetically",
        );
        if let Err(why) = feature_name(name) {
            errors.push(feature.invalid(format!("invalid feature name {name:?}: {why}")));
        }
        previous = Some(name);
    }
}

/// Checks a name such as `MyFeature` or `MyFeature/mySubFeature`.
fn feature_name(name: &str) -> Result<(), &'static str> {
    names::ensure(name.len() <= 253, "must be no more than 253 characters")?;
    let is_segment = |segment: &str| {
        segment.starts_with(|first: char| first.is_ascii_alphabetic())
            && segment.chars().all(|letter| letter.is_ascii_alphanumeric())
    };
    names::ensure(
        name.starts_with(|first: char| first.is_ascii_uppercase())
            && name.split('/').all(is_segment),
        "must start with an UpperCamelCase segment, with subsequent segments separated by '/' \
         (e.g., MyFeature or MyFeature/mySubFeature), and contain only alphanumeric characters \
         and slashes",
    )
}

fn validate_preemption_policy(spec: NodeSpec<'_>, errors: &mut Errors) {
    let owners = spec.pod_preemption_policy().disable_resize_preemption();
    errors.max_items(owners, 20);
    errors.unique(owners);
    for owner in owners {
        errors.format(owner, names::qualified_name);
    }
}

fn validate_pod_cidrs(ranges: List<'_, Text<'_>>, release: Release, errors: &mut Errors) {
    for range in ranges.iter() {
        errors.format(range, net::cidr_rule(release));
    }
    net::validate_families(ranges, "CIDR", ranges.strs(), errors);
}

fn validate_update(node: Node<'_>, old: NodeSpec<'_>, release: Release, errors: &mut Errors) {
    let spec = node.spec();
    let why = r#"node updates may not change podCIDR except from "" to valid"#;
    errors.forbidden_change_if(
        !old.pod_cidrs().is_empty() && !spec.pod_cidrs().same(old.pod_cidrs()),
        spec.pod_cidrs(),
        why,
    );
    let provider = spec.provider_id();
    if old.provider_id().is_set() && !provider.same(old.provider_id()) {
        let error = if !release.is_at_least(Minor::V1_37) {
            provider.forbidden(r#"node updates may not change providerID except from "" to valid"#)
        } else if provider.is_set() {
            provider
                .path()
                .invalid(Value::Null, "field cannot be modified once set")
        } else {
            provider
                .path()
                .invalid(Value::Null, "field cannot be cleared once set")
        };
        errors.push(error.immutable());
    }
    errors.forbidden_if(
        !spec.external_id().same(old.external_id()),
        spec.external_id(),
        "may not be updated",
    );
    let mut seen = HashSet::new();
    let addresses = node.status().addresses().iter();
    let repeated =
        addresses.filter(|address| !seen.insert((address.r#type().get(), address.address().get())));
    errors.extend(repeated.map(View::duplicate));
}
