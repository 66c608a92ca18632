//! A deleted namespace is emptied, and goes when nothing is left. Its conditions name what is.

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
use crate::everything::{Everything, Observer, Source};

const FINALIZER: &str = "kubernetes";
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const CONCURRENT_DELETES: usize = 32;
/// What other servers hold is not watched.
const REMOTE_RETRY: Duration = Duration::from_secs(5);
/// As upstream, it leaves other servers so long to learn of a deletion and to finish what they had
/// admitted.
const PEER_SECONDS: i64 = 5;
/// Every pod that goes would have all that is left counted again. A pause for each object keeps
/// that work linear.
const PAUSE_EACH: Duration = Duration::from_micros(10);

struct Sweeper<'a> {
    context: &'a Context,
    client: Client,
    namespaces: Informer,
    everything: Everything,
    queue: WorkQueue,
}

pub(crate) async fn run(context: Context) {
    let sweeper = Sweeper {
        context: &context,
        client: context.client.clone(),
        namespaces: context.informer(NAMESPACES),
        everything: Everything::default(),
        queue: WorkQueue::default(),
    };
    let controller =
        Controller::with_queue("namespace", sweeper.queue.clone()).with_max_backoff(MAX_BACKOFF);
    tokio::join!(
        sweeper.everything.follow(&context, &sweeper),
        controller.run(|key| sweeper.reconcile(key))
    );
}

impl Observer for Sweeper<'_> {
    /// Those are asked directly, as only a fresh list proves that nothing is left.
    const WATCHES_AGGREGATED_APIS: bool = false;

    fn on_change(&self, source: &Source, change: &Change) {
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

impl Sweeper<'_> {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let is_held = |namespace: &Value| {
            Namespace::of(namespace)
                .spec()
                .finalizers()
                .contains(FINALIZER)
        };
        let read = || {
            self.namespaces
                .get(&key)
                .filter(|found| found.is_deleted)
                .map(|found| found.tree())
                .filter(is_held)
        };
        if read().is_none() {
            return Ok(Action::await_change());
        }
        // Pods go first, so that none runs on without the policies that confine it.
        let mut failure = self
            .delete(
                self.contents(&key.name)
                    .filter(|(source, _)| source.resource == *PODS),
            )
            .await;
        let mut elsewhere = Remainder::default();
        if !self
            .contents(&key.name)
            .any(|(source, _)| source.resource == *PODS)
        {
            failure = failure.or(self.delete(self.contents(&key.name)).await);
            elsewhere = aggregated::sweep(self.context, &key.name).await;
        }

        let Some(found) = read() else {
            return Ok(Action::await_change());
        };
        let mut namespace = found.clone();
        let left = self.contents(&key.name).collect::<Vec<_>>();
        describe(
            &mut namespace,
            &left,
            &elsewhere,
            failure.as_ref().or(elsewhere.failure.as_ref()),
        );
        if namespace != found {
            namespace = self.client.update_status(NAMESPACES, namespace).await?;
        }
        // That write was stored after any create that had been admitted before the deletion, unless
        // by another server.
        let deleted = Namespace::of(&namespace)
            .metadata()
            .deletion_timestamp()
            .opt();
        if self.context.settings.has_peers
            && deleted.is_some_and(|at| Clock::now() < at.plus_seconds(PEER_SECONDS))
        {
            return failure.map_or(Ok(Action::requeue(Duration::from_secs(1))), Err);
        }
        if left.is_empty() && elsewhere.is_empty() && self.contents(&key.name).len() == 0 {
            NamespaceMut::of(&mut namespace)
                .spec()
                .finalizers()
                .retain(|finalizer| finalizer != FINALIZER);
            unless_gone(
                self.client
                    .send(NAMESPACES, &key, "finalize", Operation::Update(namespace))
                    .await,
            )?;
        }
        if !left.is_empty() {
            tokio::time::sleep(PAUSE_EACH * left.len() as u32).await;
        }
        failure.map_or(
            Ok(if elsewhere.is_empty() {
                Action::await_change()
            } else {
                Action::requeue(REMOTE_RETRY)
            }),
            Err,
        )
    }

    fn contents(&self, namespace: &str) -> std::vec::IntoIter<(Arc<Source>, Arc<Entry>)> {
        let of = |source: Arc<Source>| {
            std::iter::repeat(source.clone()).zip(source.objects.in_namespace(namespace))
        };
        self.everything
            .sources()
            .flat_map(of)
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// Tries them all, and gives the first refusal.
    async fn delete(
        &self,
        objects: impl Iterator<Item = (Arc<Source>, Arc<Entry>)>,
    ) -> Option<Status> {
        let delete = |(source, entry): (Arc<Source>, Arc<Entry>)| async move {
            self.client.delete(&source.resource, &entry).await
        };
        let deletes: Vec<_> = objects
            .filter(|(_, entry)| !entry.is_deleted)
            .map(delete)
            .collect();
        let outcomes: Vec<_> = stream::iter(deletes)
            .buffered(CONCURRENT_DELETES)
            .collect()
            .await;
        outcomes.into_iter().find_map(Result::err)
    }
}

