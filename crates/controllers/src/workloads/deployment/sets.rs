//! A Deployment's ReplicaSets: which is the latest, and what each should say.

use skeg_client::Owner;
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, ReplicaSet, ReplicaSetMut};
use skeg_schema::api::core::v1::PodTemplateSpec;
use skeg_schema::api::meta::v1::LabelSelectorMut;

use super::sizing::{Goal, Size};
use crate::workloads::keeper::is_deleted;
use crate::workloads::{metadata, metadata_mut, template};

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";
const MOST: &str = "deployment.kubernetes.io/max-replicas";
pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";
pub(super) const NOT_INHERITED: [&str; 6] = [
    REVISION,
    EARLIER_REVISIONS,
    DESIRED,
    MOST,
    "kubectl.kubernetes.io/last-applied-configuration",
    ROLLBACK_TO,
];
const HASH: &str = "pod-template-hash";
const MAX_HISTORY_BYTES: usize = 2000;
const MAX_NAME_BYTES: usize = 253;

pub(super) struct Sets {
    /// The oldest first.
    pub all: Vec<Value>,
    /// The one with the Deployment's template.
    pub latest: Option<usize>,
}

fn number(set: &Value, annotation: &str) -> Option<i64> {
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

pub(super) fn without_hash(template: PodTemplateSpec<'_>) -> Value {
    let mut template = template.to_value();
    metadata_mut(&mut template).labels().remove(HASH);
    template
}

impl Sets {
    pub(super) fn new(deployment: &Value, mut all: Vec<Value>) -> Self {
        all.sort_by_cached_key(|set| (metadata(set).creation_timestamp().opt(), revision(set)));
        let wanted = without_hash(Deployment::of(deployment).spec().template());
        let has_it = |set: &Value| {
            PodTemplateSpec::equal(
                &without_hash(ReplicaSet::of(set).spec().template()),
                &wanted,
            )
        };
        // Of several, the choice must not depend on the revisions, which it changes.
        let candidates = all.iter().enumerate().filter(|(_, set)| has_it(set));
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
            let wanted = super::replicas(set);
            let available = ReplicaSet::of(set).status().available_replicas().get();
            Size {
                wanted,
                available: available.min(wanted),
                desired: number(set, DESIRED),
                most: number(set, MOST),
            }
        };
        self.all.iter().map(size).collect()
    }

    /// The uids of the old sets that are empty and not among the `limit` latest.
    pub(super) fn beyond(&self, limit: usize) -> Vec<&str> {
        let mut old: Vec<_> = self.old().filter(|set| !is_deleted(set)).collect();
        old.sort_by_key(|set| revision(set));
        old.truncate(old.len().saturating_sub(limit));
        let is_empty = |set: &&Value| {
            let status = ReplicaSet::of(set).status();
            let generation = metadata(set).generation().get();
            super::replicas(set) == 0
                && status.replicas().get() == 0
                && status.observed_generation().get() >= generation
        };
        old.into_iter().filter(is_empty).map(Value::uid).collect()
    }

    /// The set for a template that has none yet.
    pub(super) fn draft(&self, deployment: &Value, goal: Goal) -> Value {
        let spec = Deployment::of(deployment).spec();
        let status = Deployment::of(deployment).status();
        let hash = template::hash(spec.template(), status.collision_count().get());
        let mut pods = spec.template().to_value();
        let mut selector = spec.selector().to_value();
        metadata_mut(&mut pods).labels().insert(HASH, hash.as_str());
        LabelSelectorMut::of(&mut selector)
            .match_labels()
            .insert(HASH, hash.as_str());
        let mut set = value!({
            "metadata": {
                "name": (template::hashed_name(deployment.name(), &hash, MAX_NAME_BYTES - 1 - hash.len())),
                "namespace": (deployment.namespace()), "labels": (metadata(&pods).labels().to_value()),
                "ownerReferences": [(Owner::reference(deployment))],
            },
            "spec": {"selector": selector, "template": pods},
        });
        resize(
            &mut set,
            goal.grown(0, self.all.iter().map(super::replicas).sum()),
            goal,
        );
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
        let change = |(index, (old, size)): (usize, (&Value, &Size))| {
            let mut set = old.clone();
            if size.wanted != super::replicas(old)
                || size.wanted > 0 && size.is_for_other_than(goal.replicas)
            {
                resize(&mut set, size.wanted, goal);
            }
            if Some(index) == self.latest {
                self.promote(&mut set, deployment);
            }
            (!ReplicaSet::equal(old, &set)).then_some((index, set))
        };
        self.all
            .iter()
            .zip(sizes)
            .enumerate()
            .filter_map(change)
            .collect()
    }

    /// Gives the latest set the highest revision, and what it inherits from the Deployment.
    fn promote(&self, set: &mut Value, deployment: &Value) {
        let had = revision(set);
        let due = self
            .old()
            .map(revision)
            .max()
            .unwrap_or(0)
            .saturating_add(1);
        let history = set
            .annotation(EARLIER_REVISIONS)
            .map_or_else(|| had.to_string(), |known| format!("{known},{had}"));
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
        if had < due {
            annotations.insert(REVISION, due.to_string());
        }
        if (1..due).contains(&had) {
            let mut history = history.as_str();
            while history.len() > MAX_HISTORY_BYTES {
                history = history.split_once(',').map_or("", |(_, later)| later);
            }
            annotations.insert(EARLIER_REVISIONS, history);
        }
    }
}

fn resize(set: &mut Value, replicas: i64, goal: Goal) {
    ReplicaSetMut::of(set).spec().replicas().set(replicas);
    metadata_mut(set)
        .annotations()
        .insert(DESIRED, goal.replicas.to_string());
    metadata_mut(set)
        .annotations()
        .insert(MOST, (goal.replicas + goal.surge).to_string());
}
