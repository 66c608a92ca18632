//! The revision history of a StatefulSet or a DaemonSet, which is kept in ControllerRevisions.
//!
//! Both kinds have the fields that are read here, so both are read through the DaemonSet's view.

use std::sync::Arc;

use skeg_client::resources::{CONTROLLER_REVISIONS, DAEMON_SETS};
use skeg_client::{Entry, Informer, Owner, Result};
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{ControllerRevision, ControllerRevisionMut, DaemonSet};
use skeg_schema::api::core::v1::PodTemplateSpec;

use super::control::WorkloadControl;
use super::controller_ref::create_dependent;
use super::{length, template};
use crate::util::{is_deleted, metadata, metadata_mut, write_all};

/// The label that ties a pod to a ControllerRevision. A StatefulSet's pod has the revision's name
/// in it, and a DaemonSet's pod the revision's hash.
pub(super) const VERSION_LABEL: &str = "controller-revision-hash";
const MAX_PREFIX_BYTES: usize = 223;

/// One version of the pod template.
pub(super) struct Version {
    /// The value of [`VERSION_LABEL`] on its pods.
    pub label: Str,
    pub template: Value,
}

/// The ControllerRevisions of one workload.
pub(super) struct History {
    /// The revision of the workload's template, which upstream calls the update revision.
    pub latest: Version,
    /// The `collisionCount`: how many hashes have given a name that was taken.
    pub collisions: i64,
    /// All other revisions, the oldest first.
    others: Vec<(Arc<Entry>, Version)>,
    /// The labels of all revisions with the latest template. There can be several, if different
    /// releases encoded it differently.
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

/// A new ControllerRevision. Its data is a patch, because `kubectl rollout undo` sends the data as
/// one, and compares its bytes with a patch that it builds itself.
fn draft(owner: &Value, collisions: i64, number: i64) -> Value {
    let template = DaemonSet::of(owner).spec().template();
    let hash = template::hash(template, collisions);
    let mut patch = template.to_value();
    patch.set("$patch", "replace");
    let mut revision = value!({
        "metadata": {
            "namespace": (owner.namespace()),
            "name": (template::hashed_name(owner.name(), &hash, MAX_PREFIX_BYTES)),
            "labels": (template.metadata().labels().to_value()),
            "annotations": (metadata(owner).annotations().to_value()),
            "ownerReferences": [(Owner::reference(owner))],
        },
        "revision": number,
        "data": {"spec": {"template": patch}},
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
    /// Reads the history, and makes the owner's template its highest revision. That creates a
    /// ControllerRevision, or renumbers one after a rollback, unless the owner is being deleted.
    pub(super) async fn record(
        control: &WorkloadControl,
        revisions: &Informer,
        owner: &Value,
    ) -> Result<Self> {
        let refs = &control.controller_refs;
        let owned = refs
            .claim(owner, CONTROLLER_REVISIONS, revisions, |_| true)
            .await?;
        let mut all: Vec<_> = owned
            .into_iter()
            .map(|entry| (entry.tree(), entry))
            .collect();
        all.sort_by_key(|(revision, _)| number(revision));
        let wanted = DaemonSet::of(owner).spec().template();
        let is_wanted =
            |revision: &Value| PodTemplateSpec::of(&version(owner, revision).template).same(wanted);
        let matching = all
            .iter()
            .rposition(|(revision, _)| is_wanted(revision))
            .map(|index| all.remove(index).0);
        let next_number = all
            .last()
            .map_or(0, |(revision, _)| number(revision))
            .saturating_add(1);
        let mut collisions = DaemonSet::of(owner).status().collision_count().get();
        let latest = match matching {
            Some(matching) if number(&matching) >= next_number || is_deleted(owner) => matching,
            Some(mut matching) => {
                ControllerRevisionMut::of(&mut matching)
                    .revision()
                    .set(next_number);
                let updated = control.client.update(CONTROLLER_REVISIONS, matching).await;
                control.warn_on_error(owner, "FailedUpdate", updated)?
            }
            None => {
                while revisions
                    .find(
                        owner.namespace(),
                        draft(owner, collisions, next_number).name(),
                    )
                    .is_some()
                {
                    collisions += 1;
                }
                let draft = draft(owner, collisions, next_number);
                if is_deleted(owner) {
                    draft
                } else {
                    let created =
                        create_dependent(&control.client, owner, CONTROLLER_REVISIONS, draft).await;
                    control.warn_on_error(owner, "FailedCreate", created)?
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

    /// The version with this label. It is the latest if no other has the label.
    pub(super) fn version(&self, label: &str) -> &Version {
        self.others
            .iter()
            .map(|(_, version)| version)
            .find(|version| version.label == label)
            .unwrap_or(&self.latest)
    }

    /// Deletes the oldest revisions that no pod uses and that exceed the `revisionHistoryLimit`.
    pub(super) async fn truncate(
        &self,
        control: &WorkloadControl,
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
        let counted = if is_daemon_set(owner) {
            self.others.len()
        } else {
            unused.len()
        };
        let surplus = unused.iter().take(counted.saturating_sub(length(limit)));
        let deletions =
            surplus.map(|(entry, _)| control.client.delete(CONTROLLER_REVISIONS, entry));
        write_all(deletions.collect()).await
    }
}
