//! The local APIServices, which represent the group versions that this server serves itself.
//!
//! The APIServices of built-in groups are stored at startup. Those of CRDs are maintained by a
//! controller, like upstream's autoregistration controller.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use skeg_client::resources::{API_SERVICES, CRDS};
use skeg_client::unless_gone;
use skeg_object::{Str, Value, value};
use skeg_registry::{DeleteOptions, Object, Registry, WriteOptions, collection_of};
use skeg_release::Release;
use skeg_runtime::{Backoff, Clock};
use skeg_schema::api::apiregistration::v1::APIService;
use skeg_schema::{View, builtin};

use crate::{GROUP, PLURAL, Result};

/// The label on APIServices that the server maintains: `onstart` for built-in groups, `true` for
/// those of CRDs.
const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

/// Upstream's `groupPriorityMinimum` for each built-in group.
const GROUP_PRIORITIES: [(&str, i64); 24] = [
    ("", 18000),
    (GROUP, 18000),
    ("apps", 17800),
    ("events.k8s.io", 17750),
    ("authentication.k8s.io", 17700),
    ("authorization.k8s.io", 17600),
    ("autoscaling", 17500),
    ("batch", 17400),
    ("certificates.k8s.io", 17300),
    ("networking.k8s.io", 17200),
    ("policy", 17100),
    ("rbac.authorization.k8s.io", 17000),
    ("storage.k8s.io", 16800),
    ("admissionregistration.k8s.io", 16700),
    ("apiextensions.k8s.io", 16700),
    ("scheduling.k8s.io", 16600),
    ("coordination.k8s.io", 16500),
    ("node.k8s.io", 16300),
    ("discovery.k8s.io", 16200),
    ("resource.k8s.io", 16200),
    ("flowcontrol.apiserver.k8s.io", 16100),
    ("internal.apiserver.k8s.io", 16000),
    ("storagemigration.k8s.io", 15800),
    ("lifecycle.k8s.io", 15700),
];

/// Upstream's `versionPriority` for each built-in version that does not have the usual one: 15 if
/// it is stable, and otherwise 9.
const VERSION_PRIORITIES: [(&str, &str, i64); 15] = [
    ("", "v1", 1),
    ("admissionregistration.k8s.io", "v1beta1", 12),
    ("autoscaling", "v2", 30),
    ("certificates.k8s.io", "v1alpha1", 1),
    ("coordination.k8s.io", "v1alpha2", 12),
    ("coordination.k8s.io", "v1beta1", 13),
    ("flowcontrol.apiserver.k8s.io", "v1", 21),
    ("lifecycle.k8s.io", "v1alpha1", 1),
    ("resource.k8s.io", "v1", 21),
    ("resource.k8s.io", "v1alpha3", 1),
    ("resource.k8s.io", "v1beta2", 15),
    ("scheduling.k8s.io", "v1alpha1", 1),
    ("scheduling.k8s.io", "v1alpha2", 2),
    ("scheduling.k8s.io", "v1alpha3", 3),
    ("storage.k8s.io", "v1alpha1", 1),
];

/// Returns the `groupPriorityMinimum` and `versionPriority` of a local group version. Groups of
/// CRDs all get the same low priority.
pub fn priorities(group: &str, version: &str) -> (i64, i64) {
    let Some(&(_, priority)) = GROUP_PRIORITIES.iter().find(|(known, _)| *known == group) else {
        return (1000, 100);
    };
    let unusual = VERSION_PRIORITIES
        .iter()
        .find(|row| (row.0, row.1) == (group, version));
    match unusual {
        Some(&(.., of_version)) => (priority, of_version),
        None if version == "v1" => (priority, 15),
        None => (priority, 9),
    }
}

/// Builds a local APIService, with `managed` as the value of the [`MANAGED`] label.
fn service(group: &str, version: &str, managed: &str) -> Value {
    let (of_group, of_version) = priorities(group, version);
    value!({
        "apiVersion": (&API_SERVICES.api_version), "kind": (&API_SERVICES.kind),
        "metadata": {"name": (format!("{version}.{group}")), "labels": {MANAGED: managed}},
        "spec": {
            "group": group,
            "version": version,
            "groupPriorityMinimum": of_group,
            "versionPriority": of_version,
        },
    })
}

/// Returns the APIServices of the built-in groups, which are restored at every start.
pub fn built_in_services(release: Release) -> impl Iterator<Item = Value> {
    let resources = builtin::served(release).filter(|facts| facts.group != GROUP);
    let versions: BTreeSet<_> = resources
        .map(|facts| (facts.group, facts.version))
        .collect();
    versions
        .into_iter()
        .map(|(group, version)| service(group, version, "onstart"))
}

/// Deletes the APIServices of the built-in group versions that an earlier start served and this one
/// does not, as after an upgrade or a change of `--runtime-config`.
pub async fn delete_unserved_built_in_services(registry: &Registry) -> Result<()> {
    let services = collection_of(registry.store(), GROUP, PLURAL).snapshot();
    for record in services.iter() {
        let (version, group) = split_name(&record.key);
        if Object::from(&**record).labels()[MANAGED] != "onstart"
            || registry.catalog().group_version(group, version).is_some()
        {
            continue;
        }
        let name = format!("{version}.{group}");
        let call = registry.system(&API_SERVICES.api_version, PLURAL, "", &name)?;
        unless_gone(
            call.bypass_admission()
                .delete(&DeleteOptions::default())
                .await,
        )?;
    }
    Ok(())
}

