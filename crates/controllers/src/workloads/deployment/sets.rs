//! A Deployment's ReplicaSets: which one is the latest, and the revision, size and annotations that
//! each should have. Nothing here writes.

use skeg_client::Owner;
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, ReplicaSet, ReplicaSetMut};
use skeg_schema::api::core::v1::PodTemplateSpec;
use skeg_schema::api::meta::v1::LabelSelectorMut;

use super::sizing::{Goal, Size};
use crate::util::{is_deleted, metadata, metadata_mut};
use crate::workloads::template;

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";
/// The annotations that are not copied between a Deployment and its ReplicaSets.
pub(super) const NOT_INHERITED: [&str; 6] = [
    REVISION,
    EARLIER_REVISIONS,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    "kubectl.kubernetes.io/last-applied-configuration",
    ROLLBACK_TO,
];
const POD_TEMPLATE_HASH: &str = "pod-template-hash";
const MAX_HISTORY_BYTES: usize = 2000;
const MAX_NAME_BYTES: usize = 253;

/// The ReplicaSets that one Deployment controls.
pub(super) struct Sets {
    /// All of them, the oldest first.
    pub all: Vec<Value>,
    /// The index of the one with the Deployment's template, which upstream calls the new
    /// ReplicaSet.
    pub latest: Option<usize>,
}

pub(super) fn replicas(set: &Value) -> i64 {
    ReplicaSet::of(set).spec().replicas().get()
}

fn numeric_annotation(set: &Value, annotation: &str) -> Option<i64> {
    set.annotation(annotation)?
        .parse::<i32>()
        .ok()
        .map(i64::from)
}

