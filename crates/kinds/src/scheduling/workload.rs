//! The strategy of Workloads, which hold the templates for the groups of one job or the like.
//!
//! 1.35 has a list `podGroups`, and 1.36 a list `podGroupTemplates`. Since 1.37 the templates can
//! also form a tree, under `compositePodGroupTemplates`.

use std::collections::HashSet;

use skeg_object::{Errors, Path, Time, Value, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::scheduling::v1alpha1;
use skeg_schema::api::scheduling::v1beta1::{
    CompositePodGroupTemplate as Template, PodGroupSpec, TypedLocalObjectReference, Workload,
    WorkloadSpec,
};
use skeg_schema::{List, Raw, View};

use super::group_spec::{self, Members};
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

const MAX_TEMPLATES: usize = 8;
const MAX_DEPTH: usize = 4;

const COMPOSITE_POD_GROUP: Gate = Gate(Feature::CompositePodGroup, &["compositePodGroupTemplates"]);

pub(crate) struct Workloads;

impl Strategy for Workloads {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let old = write.old.map(|old| &old["spec"]);
        drop_disabled_fields(object.entry("spec"), old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let release = write.release;
        let spec = Workload::of(object).spec();
        let old = write.old.map(|old| Workload::of(old).spec());
        if !release.is_at_least(Minor::V1_36) {
            return validate_first_alpha(spec, old, errors);
        }
        if errors.write_once(spec.controller_ref(), old.map(WorkloadSpec::controller_ref)) {
            validate_controller(spec.controller_ref(), declarative::long_name, errors);
        }
        let leaves = spec.pod_group_templates();
        if !release.is_at_least(Minor::V1_37) {
            errors.required(leaves);
            let old = old.map(|old| old.pod_group_templates().cast());
            if errors.write_once(leaves.cast::<Raw<'_>>(), old) {
                validate_templates(leaves.cast(), None, Members::Pods, release, errors);
            }
            return;
        }
        let members = [
            ("podGroupTemplates", !leaves.is_empty()),
            (
                "compositePodGroupTemplates",
                !spec.composite_pod_group_templates().is_empty(),
            ),
        ];
        errors.union(spec, &members);
        // The spec has the same two lists as a composite template, and so is the tree's root.
        let root: Template<'_> = spec.cast();
        validate_children(root, old.map(View::cast), release, errors);
        validate_tree(root, errors);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::NAME, Column::AGE]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![object.name(), table::age(object, now)]
    }
}

/// Drops the gated fields of the templates under `parent`.
fn drop_disabled_fields(parent: &mut Value, old: Option<&Value>, release: Release) {
    COMPOSITE_POD_GROUP.drop_disabled_fields(parent, old, release);
    for key in ["podGroupTemplates", "compositePodGroupTemplates"] {
        let templates = parent.get_mut(key).and_then(Value::as_list_mut);
        for template in templates.into_iter().flatten() {
            let is_namesake = |other: &&Value| other["name"] == template["name"];
            let old = old.and_then(|old| old[key].items().iter().find(is_namesake));
            group_spec::drop_disabled_fields(template, old, release);
            drop_disabled_fields(template, old, release);
        }
    }
}

fn validate_controller(
    controller: TypedLocalObjectReference<'_>,
    group: names::Rule,
    errors: &mut Errors,
) {
    if controller.is_set() {
        errors.optional_format(controller.api_group(), group);
        errors.required_format(controller.kind(), names::path_segment);
        errors.required_format(controller.name(), names::path_segment);
    }
}

/// A composite template's templates for PodGroups, as ones that have no children.
fn leaves(parent: Template<'_>) -> List<'_, Template<'_>> {
    parent.pod_group_templates().cast()
}

fn validate_children<'a>(
    parent: Template<'a>,
    old: Option<Template<'a>>,
    release: Release,
    errors: &mut Errors,
) {
    validate_templates(
        leaves(parent),
        old.map(leaves),
        Members::Pods,
        release,
        errors,
    );
    let branches = parent.composite_pod_group_templates();
    let old = old.map(Template::composite_pod_group_templates);
    validate_templates(branches, old, Members::Groups, release, errors);
}

fn namesake<'a>(template: Template<'a>, list: List<'a, Template<'a>>) -> Option<Template<'a>> {
    list.iter().find(|other| other.name().same(template.name()))
}

