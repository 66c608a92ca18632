//! The controller for CustomResourceDefinitions (CRDs).
//!
//! It does the work of upstream's naming, establishing, API approval and finalizer controllers: it
//! accepts a CRD's names, marks it Established, and deletes its objects before the CRD is removed.
//! Serving the custom resources is the job of the registry's catalog.

#![warn(missing_docs)]

mod cleanup;
mod dependents;
mod index;
mod names;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use skeg_client::Connection;
use skeg_kinds::apiextensions::{Approval, CLEANUP_FINALIZER};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Str, Time, Value, value};
use skeg_pki::pem;
use skeg_registry::{Collection, Mirror, PatchType, Registry, Result, WriteOptions, collection_of};
use skeg_runtime::{Clock, track};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_store::Gone;
use tokio::task::{AbortHandle, JoinSet};

use self::index::CrdIndex;

const GROUP: &str = "apiextensions.k8s.io";
const PLURAL: &str = "customresourcedefinitions";
const RETRY_DELAY: Duration = Duration::from_secs(1);

struct Controller {
    registry: Arc<Registry>,
    /// A connection to this cluster, if it has a garbage collector to wait for.
    gc_connection: Option<Connection>,
    collection: Collection,
    crds: Mirror<CrdIndex>,
    tasks: JoinSet<()>,
    /// The running cleanup tasks, by the name of their CRD.
    cleanups: HashMap<Str, Cleanup>,
}

/// The task that deletes the objects of a terminating CRD.
struct Cleanup {
    crd_uid: Str,
    task: AbortHandle,
}

/// Runs the controller until this future is dropped.
///
/// Pass a connection to this cluster as the second argument if a garbage collector runs on it. The
/// deletion of a CRD then waits for the dependents of its objects.
pub async fn run(registry: Arc<Registry>, gc_connection: Option<Connection>) {
    let collection = collection_of(registry.store(), GROUP, PLURAL);
    let crds = Mirror::new(vec![collection.clone()], CrdIndex::default());
    let mut controller = Controller {
        registry,
        gc_connection,
        collection,
        crds,
        tasks: JoinSet::new(),
        cleanups: HashMap::new(),
    };
    while controller.follow().await.is_err() {}
}

impl Controller {
    /// Reconciles every CRD, and then each one that changes. Returns only when the watch has
    /// expired.
    async fn follow(&mut self) -> Result<(), Gone> {
        let mut changes = self
            .collection
            .watch(self.registry.store().revision(), Default::default())?;
        let mut dirty: BTreeSet<Str> = self
            .crds
            .read()
            .names()
            .chain(self.cleanups.keys())
            .cloned()
            .collect();
        loop {
            for name in std::mem::take(&mut dirty) {
                let crd = self.crds.read().get(&name);
                self.sync_finalizer_task(&name, crd.as_ref());
                if let Some(crd) = crd
                    && let Err(error) = reconcile(&self.registry, &crd, &self.crds).await
                    && !is_conflict_or_gone(&error, &crd)
                {
                    dirty.insert(name);
                }
            }
            tokio::select! {
                batch = changes.next_batch() => {
                    let name_at = self.collection.prefix().len() + 1;
                    for change in batch? {
                        dirty.insert(Str::from(&change.record().key[name_at..]));
                    }
                    dirty.extend(self.crds.read().waiting().cloned());
                }
                Some(ended) = self.tasks.join_next() => {
                    // Pass a cleanup's panic on. The supervisor restarts the controller, which
                    // starts the cleanup again.
                    if let Err(error) = ended
                        && let Ok(panic) = error.try_into_panic()
                    {
                        resume_unwind(panic);
                    }
                }
                () = Clock::sleep(RETRY_DELAY), if !dirty.is_empty() => {}
            }
        }
    }