fn describe(
    namespace: &mut Value,
    left: &[(Arc<Source>, Arc<Entry>)],
    elsewhere: &Remainder,
    failure: Option<&Status>,
) {
    let mut resources = BTreeMap::<String, usize>::new();
    let mut finalizers = BTreeMap::<String, usize>::new();
    for (source, entry) in left {
        *resources
            .entry(format!(
                "{}.{} has",
                source.resource.plural,
                source.resource.group()
            ))
            .or_default() += 1;
        for finalizer in entry.finalizers.iter() {
            *finalizers.entry(format!("{finalizer} in")).or_default() += 1;
        }
    }
    resources.extend(
        elsewhere
            .counts
            .iter()
            .map(|(resource, count)| (format!("{resource} has"), *count)),
    );
    let unknown = (!elsewhere.unknown.is_empty()).then(|| {
        format!(
            "Discovery failed for some groups: {}",
            elsewhere.unknown.join(", ")
        )
    });
    let tally = |opening: &str, counts: BTreeMap<String, usize>| {
        let counts: Vec<_> = counts
            .iter()
            .map(|(what, count)| format!("{what} {count} resource instances"))
            .collect();
        (!counts.is_empty()).then(|| format!("{opening}: {}", counts.join(", ")))
    };
    let conditions = [
        (
            "NamespaceDeletionDiscoveryFailure",
            (
                "ResourcesDiscovered",
                "All resources successfully discovered",
            ),
            Some("DiscoveryFailed").zip(unknown),
        ),
        (
            "NamespaceDeletionGroupVersionParsingFailure",
            (
                "ParsedGroupVersions",
                "All legacy kube types successfully parsed",
            ),
            None,
        ),
        (
            "NamespaceDeletionContentFailure",
            (
                "ContentDeleted",
                "All content successfully deleted, may be waiting on finalization",
            ),
            Some("ContentDeletionFailed").zip(
                failure.map(|error| format!("Failed to delete all content: {}", error.message)),
            ),
        ),
        (
            "NamespaceContentRemaining",
            ("ContentRemoved", "All content successfully removed"),
            Some("SomeResourcesRemain").zip(tally("Some resources are remaining", resources)),
        ),
        (
            "NamespaceFinalizersRemaining",
            (
                "ContentHasNoFinalizers",
                "All content-preserving finalizers finished",
            ),
            Some("SomeFinalizersRemain").zip(tally(
                "Some content in the namespace has finalizers remaining",
                finalizers,
            )),
        ),
    ];
    for (kind, all_is_well, trouble) in conditions {
        let (reason, message) = trouble
            .as_ref()
            .map_or(all_is_well, |(reason, message)| (reason, message));
        Condition {
            kind,
            holds: trouble.is_some(),
            reason,
            message,
        }
        .set(namespace, Clock::now());
    }
}