/// Keeps an APIService for each group version that a CRD serves, until this future is dropped.
pub(crate) async fn run(registry: &Registry) {
    while follow(registry).await.is_none() {}
}

/// Reconciles every group, and then each group whose APIServices or CRDs change. Returns `None`
/// when a watch has expired, and the caller must start over.
async fn follow(registry: &Registry) -> Option<Infallible> {
    let store = registry.store();
    let services = collection_of(store, GROUP, PLURAL);
    let definitions = collection_of(store, CRDS.group(), &CRDS.plural);
    let seen = store.revision();
    let mut service_changes = services.watch(seen, Default::default()).ok()?;
    let mut definition_changes = definitions.watch(seen, Default::default()).ok()?;

    let mut groups = Groups::default();
    for record in services.snapshot().iter() {
        groups.on_service(&record.key);
    }
    for record in definitions.snapshot().iter() {
        groups.on_definition(&record.key);
    }
    let mut retries = 0;
    loop {
        if let Err(error) = groups.reconcile(registry).await {
            tracing::warn!(
                error = ?error.message,
                "cannot keep the APIService of a custom resource"
            );
        } else {
            retries = 0;
        }
        tokio::select! {
            batch = service_changes.next_batch() => {
                for change in batch.ok()? {
                    groups.on_service(&change.record().key);
                }
            }
            batch = definition_changes.next_batch() => {
                for change in batch.ok()? {
                    groups.on_definition(&change.record().key);
                }
            }
            () = Clock::sleep(BACKOFF.delay(retries)), if !groups.failed.is_empty() => {
                groups.dirty.append(&mut groups.failed);
                retries += 1;
            }
        }
    }
}

/// The controller's work, by API group.
#[derive(Default)]
struct Groups {
    /// For each group, the versions that may have an APIService.
    versions: BTreeMap<Str, BTreeSet<Str>>,
    /// The groups to reconcile next.
    dirty: BTreeSet<Str>,
    /// The groups to retry after the backoff.
    failed: BTreeSet<Str>,
}

/// Splits the name in a storage key at its first dot. An APIService is named `VERSION.GROUP`, and a
/// CRD `PLURAL.GROUP`.
fn split_name(key: &str) -> (&str, &str) {
    key.rsplit('/')
        .next()
        .and_then(|name| name.split_once('.'))
        .unwrap_or_default()
}

impl Groups {
    fn on_service(&mut self, key: &str) {
        let (version, group) = split_name(key);
        self.versions
            .entry(group.into())
            .or_default()
            .insert(version.into());
        self.dirty.insert(group.into());
    }

    fn on_definition(&mut self, key: &str) {
        let (_, group) = split_name(key);
        self.dirty.insert(group.into());
    }

    /// Reconciles every dirty group. A failure does not hold up the others; the last error is
    /// returned.
    async fn reconcile(&mut self, registry: &Registry) -> Result<()> {
        let mut outcome = Ok(());
        for group in std::mem::take(&mut self.dirty) {
            let wanted = registry.catalog().custom_versions(&group);
            let mut versions = self.versions.remove(&group).unwrap_or_default();
            versions.extend(wanted.iter().cloned());
            for version in versions {
                match reconcile(registry, &group, &version, wanted.contains(&version)).await {
                    Ok(Presence::Absent) => continue,
                    // A conflict needs no retry: the write that caused it requeues the group.
                    Err(error) if error.code != 409 => {
                        self.failed.insert(group.clone());
                        outcome = Err(error);
                    }
                    _ => {}
                }
                self.versions
                    .entry(group.clone())
                    .or_default()
                    .insert(version);
            }
        }
        outcome
    }
}

/// Whether an APIService may still exist after it has been reconciled.
enum Presence {
    Absent,
    MayExist,
}

/// Creates, updates or deletes the APIService of one group version. An APIService that is not
/// labelled as managed by this controller is left alone.
async fn reconcile(
    registry: &Registry,
    group: &str,
    version: &str,
    is_wanted: bool,
) -> Result<Presence> {
    let wanted = service(group, version, "true");
    let call = registry.system(&API_SERVICES.api_version, PLURAL, "", wanted.name())?;
    let options = WriteOptions::system();
    match call.find().await? {
        None if is_wanted => {
            let collection = registry.system(&API_SERVICES.api_version, PLURAL, "", "")?;
            collection.create(wanted.clone().into(), &options).await?;
        }
        None => return Ok(Presence::Absent),
        Some(found) if found.label(MANAGED) != Some("true") => {}
        Some(mut found) if is_wanted && found["spec"] != wanted["spec"] => {
            found.set("spec", &wanted["spec"]);
            unless_gone(call.update(found.into(), &options).await)?;
        }
        Some(found) if !is_wanted && !is_terminating(&found) => {
            let options = DeleteOptions {
                uid: Some(found.uid().to_owned()),
                ..DeleteOptions::default()
            };
            unless_gone(call.delete(&options).await)?;
        }
        Some(_) => {}
    }
    Ok(Presence::MayExist)
}

fn is_terminating(service: &Value) -> bool {
    APIService::of(service)
        .metadata()
        .deletion_timestamp()
        .is_set()
}
