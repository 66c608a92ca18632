//! The namespace controller. It deletes everything in a terminating Namespace, says in that
//! Namespace's conditions what is left, and removes the `kubernetes` finalizer when nothing is.

mod aggregated;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use skeg_client::resources::{NAMESPACES, PODS};
use skeg_client::{Change, Client, Entry, Informer, Key, Operation, Result, unless_gone};
use skeg_kinds::conditions::Condition;
use skeg_object::{Status, Value};
use skeg_runtime::{Action, Clock, Controller, WorkQueue};
use skeg_schema::api::core::v1::{Namespace, NamespaceMut};

use self::aggregated::Remainder;
use crate::Context;
use crate::all_resources::{AllResources, ResourceEventHandler, WatchedResource};

const FINALIZER: &str = "kubernetes";
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const CONCURRENT_DELETES: usize = 32;
/// The objects of aggregated APIs are not watched, so they are listed again this often.
const REMOTE_RETRY: Duration = Duration::from_secs(5);
/// As upstream, other API servers get this long to learn of the deletion, and to finish the
/// creations that they had admitted.
const PEER_SECONDS: i64 = 5;
/// Each pod that goes would have all that is left counted again. A pause for each object keeps that
/// work linear.
const PAUSE_EACH: Duration = Duration::from_micros(10);

/// An object in a namespace, with its resource.
type Content = (Arc<WatchedResource>, Arc<Entry>);

struct NamespaceController<'a> {
    context: &'a Context,
    client: Client,
    namespaces: Informer,
    all_resources: AllResources,
    queue: WorkQueue,
}

pub(crate) async fn run(context: Context) {
    let this = NamespaceController {
        context: &context,
        client: context.client.clone(),
        namespaces: context.informer(NAMESPACES),
        all_resources: AllResources::default(),
        queue: WorkQueue::default(),
    };
    let controller =
        Controller::with_queue("namespace", this.queue.clone()).with_max_backoff(MAX_BACKOFF);
    tokio::join!(
        this.all_resources.follow(&context, &this),
        controller.run(|key| this.reconcile(key))
    );
}

impl ResourceEventHandler for NamespaceController<'_> {
    /// Aggregated APIs are asked directly, as only a fresh list proves that nothing is left there.
    const WATCHES_AGGREGATED_APIS: bool = false;

    fn on_change(&self, source: &WatchedResource, change: &Change) {
        let key = &change.entry().key;
        let name = if source.resource == *NAMESPACES {
            &key.name
        } else {
            &key.namespace
        };
        if self
            .namespaces
            .find("", name)
            .is_some_and(|namespace| namespace.is_deleted)
        {
            self.queue.add(Key::new("", name));
        }
    }
}

impl NamespaceController<'_> {
    /// The Namespace, if it is terminating and still has this controller's finalizer.
    fn terminating_namespace(&self, key: &Key) -> Option<Value> {
        let namespace = self
            .namespaces
            .get(key)
            .filter(|entry| entry.is_deleted)?
            .tree();
        let has_finalizer = Namespace::of(&namespace)
            .spec()
            .finalizers()
            .contains(FINALIZER);
        has_finalizer.then_some(namespace)
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        if self.terminating_namespace(&key).is_none() {
            return Ok(Action::await_change());
        }
        // Pods go first, so that none runs on without the policies that confine it.
        let mut failure = self.delete_all(self.pods(&key.name)).await;
        let mut elsewhere = Remainder::default();
        if self.pods(&key.name).is_empty() {
            failure = failure.or(self.delete_all(self.contents(&key.name)).await);
            elsewhere = aggregated::sweep(self.context, &key.name).await;
        }

        let Some(old) = self.terminating_namespace(&key) else {
            return Ok(Action::await_change());
        };
        let mut namespace = old.clone();
        let left = self.contents(&key.name);
        let first_failure = failure.as_ref().or(elsewhere.failure.as_ref());
        set_conditions(&mut namespace, &left, &elsewhere, first_failure);
        if namespace != old {
            namespace = self.client.update_status(NAMESPACES, namespace).await?;
        }
        // That write was stored after every creation that this server had admitted before the
        // deletion. Other servers need time.
        if self.waits_for_peers(&namespace) {
            return failure.map_or(Ok(Action::requeue(Duration::from_secs(1))), Err);
        }
        if left.is_empty() && elsewhere.is_empty() && self.contents(&key.name).is_empty() {
            NamespaceMut::of(&mut namespace)
                .spec()
                .finalizers()
                .retain(|finalizer| finalizer != FINALIZER);
            let finalize = Operation::Update(namespace);
            unless_gone(
                self.client
                    .send(NAMESPACES, &key, "finalize", finalize)
                    .await,
            )?;
        }
        if !left.is_empty() {
            Clock::sleep(PAUSE_EACH * left.len() as u32).await;
        }
        match failure {
            Some(error) => Err(error),
            None if elsewhere.is_empty() => Ok(Action::await_change()),
            None => Ok(Action::requeue(REMOTE_RETRY)),
        }
    }

    fn waits_for_peers(&self, namespace: &Value) -> bool {
        let deleted_at = Namespace::of(namespace)
            .metadata()
            .deletion_timestamp()
            .opt();
        self.context.settings.has_peers
            && deleted_at.is_some_and(|time| Clock::now() < time.plus_seconds(PEER_SECONDS))
    }

    fn contents(&self, namespace: &str) -> Vec<Content> {
        let mut contents = Vec::new();
        for source in self.all_resources.sources() {
            for entry in source.objects.in_namespace(namespace) {
                contents.push((source.clone(), entry));
            }
        }
        contents
    }

    fn pods(&self, namespace: &str) -> Vec<Content> {
        let mut contents = self.contents(namespace);
        contents.retain(|(source, _)| source.resource == *PODS);
        contents
    }

    /// Tries to delete each of the objects, and returns the first refusal.
    async fn delete_all(&self, objects: Vec<Content>) -> Option<Status> {
        let deletes: Vec<_> = objects
            .iter()
            .filter(|(_, entry)| !entry.is_deleted)
            .map(|(source, entry)| self.client.delete(&source.resource, entry))
            .collect();
        let outcomes: Vec<_> = stream::iter(deletes)
            .buffered(CONCURRENT_DELETES)
            .collect()
            .await;
        outcomes.into_iter().find_map(Result::err)
    }
}

