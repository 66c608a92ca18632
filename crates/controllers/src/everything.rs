//! The objects of every resource, including those that CustomResourceDefinitions and APIServices
//! add later.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use parking_lot::RwLock;
use skeg_client::resources::{CRDS, Served};
use skeg_client::{Change, Client, Informer, Resource};
use skeg_object::{GroupName, Str, split_api_version};

use crate::Context;

/// One resource, and its objects.
pub(crate) struct Source {
    pub resource: Resource,
    pub namespaced: bool,
    pub objects: Informer,
    pub versions: Vec<Str>,
    /// Then `objects` may lag behind their server, or be empty while that is down.
    pub is_aggregated: bool,
    /// The controller's way to write them.
    pub client: Client,
}

impl Source {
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

/// A kind in any version. Upstream also knows each kind in lower case, and owner references rely on
/// that.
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

pub(crate) trait Observer {
    const WATCHES_AGGREGATED_APIS: bool = true;

    /// Sees each existing object as an addition, and then every change.
    fn on_change(&self, source: &Source, change: &Change);

    /// A resource is served now, or in other versions than before.
    fn on_served(&self, _source: &Source) {}
}

/// It is empty until [`Self::follow`] runs.
#[derive(Default)]
pub(crate) struct Everything(RwLock<imbl::OrdMap<GroupKind, Arc<Source>>>);

impl Everything {
    pub(crate) fn sources(&self) -> impl Iterator<Item = Arc<Source>> + use<> {
        self.0.read().clone().into_iter().map(|(_, source)| source)
    }

    /// The version does not count, and the kind may be in lower case.
    pub(crate) fn of_kind(&self, api_version: &str, kind: &str) -> Option<Arc<Source>> {
        let source = self
            .0
            .read()
            .get(&GroupKind::new(api_version, kind))
            .cloned()?;
        let is_lower_case = !kind.contains(|letter: char| letter.is_ascii_uppercase());
        (is_lower_case || source.resource.kind == kind).then_some(source)
    }

    /// Keeps up with what is served, until it is dropped.
    pub(crate) async fn follow<O: Observer>(&self, context: &Context, observer: &O) {
        let mut definitions = context.informer(CRDS).changes();
        let mut discoveries = context.settings.aggregator.discoveries();
        discoveries.mark_changed();
        let mut follower = Follower {
            everything: self,
            context,
            observer,
            followed: HashMap::new(),
            changes: SelectAll::new(),
        };
        // Neither connection fails to say what it serves, as both know that without a request.
        for served in context.connection.served().await.unwrap_or_default() {
            follower.start(served, false);
        }
        loop {
            tokio::select! {
                biased;
                Some(change) = definitions.next() => follower.refresh(&change.entry().key.name).await,
                Ok(()) = discoveries.changed(), if O::WATCHES_AGGREGATED_APIS => follower.refresh_aggregated().await,
                Some((change, source)) = follower.changes.next() => observer.on_change(&source, &change),
            }
        }
    }
}

/// `plural.group`, which is also the name of a CustomResourceDefinition.
fn name_of(resource: &Resource) -> String {
    GroupName::new(resource.group(), &resource.plural).to_string()
}

struct Follower<'a, O> {
    everything: &'a Everything,
    context: &'a Context,
    observer: &'a O,
    /// By [`name_of`].
    followed: HashMap<String, (Arc<Source>, AbortHandle)>,
    changes: SelectAll<BoxStream<'static, (Change, Arc<Source>)>>,
}

impl<O: Observer> Follower<'_, O> {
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
        for name in names {
            self.refresh(&name).await;
        }
    }

    async fn refresh(&mut self, name: &str) {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let aggregated = self
            .context
            .settings
            .aggregated
            .served_as(group, plural)
            .await
            .unwrap_or_default();
        let aggregated = aggregated.filter(|_| O::WATCHES_AGGREGATED_APIS);
        let is_aggregated = aggregated.is_some();
        let served = aggregated.or(self
            .context
            .connection
            .served_as(group, plural)
            .await
            .unwrap_or_default());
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

    fn start(
        &mut self,
        Served {
            resource,
            namespaced,
            versions,
        }: Served,
        is_aggregated: bool,
    ) {
        let Context {
            connection,
            client,
            aggregated_client,
            settings,
            ..
        } = self.context;
        let source = Arc::new(Source {
            objects: if is_aggregated {
                settings.aggregated.informer(&resource)
            } else {
                connection.informer(&resource)
            },
            client: if is_aggregated {
                aggregated_client.clone()
            } else {
                client.clone()
            },
            resource,
            namespaced,
            versions,
            is_aggregated,
        });
        let (changes, handle) =
            stream::abortable(source.objects.changes().zip(stream::repeat(source.clone())));
        self.changes.push(changes.boxed());
        self.everything
            .0
            .write()
            .insert(GroupKind::of(&source.resource), source.clone());
        self.observer.on_served(&source);
        self.followed
            .insert(name_of(&source.resource), (source, handle));
    }

    fn stop(&mut self, name: &str) {
        let Some((source, handle)) = self.followed.remove(name) else {
            return;
        };
        // A definition goes right after its objects, and the observer must learn that those went.
        source.objects.catch_up();
        while let Some(Some((change, source))) =
            tokio::task::unconstrained(self.changes.next()).now_or_never()
        {
            self.observer.on_change(&source, &change);
        }
        handle.abort();
        let mut sources = self.everything.0.write();
        let kind = GroupKind::of(&source.resource);
        // Another definition may have taken the kind's name already.
        if sources
            .get(&kind)
            .is_some_and(|known| Arc::ptr_eq(known, &source))
        {
            sources.remove(&kind);
        }
    }
}
