//! The life of a CustomResourceDefinition: its names are accepted, it is established, and its objects go before it.

mod cleanup;
mod names;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use skeg_auth::ClientCas;
use skeg_kinds::apiextensions::{Approval, CLEANUP_FINALIZER};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Str, Time, Value, value};
use skeg_registry::{Cache, PatchType, Registry, WriteOptions, collection_of};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use tokio::task::{AbortHandle, JoinSet};

use crate::Result;

const GROUP: &str = "apiextensions.k8s.io";
const PLURAL: &str = "customresourcedefinitions";
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Keeps every definition's status up to date. It runs until it is dropped.
pub async fn run(registry: Arc<Registry>) {
    let collection = collection_of(registry.store(), GROUP, PLURAL);
    let outlines = Cache::new(registry.store(), GROUP, PLURAL, outline);
    let (mut tasks, mut cleanups) = (JoinSet::new(), HashMap::<Str, AbortHandle>::new());
    loop {
        let (seen, mut failed) = (registry.store().revision(), false);
        let definitions = outlines.list("");
        for definition in &definitions {
            if let Err(error) = reconcile(&registry, definition, &outlines).await {
                failed |= !is_overtaken(&error, definition);
            }
        }

        // A cleanup ends with its definition, or it would take the objects of a later one of that name.
        let doomed: Vec<_> = definitions.iter().filter(|definition| awaits_cleanup(definition)).collect();
        cleanups.extract_if(|uid, _| !doomed.iter().any(|found| found.uid() == uid)).for_each(|(_, task)| task.abort());
        for definition in doomed {
            let start = || tasks.spawn(cleanup::run(registry.clone(), definition.clone()));
            cleanups.entry(definition.uid().into()).or_insert_with(start);
        }
        while tasks.try_join_next().is_some() {}

        if failed {
            tokio::time::sleep(RETRY_DELAY).await;
        } else if let Ok(mut changes) = collection.watch(seen, skeg_store::Scope::default()) {
            // Falling behind also means that something has changed.
            drop(changes.next_batch().await);
        }
    }
}

/// A definition without its bulk.
fn outline(mut definition: Value) -> Value {
    definition.entry("spec").remove("versions");
    definition.entry("metadata").remove("managedFields");
    let annotations = definition.entry("metadata").entry("annotations");
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    definition
}

fn awaits_cleanup(definition: &Value) -> bool {
    let metadata = CustomResourceDefinition::of(definition).metadata();
    metadata.deletion_timestamp().is_set() && metadata.finalizers().contains(CLEANUP_FINALIZER)
}

/// Whether a write failed only because the definition has changed since. Logs any other cause.
fn is_overtaken(error: &skeg_object::Status, definition: &Value) -> bool {
    let is_overtaken = matches!(error.code, 404 | 409);
    if !is_overtaken {
        tracing::warn!(definition = definition.name(), error = ?error.message, "cannot update a definition");
    }
    is_overtaken
}

async fn reconcile(registry: &Registry, definition: &Value, all: &Cache<Value>) -> Result<()> {
    let (mut wanted, now) = (definition.clone(), Time::now());
    names::accept(&mut wanted, || all.list(""), now);
    if !conditions::holds(&wanted, "Established") {
        establishment(&wanted).set(&mut wanted, now);
    }
    if let Some(approval) = Approval::of(definition) {
        let (kind, (reason, message)) = ("KubernetesAPIApprovalPolicyConformant", approval.describe(definition));
        Condition { kind, holds: approval == Approval::Approved, reason, message: &message }.set(&mut wanted, now);
    }
    if wanted["status"] == definition["status"] {
        return Ok(());
    }
    let operations = value!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": (definition.resource_version())},
        {"op": "replace", "path": "/status", "value": (wanted.remove("status"))},
    ]);
    let call = registry.system("apiextensions.k8s.io/v1", "customresourcedefinitions/status", "", definition.name())?;
    call.patch(PatchType::Json, operations.into(), &WriteOptions::system()).await.map(drop)
}

fn establishment(definition: &Value) -> Condition<'static> {
    let conversion = CustomResourceDefinition::of(definition).spec().conversion();
    let bundle = conversion.webhook().client_config().ca_bundle();
    let (holds, reason, message) = if !conditions::holds(definition, "NamesAccepted") {
        (false, "NotAccepted", "not all names are accepted")
    } else if !bundle.is_empty() && ClientCas::from_pem(&String::from_utf8_lossy(&bundle.get())).is_err() {
        (false, "InvalidCABundle", "The conversion webhook CABundle is invalid")
    } else {
        (true, "InitialNamesAccepted", "the initial names have been accepted")
    };
    Condition { kind: "Established", holds, reason, message }
}