pub(super) fn revision(set: &Value) -> i64 {
    set.annotation(REVISION)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

/// A pod template without its `pod-template-hash` label, for comparing.
pub(super) fn without_hash(template: PodTemplateSpec<'_>) -> Value {
    let mut template = template.to_value();
    metadata_mut(&mut template)
        .labels()
        .remove(POD_TEMPLATE_HASH);
    template
}

impl Sets {
    pub(super) fn new(deployment: &Value, mut all: Vec<Value>) -> Self {
        all.sort_by_cached_key(|set| (metadata(set).creation_timestamp().opt(), revision(set)));
        let wanted = without_hash(Deployment::of(deployment).spec().template());
        let has_template = |set: &Value| {
            PodTemplateSpec::equal(
                &without_hash(ReplicaSet::of(set).spec().template()),
                &wanted,
            )
        };
        // If several have the template, the choice must not depend on revisions, which it changes.
        let candidates = all.iter().enumerate().filter(|(_, set)| has_template(set));
        let latest = candidates
            .min_by_key(|(_, set)| (metadata(set).creation_timestamp().opt(), set.name()));
        Self {
            latest: latest.map(|(index, _)| index),
            all,
        }
    }

    pub(super) fn latest(&self) -> Option<&Value> {
        self.all.get(self.latest?)
    }

    pub(super) fn old(&self) -> impl Iterator<Item = &Value> {
        self.all
            .iter()
            .enumerate()
            .filter(|(index, _)| Some(*index) != self.latest)
            .map(|(_, set)| set)
    }

    pub(super) fn sizes(&self) -> Vec<Size> {
        let size = |set| {
            let wanted = replicas(set);
            let available = ReplicaSet::of(set).status().available_replicas().get();
            Size {
                wanted,
                available: available.min(wanted),
                desired: numeric_annotation(set, DESIRED_REPLICAS),
                max_replicas: numeric_annotation(set, MAX_REPLICAS),
            }
        };
        self.all.iter().map(size).collect()
    }

    /// The UIDs of the old sets that have no pods and are not among the `limit` latest revisions.
    pub(super) fn beyond_history_limit(&self, limit: usize) -> Vec<&str> {
        let mut old: Vec<_> = self.old().filter(|set| !is_deleted(set)).collect();
        old.sort_by_key(|set| revision(set));
        old.truncate(old.len().saturating_sub(limit));
        let is_empty = |set: &&Value| {
            let status = ReplicaSet::of(set).status();
            let generation = metadata(set).generation().get();
            replicas(set) == 0
                && status.replicas().get() == 0
                && status.observed_generation().get() >= generation
        };
        old.into_iter().filter(is_empty).map(Value::uid).collect()
    }

    /// The ReplicaSet to create for a template that has none yet.
    pub(super) fn draft(&self, deployment: &Value, goal: Goal) -> Value {
        let spec = Deployment::of(deployment).spec();
        let status = Deployment::of(deployment).status();
        let hash = template::hash(spec.template(), status.collision_count().get());
        let mut pods = spec.template().to_value();
        let mut selector = spec.selector().to_value();
        metadata_mut(&mut pods)
            .labels()
            .insert(POD_TEMPLATE_HASH, hash.as_str());
        LabelSelectorMut::of(&mut selector)
            .match_labels()
            .insert(POD_TEMPLATE_HASH, hash.as_str());
        let name = template::hashed_name(deployment.name(), &hash, MAX_NAME_BYTES - 1 - hash.len());
        let mut set = value!({
            "metadata": {
                "name": name,
                "namespace": (deployment.namespace()),
                "labels": (metadata(&pods).labels().to_value()),
                "ownerReferences": [(Owner::reference(deployment))],
            },
            "spec": {"selector": selector, "template": pods},
        });
        let total = self.all.iter().map(replicas).sum();
        resize(&mut set, goal.grown(0, total), goal);
        self.promote(&mut set, deployment);
        set
    }

    /// The sets that must be written to have these sizes, each with its index.
    pub(super) fn changes(
        &self,
        deployment: &Value,
        sizes: &[Size],
        goal: Goal,
    ) -> Vec<(usize, Value)> {
        let mut changes = Vec::new();
        for (index, (old, size)) in self.all.iter().zip(sizes).enumerate() {
            let mut set = old.clone();
            let has_stale_annotations = size.wanted > 0 && size.is_for_other_than(goal.replicas);
            if size.wanted != replicas(old) || has_stale_annotations {
                resize(&mut set, size.wanted, goal);
            }
            if Some(index) == self.latest {
                self.promote(&mut set, deployment);
            }
            if !ReplicaSet::equal(old, &set) {
                changes.push((index, set));
            }
        }
        changes
    }

    /// Gives the latest set the highest revision, and the Deployment's `minReadySeconds` and
    /// annotations. A set that is rolled back to keeps its earlier revisions in an annotation.
    fn promote(&self, set: &mut Value, deployment: &Value) {
        let old_revision = revision(set);
        let new_revision = self
            .old()
            .map(revision)
            .max()
            .unwrap_or(0)
            .saturating_add(1);
        let history = match set.annotation(EARLIER_REVISIONS) {
            Some(earlier) => format!("{earlier},{old_revision}"),
            None => old_revision.to_string(),
        };
        ReplicaSetMut::of(set)
            .spec()
            .min_ready_seconds()
            .copy_from(Deployment::of(deployment).spec().min_ready_seconds());
        let mut own = metadata_mut(set);
        let mut annotations = own.annotations();
        for (key, text) in metadata(deployment)
            .annotations()
            .strs()
            .filter(|(key, _)| !NOT_INHERITED.contains(key))
        {
            annotations.insert(key, text);
        }
        if old_revision < new_revision {
            annotations.insert(REVISION, new_revision.to_string());
        }
        if (1..new_revision).contains(&old_revision) {
            let mut history = history.as_str();
            while history.len() > MAX_HISTORY_BYTES {
                history = history.split_once(',').map_or("", |(_, later)| later);
            }
            annotations.insert(EARLIER_REVISIONS, history);
        }
    }
}

/// Sets a ReplicaSet's size, and notes on it the Deployment's size for which that was chosen.
fn resize(set: &mut Value, replicas: i64, goal: Goal) {
    ReplicaSetMut::of(set).spec().replicas().set(replicas);
    metadata_mut(set)
        .annotations()
        .insert(DESIRED_REPLICAS, goal.replicas.to_string());
    metadata_mut(set)
        .annotations()
        .insert(MAX_REPLICAS, (goal.replicas + goal.surge).to_string());
}
