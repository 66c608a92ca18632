//! Watches the objects of every resource, including those that CRDs and APIServices add later. The
//! garbage collector, the namespace controller and the quota controller each have such a watch.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use parking_lot::RwLock;
use skeg_client::resources::{CRDS, Served};
use skeg_client::{Change, Client, Informer, Resource};
use skeg_object::{GroupName, Str, split_api_version};

use crate::Context;

/// One resource that is served, and its objects.
pub(crate) struct WatchedResource {
    pub resource: Resource,
    pub namespaced: bool,
    pub objects: Informer,
    /// The versions in which the resource is served.
    pub versions: Vec<Str>,
    /// If an aggregated API serves it, `objects` may lag behind that server, or be empty while it
    /// is down.
    pub is_aggregated: bool,
    /// The client with which the controller writes these objects.
    pub client: Client,
}

impl WatchedResource {
    pub(crate) fn serves(&self, api_version: &str) -> bool {
        let version = split_api_version(api_version).1;
        self.versions.iter().any(|served| served == version)
    }

    fn is(&self, served: &Served, is_aggregated: bool) -> bool {
        self.is_aggregated == is_aggregated
            && self.resource == served.resource
            && self.namespaced == served.namespaced
            && self.versions == served.versions
    }
}

/// A kind in any version. It ignores case, because upstream also knows each kind in lower case, and
/// owner references rely on that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupKind(Str, Str);

impl GroupKind {
    pub(crate) fn new(api_version: &str, kind: &str) -> Self {
        Self(
            split_api_version(api_version).0.into(),
            Str::from(kind).to_ascii_lowercase(),
        )
    }

    pub(crate) fn of(resource: &Resource) -> Self {
        Self::new(&resource.api_version, &resource.kind)
    }
}

/// A controller that is told of changes to objects of any resource.
pub(crate) trait ResourceEventHandler {
    const WATCHES_AGGREGATED_APIS: bool = true;

    /// Is called with each existing object as an addition, and then with every change.
    fn on_change(&self, source: &WatchedResource, change: &Change);

    /// Is called when a resource is newly served, or is served in other versions than before.
    fn on_served(&self, _source: &WatchedResource) {}
}

/// The resources that are served now. It is empty until [`Self::follow`] runs.
#[derive(Default)]
pub(crate) struct AllResources(RwLock<imbl::OrdMap<GroupKind, Arc<WatchedResource>>>);

impl AllResources {
    pub(crate) fn sources(&self) -> impl Iterator<Item = Arc<WatchedResource>> + use<> {
        self.0.read().clone().into_iter().map(|(_, source)| source)
    }

    /// Finds the resource of a kind. The version does not count, and the kind may be in lower case.
    pub(crate) fn of_kind(&self, api_version: &str, kind: &str) -> Option<Arc<WatchedResource>> {
        let source = self
            .0
            .read()
            .get(&GroupKind::new(api_version, kind))
            .cloned()?;
        let is_lower_case = !kind.contains(|letter: char| letter.is_ascii_uppercase());
        (is_lower_case || source.resource.kind == kind).then_some(source)
    }

    /// Starts and stops informers as resources come and go, and passes their changes to the
    /// handler, until it is dropped.
    pub(crate) async fn follow<Handler: ResourceEventHandler>(
        &self,
        context: &Context,
        handler: &Handler,
    ) {
        let mut crds = context.informer(CRDS).changes();
        let mut discoveries = context.settings.aggregator.discoveries();
        discoveries.mark_changed();
        let mut watcher = Watcher {
            all_resources: self,
            context,
            handler,
            followed: HashMap::new(),
            changes: SelectAll::new(),
        };
        // Discovery cannot fail on either connection, as both answer it without a request.
        for served in context.connection.served().await.unwrap_or_default() {
            watcher.start(served, false);
        }
        loop {
            tokio::select! {
                biased;
                Some(change) = crds.next() => watcher.refresh(&change.entry().key.name).await,
                Ok(()) = discoveries.changed(), if Handler::WATCHES_AGGREGATED_APIS => {
                    watcher.refresh_aggregated().await;
                }
                Some((change, source)) = watcher.changes.next() => {
                    handler.on_change(&source, &change);
                }
            }
        }
    }
}

