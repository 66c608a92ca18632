//! The versions of a StatefulSet's or DaemonSet's template, kept as ControllerRevisions.

use std::sync::Arc;

use skeg_client::resources::{CONTROLLER_REVISIONS, DAEMON_SETS};
use skeg_client::{Entry, Informer, Owner, Result};
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{ControllerRevision, ControllerRevisionMut, DaemonSet};
use skeg_schema::api::core::v1::PodTemplateSpec;

use super::keeper::{Keeper, is_deleted, together};
use super::{length, metadata, metadata_mut, template};

/// Names a pod's version: a StatefulSet's by the revision's name, a DaemonSet's by its hash.
pub(super) const VERSION_LABEL: &str = "controller-revision-hash";
const MAX_PREFIX_BYTES: usize = 223;

pub(super) struct Version {
    /// What its pods have under [`VERSION_LABEL`].
    pub label: Str,
    pub template: Value,
}

pub(super) struct History {
    pub latest: Version,
    /// How many hashes gave a name that was taken.
    pub collisions: i64,
    /// The oldest first.
    others: Vec<(Arc<Entry>, Version)>,
    /// Several revisions may hold the latest template, if releases wrote it differently.
    pub equivalents: Vec<Str>,
}

fn number(revision: &Value) -> i64 {
    ControllerRevision::of(revision).revision().get()
}

fn is_daemon_set(owner: &Value) -> bool {
    owner.kind() == DAEMON_SETS.kind
}

fn version(owner: &Value, revision: &Value) -> Version {
    let label = revision
        .label(VERSION_LABEL)
        .filter(|_| is_daemon_set(owner))
        .unwrap_or(revision.name());
    Version {
        label: label.into(),
        template: ControllerRevision::of(revision).data().get()["spec"]["template"].clone(),
    }
}

/// `kubectl rollout undo` sends the data as a patch, and compares its bytes to those of the same
/// form.
fn draft(owner: &Value, collisions: i64, number: i64) -> Value {
    let template = DaemonSet::of(owner).spec().template();
    let hash = template::hash(template, collisions);
    let mut patch = template.to_value();
    patch.set("$patch", "replace");
    let mut revision = value!({
        "metadata": {
            "namespace": (owner.namespace()), "name": (template::hashed_name(owner.name(), &hash, MAX_PREFIX_BYTES)),
            "labels": (template.metadata().labels().to_value()), "annotations": (metadata(owner).annotations().to_value()),
            "ownerReferences": [(Owner::reference(owner))],
        },
        "revision": number, "data": {"spec": {"template": patch}},
    });
    let label = if is_daemon_set(owner) {
        VERSION_LABEL
    } else {
        "controller.kubernetes.io/hash"
    };
    metadata_mut(&mut revision).labels().insert(label, hash);
    revision
}

impl History {
    /// Sees to it that the owner's template is its highest revision, unless the owner is being
    /// deleted.
    pub(super) async fn record(
        keeper: &Keeper,
        revisions: &Informer,
        owner: &Value,
    ) -> Result<Self> {
        let owned = keeper
            .claim(owner, (CONTROLLER_REVISIONS, revisions), |_| true)
            .await?;
        let mut all: Vec<_> = owned
            .into_iter()
            .map(|entry| (entry.tree(), entry))
            .collect();
        all.sort_by_key(|(revision, _)| number(revision));
        let wanted = DaemonSet::of(owner).spec().template();
        let is_wanted =
            |revision: &Value| PodTemplateSpec::of(&version(owner, revision).template).same(wanted);
        let found = all
            .iter()
            .rposition(|(revision, _)| is_wanted(revision))
            .map(|index| all.remove(index).0);
        let due = all
            .last()
            .map_or(0, |(revision, _)| number(revision))
            .saturating_add(1);
        let mut collisions = DaemonSet::of(owner).status().collision_count().get();
        let latest = match found {
            Some(found) if number(&found) >= due || is_deleted(owner) => found,
            Some(mut found) => {
                ControllerRevisionMut::of(&mut found).revision().set(due);
                keeper.noting(
                    owner,
                    "FailedUpdate",
                    keeper.client.update(CONTROLLER_REVISIONS, found).await,
                )?
            }
            None => {
                while revisions
                    .find(owner.namespace(), draft(owner, collisions, due).name())
                    .is_some()
                {
                    collisions += 1;
                }
                let draft = draft(owner, collisions, due);
                if is_deleted(owner) {
                    draft
                } else {
                    keeper.noting(
                        owner,
                        "FailedCreate",
                        keeper.create(owner, CONTROLLER_REVISIONS, draft).await,
                    )?
                }
            }
        };
        let equivalents = all
            .iter()
            .map(|(revision, _)| revision)
            .filter(|revision| is_wanted(revision));
        let equivalents = equivalents
            .chain([&latest])
            .map(|revision| version(owner, revision).label)
            .collect();
        let others = all
            .into_iter()
            .map(|(revision, entry)| (entry, version(owner, &revision)))
            .collect();
        Ok(Self {
            latest: version(owner, &latest),
            collisions,
            others,
            equivalents,
        })
    }

    pub(super) fn is_up_to_date(&self, pod: &Entry) -> bool {
        self.equivalents
            .iter()
            .any(|label| pod.labels()[VERSION_LABEL] == label.as_str())
    }

    /// The latest, if no other has this label.
    pub(super) fn version(&self, label: &str) -> &Version {
        self.others
            .iter()
            .map(|(_, version)| version)
            .find(|version| version.label == label)
            .unwrap_or(&self.latest)
    }

    /// Deletes the oldest revisions that are not in use and exceed the owner's limit.
    pub(super) async fn trim(
        &self,
        keeper: &Keeper,
        owner: &Value,
        is_used: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let limit = DaemonSet::of(owner).spec().revision_history_limit().get();
        if limit < 0 || self.others.len() <= length(limit) {
            return Ok(());
        }
        let unused: Vec<_> = self
            .others
            .iter()
            .filter(|(_, version)| !is_used(&version.label))
            .collect();
        // A DaemonSet's limit includes the old revisions that are still in use.
        let surplus = if is_daemon_set(owner) {
            self.others.len()
        } else {
            unused.len()
        }
        .saturating_sub(length(limit));
        together(
            unused
                .iter()
                .take(surplus)
                .map(|(entry, _)| keeper.client.delete(CONTROLLER_REVISIONS, entry))
                .collect(),
        )
        .await
    }
}
