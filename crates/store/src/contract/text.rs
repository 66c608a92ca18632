//! The simplest thing to store, and short ways to write and read it.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Change, Collection, Store, Stored, Write};

pub(crate) const PODS: &str = "/registry/pods";

/// A text whose topic is what follows its `@`.
#[derive(Debug)]
pub(crate) struct Text(pub(crate) String);

impl Stored for Text {
    fn load(_: &str, bytes: &[u8]) -> Result<Self, crate::BoxError> {
        String::from_utf8(bytes.into())
            .map(Self)
            .map_err(Into::into)
    }

    fn bytes(&self) -> Cow<'_, [u8]> {
        self.0.as_bytes().into()
    }

    fn topic(&self) -> Option<&str> {
        self.0.split_once('@').map(|(_, topic)| topic)
    }
}

pub(crate) fn text(value: &str) -> Text {
    Text(value.into())
}

pub(crate) fn pod(name: &str) -> String {
    format!("{PODS}/{name}")
}

/// The write that sets or deletes `key`, whatever is there now.
pub(crate) fn write(collection: &Collection<Text>, key: &str, value: Option<&str>) -> Write<Text> {
    match (collection.get(key), value) {
        (Some(record), Some(value)) => Write::update(collection, key, record.revision, text(value)),
        (Some(record), None) => Write::delete(collection, key, record.revision),
        (None, value) => Write::create(collection, key, text(value.unwrap_or_default())),
    }
}

pub(crate) async fn put(store: &Store<Text>, name: &str, value: &str) -> u64 {
    store
        .commit(vec![write(
            &store.collection(PODS),
            &pod(name),
            Some(value),
        )])
        .await
        .unwrap()[0]
        .revision
}

/// The key, revision and value of every pod.
pub(crate) fn contents(store: &Store<Text>) -> Vec<(String, u64, String)> {
    let snapshot = store.collection(PODS).snapshot();
    snapshot
        .iter()
        .map(|record| {
            (
                record.key.to_string(),
                record.revision,
                record.object.0.clone(),
            )
        })
        .collect()
}

pub(crate) fn revisions(changes: &[Arc<Change<Text>>]) -> Vec<u64> {
    changes.iter().map(|change| change.revision).collect()
}
