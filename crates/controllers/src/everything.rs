//! The objects of every resource, including those that CustomResourceDefinitions add later.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, AbortHandle, SelectAll};
use parking_lot::RwLock;
use skeg_client::resources::{DEFINITIONS, Served};
use skeg_client::{Change, Connection, Informer, Resource};
use skeg_object::split_api_version;

pub(crate) struct Source {
    pub resource: Resource,
    pub namespaced: bool,
    pub objects: Informer,
}

/// It is empty until [`Self::follow`] runs.
#[derive(Default)]
pub(crate) struct Everything(RwLock<Arc<[Arc<Source>]>>);

impl Everything {
    pub(crate) fn sources(&self) -> Arc<[Arc<Source>]> {
        self.0.read().clone()
    }

    /// The version does not count.
    pub(crate) fn of_kind(&self, api_version: &str, kind: &str) -> Option<Arc<Source>> {
        let group = split_api_version(api_version).0;
        self.sources().iter().find(|source| source.resource.kind == kind && source.resource.group() == group).cloned()
    }

    /// Keeps up with what is served, and shows `hear` each object and then every change, until it is dropped.
    pub(crate) async fn follow(&self, connection: &Connection, mut hear: impl FnMut(&Arc<Source>, &Change)) {
        let mut definitions = connection.informer(DEFINITIONS).changes().ready_chunks(256);
        let (mut known, mut changes) = (BTreeMap::<Resource, (Arc<Source>, AbortHandle)>::new(), SelectAll::new());
        loop {
            if let Ok(served) = connection.served().await {
                let is_gone = |resource: &Resource, _: &mut _| !served.iter().any(|found| found.resource == *resource);
                known.extract_if(.., is_gone).for_each(|(_, (_, stream))| stream.abort());
                for Served { resource, namespaced } in served {
                    known.entry(resource.clone()).or_insert_with(|| {
                        let source = Arc::new(Source { objects: connection.informer(&resource), resource, namespaced });
                        let (stream, handle) =
                            stream::abortable(source.objects.changes().zip(stream::repeat(source.clone())));
                        changes.push(stream);
                        (source, handle)
                    });
                }
                let sources = known.values().map(|(source, _)| source.clone()).collect();
                *self.0.write() = sources;
            }
            loop {
                tokio::select! {
                    biased;
                    _ = definitions.next() => break,
                    Some((change, source)) = changes.next() => hear(&source, &change),
                }
            }
        }
    }
}