/// A resource's `plural.group`, which is also the name of its CRD.
fn name_of(resource: &Resource) -> String {
    GroupName::new(resource.group(), &resource.plural).to_string()
}

/// The state of [`AllResources::follow`].
struct Watcher<'a, Handler> {
    all_resources: &'a AllResources,
    context: &'a Context,
    handler: &'a Handler,
    /// The watched resources by [`name_of`], each with the handle that ends its stream of changes.
    followed: HashMap<String, (Arc<WatchedResource>, AbortHandle)>,
    changes: SelectAll<BoxStream<'static, (Change, Arc<WatchedResource>)>>,
}

impl<Handler: ResourceEventHandler> Watcher<'_, Handler> {
    async fn refresh_aggregated(&mut self) {
        let served = self
            .context
            .settings
            .aggregated
            .served()
            .await
            .unwrap_or_default();
        let mut names: BTreeSet<_> = served
            .iter()
            .map(|served| name_of(&served.resource))
            .collect();
        let followed = self
            .followed
            .iter()
            .filter(|(_, (source, _))| source.is_aggregated);
        names.extend(followed.map(|(name, _)| name.clone()));
        for found in self.context.settings.aggregator.peer_resources() {
            names.insert(GroupName::new(&found.group, found.plural()).to_string());
        }
        for name in names {
            self.refresh(&name).await;
        }
    }

    /// Starts, restarts or stops the watch of one resource, to match what discovery says of it.
    async fn refresh(&mut self, name: &str) {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let context = self.context;
        let aggregated = context
            .settings
            .aggregated
            .served_as(group, plural)
            .await
            .unwrap_or_default();
        let aggregated = aggregated.filter(|_| Handler::WATCHES_AGGREGATED_APIS);
        let is_aggregated = aggregated.is_some();
        let mut local = context
            .connection
            .served_as(group, plural)
            .await
            .unwrap_or_default();
        if let Some(local) = &mut local {
            // An owner reference may name a version that only a peer serves.
            for found in context.settings.aggregator.peer_resources() {
                if found.group == group && found.plural() == plural {
                    local.versions.push(found.version);
                }
            }
        }
        let served = aggregated.or(local);
        if let (Some((source, _)), Some(served)) = (self.followed.get(name), &served)
            && source.is(served, is_aggregated)
        {
            return;
        }
        self.stop(name);
        if let Some(served) = served {
            self.start(served, is_aggregated);
        }
    }

    fn start(&mut self, served: Served, is_aggregated: bool) {
        let context = self.context;
        let (connection, client) = if is_aggregated {
            (&context.settings.aggregated, &context.aggregated_client)
        } else {
            (&context.connection, &context.client)
        };
        let source = Arc::new(WatchedResource {
            objects: connection.informer(&served.resource),
            client: client.clone(),
            resource: served.resource,
            namespaced: served.namespaced,
            versions: served.versions,
            is_aggregated,
        });
        let (changes, handle) =
            stream::abortable(source.objects.changes().zip(stream::repeat(source.clone())));
        self.changes.push(changes.boxed());
        self.all_resources
            .0
            .write()
            .insert(GroupKind::of(&source.resource), source.clone());
        self.handler.on_served(&source);
        self.followed
            .insert(name_of(&source.resource), (source, handle));
    }

    fn stop(&mut self, name: &str) {
        let Some((source, handle)) = self.followed.remove(name) else {
            return;
        };
        // A CRD is removed right after its objects, and the handler must still learn that those
        // went.
        source.objects.catch_up();
        while let Some(Some((change, source))) =
            tokio::task::unconstrained(self.changes.next()).now_or_never()
        {
            self.handler.on_change(&source, &change);
        }
        handle.abort();
        let mut sources = self.all_resources.0.write();
        let kind = GroupKind::of(&source.resource);
        // Another CRD may have taken the kind's name already.
        if sources
            .get(&kind)
            .is_some_and(|current| Arc::ptr_eq(current, &source))
        {
            sources.remove(&kind);
        }
    }
}