    /// Starts or stops the cleanup task of a CRD. A task must end with its CRD, or it would delete
    /// the objects of a later CRD of the same name.
    fn sync_finalizer_task(&mut self, name: &Str, crd: Option<&Arc<Value>>) {
        let terminating = crd.filter(|crd| awaits_cleanup(crd));
        let running_for = self
            .cleanups
            .get(name)
            .map(|cleanup| cleanup.crd_uid.as_str());
        let needed_for = terminating.map(|crd| crd.uid());
        if running_for == needed_for {
            return;
        }
        if let Some(cleanup) = self.cleanups.remove(name) {
            cleanup.task.abort();
        }
        if let Some(crd) = terminating {
            let work = cleanup::run(
                self.registry.clone(),
                self.gc_connection.clone(),
                crd.clone(),
            );
            let cleanup = Cleanup {
                crd_uid: crd.uid().into(),
                task: self.tasks.spawn(track(work)),
            };
            self.cleanups.insert(name.clone(), cleanup);
        }
    }
}

fn awaits_cleanup(crd: &Value) -> bool {
    let metadata = CustomResourceDefinition::of(crd).metadata();
    metadata.deletion_timestamp().is_set() && metadata.finalizers().contains(CLEANUP_FINALIZER)
}

/// Whether a write failed only because the CRD has changed or gone since it was read. Any other
/// error is logged.
fn is_conflict_or_gone(error: &skeg_object::Status, crd: &Value) -> bool {
    let is_conflict_or_gone = matches!(error.code, 404 | 409);
    if !is_conflict_or_gone {
        tracing::warn!(
            definition = crd.name(),
            error = ?error.message,
            "cannot update a definition"
        );
    }
    is_conflict_or_gone
}

/// Updates a CRD's accepted names and its conditions.
async fn reconcile(registry: &Registry, crd: &Value, crds: &Mirror<CrdIndex>) -> Result<()> {
    let mut wanted = crd.clone();
    let now = Time::now();
    let is_taken = |claim: &names::Claim| crds.read().is_held_by_another(claim, crd.name());
    names::accept(&mut wanted, is_taken, now);
    if !conditions::holds(&wanted, "Established") {
        establishment(&wanted).set(&mut wanted, now);
    }
    if let Some(approval) = Approval::of(crd) {
        let (reason, message) = approval.describe(crd);
        let condition = Condition {
            kind: "KubernetesAPIApprovalPolicyConformant",
            holds: approval == Approval::Approved,
            reason,
            message: &message,
        };
        condition.set(&mut wanted, now);
    }
    let wanted_status = CustomResourceDefinition::of(&wanted).status();
    if wanted_status.value() == CustomResourceDefinition::of(crd).status().value() {
        return Ok(());
    }
    // The patch sets the resourceVersion too, so that it conflicts if the CRD has changed.
    let operations = value!([
        {
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": (crd.resource_version()),
        },
        {"op": "replace", "path": "/status", "value": (wanted.remove("status"))},
    ]);
    let call = registry.system(
        "apiextensions.k8s.io/v1",
        "customresourcedefinitions/status",
        "",
        crd.name(),
    )?;
    call.patch(PatchType::Json, operations.into(), &WriteOptions::system())
        .await?;
    Ok(())
}

/// Computes the Established condition of a CRD that is not established yet.
fn establishment(crd: &Value) -> Condition<'static> {
    let conversion = CustomResourceDefinition::of(crd).spec().conversion();
    let bundle = conversion.webhook().client_config().ca_bundle();
    let established = |holds, reason, message| Condition {
        kind: "Established",
        holds,
        reason,
        message,
    };
    if !conditions::holds(crd, "NamesAccepted") {
        return established(false, "NotAccepted", "not all names are accepted");
    }
    if !bundle.is_empty() && !holds_certificates(&bundle.get()) {
        return established(
            false,
            "InvalidCABundle",
            "The conversion webhook CABundle is invalid",
        );
    }
    established(
        true,
        "InitialNamesAccepted",
        "the initial names have been accepted",
    )
}

fn holds_certificates(ca_bundle: &[u8]) -> bool {
    pem::certificates(&String::from_utf8_lossy(ca_bundle))
        .is_ok_and(|certificates| certificates.iter().all(|der| pem::parse(der).is_ok()))
}