/// One of the conditions of a terminating Namespace. Each is true while there is a problem.
struct DeletionCondition {
    kind: &'static str,
    ok_reason: &'static str,
    ok_message: &'static str,
    problem_reason: &'static str,
}

const DISCOVERY_FAILURE: DeletionCondition = DeletionCondition {
    kind: "NamespaceDeletionDiscoveryFailure",
    ok_reason: "ResourcesDiscovered",
    ok_message: "All resources successfully discovered",
    problem_reason: "DiscoveryFailed",
};
const PARSING_FAILURE: DeletionCondition = DeletionCondition {
    kind: "NamespaceDeletionGroupVersionParsingFailure",
    ok_reason: "ParsedGroupVersions",
    ok_message: "All legacy kube types successfully parsed",
    problem_reason: "GroupVersionParsingFailed",
};
const CONTENT_FAILURE: DeletionCondition = DeletionCondition {
    kind: "NamespaceDeletionContentFailure",
    ok_reason: "ContentDeleted",
    ok_message: "All content successfully deleted, may be waiting on finalization",
    problem_reason: "ContentDeletionFailed",
};
const CONTENT_REMAINING: DeletionCondition = DeletionCondition {
    kind: "NamespaceContentRemaining",
    ok_reason: "ContentRemoved",
    ok_message: "All content successfully removed",
    problem_reason: "SomeResourcesRemain",
};
const FINALIZERS_REMAINING: DeletionCondition = DeletionCondition {
    kind: "NamespaceFinalizersRemaining",
    ok_reason: "ContentHasNoFinalizers",
    ok_message: "All content-preserving finalizers finished",
    problem_reason: "SomeFinalizersRemain",
};

impl DeletionCondition {
    fn set(&self, namespace: &mut Value, problem: Option<String>) {
        let condition = Condition {
            kind: self.kind,
            holds: problem.is_some(),
            reason: if problem.is_some() {
                self.problem_reason
            } else {
                self.ok_reason
            },
            message: problem.as_deref().unwrap_or(self.ok_message),
        };
        condition.set(namespace, Clock::now());
    }
}

fn set_conditions(
    namespace: &mut Value,
    left: &[Content],
    elsewhere: &Remainder,
    failure: Option<&Status>,
) {
    let mut resources = BTreeMap::<String, usize>::new();
    let mut finalizers = BTreeMap::<String, usize>::new();
    for (source, entry) in left {
        let resource = &source.resource;
        *resources
            .entry(format!("{}.{} has", resource.plural, resource.group()))
            .or_default() += 1;
        for finalizer in &entry.finalizers {
            *finalizers.entry(format!("{finalizer} in")).or_default() += 1;
        }
    }
    for (resource, count) in &elsewhere.counts {
        resources.insert(format!("{resource} has"), *count);
    }
    let undiscovered = (!elsewhere.unknown.is_empty()).then(|| {
        format!(
            "Discovery failed for some groups: {}",
            elsewhere.unknown.join(", ")
        )
    });
    let failure = failure.map(|error| format!("Failed to delete all content: {}", error.message));
    let resources = describe_counts("Some resources are remaining", &resources);
    let finalizers = describe_counts(
        "Some content in the namespace has finalizers remaining",
        &finalizers,
    );

    DISCOVERY_FAILURE.set(namespace, undiscovered);
    PARSING_FAILURE.set(namespace, None);
    CONTENT_FAILURE.set(namespace, failure);
    CONTENT_REMAINING.set(namespace, resources);
    FINALIZERS_REMAINING.set(namespace, finalizers);
}

/// A message such as `Some resources are remaining: pods. has 2 resource instances`, or `None` if
/// there is nothing to count.
fn describe_counts(opening: &str, counts: &BTreeMap<String, usize>) -> Option<String> {
    if counts.is_empty() {
        return None;
    }
    let parts: Vec<_> = counts
        .iter()
        .map(|(what, count)| format!("{what} {count} resource instances"))
        .collect();
    Some(format!("{opening}: {}", parts.join(", ")))
}
