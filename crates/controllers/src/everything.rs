//! The objects of every resource, including those that CustomResourceDefinitions add later.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use parking_lot::RwLock;
use skeg_client::resources::{DEFINITIONS, Served};
use skeg_client::{Change, Connection, Informer, Resource};
use skeg_object::{GroupName, Str, split_api_version};

/// One resource, and its objects.
pub(crate) struct Source {
    pub resource: Resource,
    pub namespaced: bool,
    pub objects: Informer,
    pub versions: Vec<Str>,
}

impl Source {
    pub(crate) fn serves(&self, api_version: &str) -> bool {
        let version = split_api_version(api_version).1;
        self.versions.iter().any(|served| served == version)
    }

    fn is(&self, served: &Served) -> bool {
        self.resource == served.resource && self.namespaced == served.namespaced && self.versions == served.versions
    }
}

/// A kind in any version. Upstream also knows each kind in lower case, and owner references rely on that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupKind(Str, Str);

impl GroupKind {
    pub(crate) fn new(api_version: &str, kind: &str) -> Self {
        Self(split_api_version(api_version).0.into(), Str::from(kind).to_ascii_lowercase())
    }

    pub(crate) fn of(resource: &Resource) -> Self {
        Self::new(&resource.api_version, &resource.kind)
    }
}

pub(crate) trait Observer {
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
        let source = self.0.read().get(&GroupKind::new(api_version, kind)).cloned()?;
        let is_lower_case = !kind.contains(|letter: char| letter.is_ascii_uppercase());
        (is_lower_case || source.resource.kind == kind).then_some(source)
    }

    /// Keeps up with what is served, until it is dropped.
    pub(crate) async fn follow(&self, connection: &Connection, observer: &impl Observer) {
        let mut definitions = connection.informer(DEFINITIONS).changes();
        let mut follower =
            Follower { everything: self, connection, observer, followed: HashMap::new(), changes: SelectAll::new() };
        // The cluster in this process always answers.
        for served in connection.served().await.unwrap_or_default() {
            follower.start(served);
        }
        loop {
            tokio::select! {
                biased;
                Some(change) = definitions.next() => follower.refresh(&change.entry().key.name).await,
                Some((change, source)) = follower.changes.next() => observer.on_change(&source, &change),
            }
        }
    }
}

struct Follower<'a, O> {
    everything: &'a Everything,
    connection: &'a Connection,
    observer: &'a O,
    /// By `plural.group`, which is also the name of a CustomResourceDefinition.
    followed: HashMap<String, (Arc<Source>, AbortHandle)>,
    changes: SelectAll<BoxStream<'static, (Change, Arc<Source>)>>,
}

impl<O: Observer> Follower<'_, O> {
    async fn refresh(&mut self, name: &str) {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let Ok(served) = self.connection.served_as(group, plural).await else { return };
        if let (Some((source, _)), Some(served)) = (self.followed.get(name), &served)
            && source.is(served)
        {
            return;
        }
        self.stop(name);
        if let Some(served) = served {
            self.start(served);
        }
    }

    fn start(&mut self, Served { resource, namespaced, versions }: Served) {
        let name = GroupName::new(resource.group(), &resource.plural).to_string();
        let source = Arc::new(Source { objects: self.connection.informer(&resource), resource, namespaced, versions });
        let (changes, handle) = stream::abortable(source.objects.changes().zip(stream::repeat(source.clone())));
        self.changes.push(changes.boxed());
        self.everything.0.write().insert(GroupKind::of(&source.resource), source.clone());
        self.observer.on_served(&source);
        self.followed.insert(name, (source, handle));
    }

    fn stop(&mut self, name: &str) {
        let Some((source, handle)) = self.followed.remove(name) else { return };
        // A definition goes right after its objects, and the observer must learn that those went.
        source.objects.catch_up();
        while let Some(Some((change, source))) = tokio::task::unconstrained(self.changes.next()).now_or_never() {
            self.observer.on_change(&source, &change);
        }
        handle.abort();
        let mut sources = self.everything.0.write();
        let kind = GroupKind::of(&source.resource);
        // Another definition may have taken the kind's name already.
        if sources.get(&kind).is_some_and(|known| Arc::ptr_eq(known, &source)) {
            sources.remove(&kind);
        }
    }
}
