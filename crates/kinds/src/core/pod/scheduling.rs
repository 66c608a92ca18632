//! Validates the fields that decide where a pod may run: affinity, topology spread constraints,
//! tolerations and scheduling gates.

use std::collections::HashSet;

use skeg_object::{Errors, Value, names, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1::{
    PodAffinity, PodAffinityMut, PodAffinityTerm, PodAffinityTermMut, PodMut, PodSpec, Toleration,
    TopologySpreadConstraint,
};
use skeg_schema::api::meta::v1::LabelSelector;
use skeg_schema::{List, Text, View};

use crate::check::Check;
use crate::selectors;

fn validate_weight(weight: skeg_schema::Int<'_>, errors: &mut Errors) {
    errors.invalid_if(
        !(1..=100).contains(&weight.get()),
        weight,
        "must be in the range 1-100",
    );
}

pub(super) fn validate(spec: PodSpec<'_>, release: Release, errors: &mut Errors) {
    let nodes = spec.affinity().node_affinity();
    if let Some(required) = nodes
        .required_during_scheduling_ignored_during_execution()
        .present()
    {
        selectors::validate_node_selector(required, errors);
    }
    for preferred in nodes.preferred_during_scheduling_ignored_during_execution() {
        validate_weight(preferred.weight(), errors);
        selectors::validate_node_term(preferred.preference(), false, errors);
    }
    for affinity in pod_affinities(spec) {
        for term in terms(affinity) {
            validate_term(term, errors);
        }
        for term in affinity
            .preferred_during_scheduling_ignored_during_execution()
            .iter()
        {
            validate_weight(term.weight(), errors);
        }
    }
    validate_spread(spec.topology_spread_constraints(), release, errors);
    let comparisons = if release.is_enabled(Feature::TaintTolerationComparisonOperators) {
        Comparisons::Allowed
    } else {
        Comparisons::Refused
    };
    validate_tolerations(spec.tolerations(), comparisons, release, errors);
    for gate in spec.scheduling_gates() {
        errors.relocated(
            gate.name(),
            || gate.path(),
            |errors| errors.format(gate.name(), names::qualified_name),
        );
    }
    let mut seen = HashSet::new();
    for gate in spec.scheduling_gates() {
        if !seen.insert(gate.name().get()) {
            errors.push(gate.name().duplicate().at(gate.path()));
        }
    }
}

/// The pod affinity and the pod anti-affinity, which have the same fields.
pub(super) fn pod_affinities(spec: PodSpec<'_>) -> [PodAffinity<'_>; 2] {
    [
        spec.affinity().pod_affinity(),
        spec.affinity().pod_anti_affinity().cast(),
    ]
}

pub(super) fn terms(affinity: PodAffinity<'_>) -> impl Iterator<Item = PodAffinityTerm<'_>> {
    let preferred = affinity
        .preferred_during_scheduling_ignored_during_execution()
        .iter()
        .map(|term| term.pod_affinity_term());
    affinity
        .required_during_scheduling_ignored_during_execution()
        .iter()
        .chain(preferred)
}

fn validate_term(term: PodAffinityTerm<'_>, errors: &mut Errors) {
    selectors::validate(term.label_selector(), errors);
    selectors::validate(term.namespace_selector(), errors);
    for namespace in term.namespaces() {
        errors.relocated(
            namespace,
            || term.path().child("namespace"),
            |errors| errors.format(namespace, names::dns_label),
        );
    }
    errors.required_because(term.topology_key(), "can not be empty");
    errors.format(term.topology_key(), names::qualified_name);
    validate_label_keys(term.mismatch_label_keys(), term.label_selector(), errors);
    validate_label_keys(term.match_label_keys(), term.label_selector(), errors);
    validate_not_repeated(term.match_label_keys(), term.label_selector(), term, errors);
    for key in term.match_label_keys() {
        errors.invalid_if(
            term.mismatch_label_keys().contains(key.get()),
            key,
            "exists in both matchLabelKeys and mismatchLabelKeys",
        );
    }
}

fn validate_label_keys(keys: List<'_, Text<'_>>, selector: LabelSelector<'_>, errors: &mut Errors) {
    errors.forbidden_if(
        !keys.is_empty() && !selector.is_set(),
        keys,
        "must not be specified when labelSelector is not set",
    );
    for key in keys.iter().filter(|_| selector.is_set()) {
        errors.format(key, names::qualified_name);
    }
}

/// Rejects a key that is in both `matchLabelKeys` and the selector. [`merge_label_keys`] has
/// already added each such key to the selector once, so it is a second mention that came from the
/// user.
fn validate_not_repeated<'a>(
    keys: List<'_, Text<'_>>,
    selector: LabelSelector<'_>,
    holder: impl View<'a>,
    errors: &mut Errors,
) {
    if keys.is_empty() {
        return;
    }
    let mut seen: HashSet<_> = selector.match_labels().keys().collect();
    for key in selector
        .match_expressions()
        .iter()
        .map(|expression| expression.key().get())
        .filter(|key| !seen.insert(key))
    {
        if let Some(index) = keys.strs().rposition(|candidate| candidate == key) {
            errors.push(
                holder
                    .path()
                    .index(index)
                    .invalid(key, "exists in both matchLabelKeys and labelSelector"),
            );
        }
    }
}

/// As [`validate_not_repeated`], where `matchLabelKeys` is not merged into the selector.
fn validate_not_selected(constraint: TopologySpreadConstraint<'_>, errors: &mut Errors) {
    let selector = constraint.label_selector();
    for key in constraint.match_label_keys() {
        let is_selected = selector.match_labels().contains_key(key.get())
            || selector
                .match_expressions()
                .iter()
                .any(|expression| expression.key() == key.get());
        errors.invalid_if(
            is_selected,
            key,
            "exists in both matchLabelKeys and labelSelector",
        );
    }
}

fn validate_spread(
    constraints: List<'_, TopologySpreadConstraint<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    let mut later = HashSet::new();
    for constraint in constraints.iter().rev() {
        let key = constraint.topology_key();
        let action = constraint.when_unsatisfiable();
        errors.invalid_if(
            constraint.max_skew().get() <= 0,
            constraint.max_skew(),
            "must be greater than zero",
        );
        errors.required_because(key, "can not be empty");
        errors.one_of(action, &["DoNotSchedule", "ScheduleAnyway"]);
        if !later.insert((key.get(), action.get())) {
            errors.push(
                constraint
                    .path()
                    .child("{topologyKey, whenUnsatisfiable}")
                    .duplicate(format!("{{{}, {}}}", key.get(), action.get())),
            );
        }
        let domains = constraint.min_domains();
        errors.positive(domains);
        errors.invalid_if(
            domains.is_set() && action != "DoNotSchedule",
            domains,
            &format!(
                "can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {}",
                action.get()
            ),
        );
        errors.optional_one_of(constraint.node_affinity_policy(), &["Honor", "Ignore"]);
        errors.optional_one_of(constraint.node_taints_policy(), &["Honor", "Ignore"]);
        validate_label_keys(
            constraint.match_label_keys(),
            constraint.label_selector(),
            errors,
        );
        errors.ratcheted("repeated label key of a spread", |errors| {
            if !release.is_enabled(Feature::MatchLabelKeysInPodTopologySpreadSelectorMerge) {
                return validate_not_selected(constraint, errors);
            }
            validate_not_repeated(
                constraint.match_label_keys(),
                constraint.label_selector(),
                constraint,
                errors,
            );
        });
        errors.ratcheted("selector of a spread", |errors| {
            selectors::validate(constraint.label_selector(), errors)
        });
    }
}

pub(crate) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Whether a toleration may have the operators `Lt` and `Gt`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparisons {
    Allowed,
    Refused,
}

pub(crate) fn validate_tolerations(
    tolerations: List<'_, Toleration<'_>>,
    comparisons: Comparisons,
    release: Release,
    errors: &mut Errors,
) {
    for toleration in tolerations {
        let key = toleration.key();
        let operator = toleration.operator();
        let value = toleration.value();
        let effect = toleration.effect();
        errors.optional_format(key, names::qualified_name);
        errors.invalid_if(
            key.is_empty() && operator != "Exists",
            operator,
            "operator must be Exists when `key` is empty, which means \"match all values and all \
             keys\"",
        );
        let timed = toleration.toleration_seconds().is_set();
        errors.invalid_if(
            timed && effect != "NoExecute",
            effect,
            "effect must be 'NoExecute' when `tolerationSeconds` is set",
        );
        match operator.get() {
            "" | "Equal" => errors.relocated(
                value,
                || operator.path(),
                |errors| errors.format(value, crate::wording::label_value),
            ),
            "Exists" => errors.invalid_if(
                value.is_set(),
                operator,
                "value must be empty when `operator` is 'Exists'",
            ),
            "Lt" | "Gt" if comparisons == Comparisons::Allowed => {
                errors.format(value, decimal_integer)
            }
            "Lt" | "Gt" if release.is_at_least(Minor::V1_35) => {
                // Upstream's message lists the very operator that it refuses.
                errors.ratcheted("gate TaintTolerationComparisonOperators", |errors| {
                    errors.push(operator.not_supported(&["Equal", "Exists", "Lt", "Gt"]));
                });
            }
            _ => errors.push(operator.not_supported(&["Equal", "Exists"])),
        }
        errors.optional_one_of(effect, TAINT_EFFECTS);
    }
}

fn decimal_integer(text: &str) -> Result<(), &'static str> {
    names::ensure(!text.is_empty(), "must be non-empty")?;
    let is_canonical = text
        .parse::<i64>()
        .is_ok_and(|number| number.to_string() == text);
    names::ensure(
        is_canonical,
        "must be a valid decimal integer in canonical form",
    )
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into requirements of their selectors, using the
/// new pod's own label values.
pub(super) fn merge_label_keys(mut pod: PodMut<'_>, release: Release) {
    let spec = pod.view().spec();
    if !spec.affinity().is_set() && spec.topology_spread_constraints().is_empty() {
        return;
    }
    let labels = pod.view().metadata().labels().to_value();
    let merge = |mut term: PodAffinityTermMut<'_>| {
        let keys = [
            (term.view().match_label_keys(), "In"),
            (term.view().mismatch_label_keys(), "NotIn"),
        ];
        let keys = keys
            .into_iter()
            .flat_map(|(keys, operator)| keys.strs().map(move |key| (key, operator)));
        let expressions: Vec<Value> = keys
            .filter_map(|(key, operator)| {
                Some(value!({"key": key, "operator": operator, "values": [(labels.get(key)?)]}))
            })
            .collect();
        if let Some(mut selector) = term.label_selector().existing() {
            selector.match_expressions().edit().extend(expressions);
        }
    };
    let merge_all = |mut affinity: PodAffinityMut<'_>| {
        for term in affinity
            .required_during_scheduling_ignored_during_execution()
            .iter()
        {
            merge(term);
        }
        for mut term in affinity
            .preferred_during_scheduling_ignored_during_execution()
            .iter()
        {
            merge(term.pod_affinity_term());
        }
    };
    let mut spec = pod.spec();
    if release.is_enabled(Feature::MatchLabelKeysInPodTopologySpreadSelectorMerge) {
        for mut constraint in spec.topology_spread_constraints().iter() {
            merge(PodAffinityTermMut::of(constraint.raw()));
        }
    }
    if let Some(mut affinity) = spec.affinity().existing() {
        if let Some(pod_affinity) = affinity.pod_affinity().existing() {
            merge_all(pod_affinity);
        }
        if let Some(mut anti) = affinity.pod_anti_affinity().existing() {
            merge_all(PodAffinityMut::of(anti.raw()));
        }
    }
}