fn validate_templates<'a>(
    templates: List<'a, Template<'a>>,
    old: Option<List<'a, Template<'a>>>,
    members: Members,
    release: Release,
    errors: &mut Errors,
) {
    if templates.len() > MAX_TEMPLATES {
        return errors.push(templates.too_many(MAX_TEMPLATES));
    }
    if let Some(old) = old {
        let errors_before = errors.len();
        for template in templates {
            let is_added = namesake(template, old).is_none();
            errors.forbidden_change_if(is_added, template, "item may not be added");
        }
        let lacks_one = old.iter().any(|old| namesake(old, templates).is_none());
        errors.forbidden_change_if(lacks_one, templates, "item may not be removed");
        if errors.len() > errors_before {
            return;
        }
    }
    errors.unique_by(templates, |template| template.name().get());
    for template in templates {
        let old = old.and_then(|old| namesake(template, old));
        errors.required_format(template.name(), declarative::short_name);
        let spec: PodGroupSpec<'a> = template.cast();
        let old_spec: Option<PodGroupSpec<'a>> = old.map(View::cast);
        let old_policy = old_spec.map(PodGroupSpec::scheduling_policy);
        group_spec::validate_policy(spec.scheduling_policy(), old_policy, members, errors);
        group_spec::validate(spec, old_spec, release, errors);
        validate_children(template, old, release, errors);
    }
}

/// Validates what concerns the whole tree: its depth, and the names and priorities in it.
fn validate_tree(root: Template<'_>, errors: &mut Errors) {
    for branch in root.composite_pod_group_templates() {
        if depth(branch) > MAX_DEPTH {
            let why = format!("maximum template hierarchy depth is {MAX_DEPTH}");
            errors.push(branch.invalid(why));
        }
    }
    let mut priorities = HashSet::new();
    validate_branch(root, &mut HashSet::new(), &mut priorities, errors);
    if priorities.len() > 1 {
        let why = if root.composite_pod_group_templates().is_empty() {
            "detected multiple priority configurations"
        } else {
            "all priority and priorityClassName values must be identical, detected multiple values"
        };
        errors.push(root.path().invalid(Value::Null, why));
    }
}

/// The levels from a composite template down to its deepest templates for PodGroups.
fn depth(branch: Template<'_>) -> usize {
    let below = branch.composite_pod_group_templates().iter().map(depth);
    1 + below.max().unwrap_or(1)
}

/// Checks that no template under `parent` has a name from another list, and notes each priority.
fn validate_branch<'a>(
    parent: Template<'a>,
    names: &mut HashSet<&'a str>,
    priorities: &mut HashSet<(&'a str, Option<i64>)>,
    errors: &mut Errors,
) {
    let branches = parent.composite_pod_group_templates();
    for list in [leaves(parent), branches] {
        for template in list {
            if names.contains(template.name().get()) {
                errors.push(template.name().duplicate());
            }
            priorities.insert((
                template.priority_class_name().get(),
                template.priority().opt(),
            ));
        }
        names.extend(list.iter().map(|template| template.name().get()));
    }
    for branch in branches {
        if leaves(branch).is_empty() && branch.composite_pod_group_templates().is_empty() {
            let why = "must have at least one child PodGroupTemplate or CompositePodGroupTemplate";
            errors.push(branch.name().invalid(why).at(branch.path()));
        }
        validate_branch(branch, names, priorities, errors);
    }
}

/// Validates a Workload of 1.35.
fn validate_first_alpha<'a>(
    spec: WorkloadSpec<'a>,
    old: Option<WorkloadSpec<'a>>,
    errors: &mut Errors,
) {
    let controller = spec.controller_ref();
    validate_controller(controller, names::dns_subdomain, errors);
    let groups = spec.cast::<v1alpha1::WorkloadSpec<'a>>().pod_groups();
    errors.required_because(groups, "must have at least one item");
    errors.max_items(groups, MAX_TEMPLATES);
    errors.unique(groups.iter().map(|group| group.name()));
    for group in groups {
        errors.format(group.name(), names::dns_label);
        let policy = group.policy();
        let why = "exactly one of `basic`, `gang` is required";
        match (policy.basic().is_set(), policy.gang().is_set()) {
            (false, false) => errors.push(policy.required(why)),
            (true, true) => {
                let why = format!("{why}, but multiple fields are set");
                errors.push(policy.path().invalid("{`basic`, `gang`}", why));
            }
            (false, true) => {
                errors.at_least(policy.gang().min_count(), 1, "must be greater than zero")
            }
            (true, false) => {}
        }
    }
    let Some(old) = old else { return };
    // Upstream leaves `spec` out of these two paths.
    if old.controller_ref().is_set() {
        let check = |errors: &mut Errors| errors.immutable(controller, old.controller_ref());
        errors.relocated(controller, || Path::from("controllerRef"), check);
    }
    let old_groups = old.cast::<v1alpha1::WorkloadSpec<'a>>().pod_groups();
    let check = |errors: &mut Errors| errors.immutable(groups, old_groups);
    errors.relocated(groups, || Path::from("podGroups"), check);
}
