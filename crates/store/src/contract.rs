//! What every backend promises. `cargo test` holds the embedded store to it, and `cargo xtask e2e
//! etcd` a real etcd.
//!
//! A case panics if it fails. None assumes that revisions are consecutive, as others may write to
//! the same etcd.

#![allow(clippy::unwrap_used)]

mod cases;
pub(crate) mod text;

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

use self::text::{PODS, Text, pod, put, write};
use crate::{Codec, CommitError, Etcd, Layout, Options, Store};

/// Where a case keeps its records. It is empty at first.
pub enum Place {
    /// The embedded store, in this folder.
    Folder(PathBuf),
    /// A prefix in this etcd.
    Etcd(Etcd),
}

impl Place {
    async fn open_with(&self, options: Options) -> Store<Text> {
        match self {
            Self::Folder(folder) => Store::open(folder, options).unwrap(),
            Self::Etcd(etcd) => Store::connect(etcd.clone(), Arc::new(Plain), options)
                .await
                .unwrap(),
        }
    }

    async fn open(&self) -> Store<Text> {
        self.open_with(Options::default()).await
    }
}

/// One test of the contract. It panics if the backend breaks it.
pub type Case = fn(Place) -> Pin<Box<dyn Future<Output = ()> + Send>>;

macro_rules! cases {
    ($($name:ident,)*) => {
        /// Each with its name.
        pub const CASES: &[(&str, Case)] = &[$((stringify!($name), |place| Box::pin(cases::$name(place))),)*];

        #[cfg(test)]
        mod embedded {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $name() {
                let folder = tempfile::tempdir().unwrap();
                super::cases::$name(super::Place::Folder(folder.path().into())).await;
            }
        )*}
    };
}

cases! {
    random_commits_are_all_or_nothing_and_history_tells_them_apart,
    of_writers_that_race_for_a_revision_one_wins,
    commits_that_lose_a_race_leave_nothing_behind,
    a_watcher_sees_concurrent_writes_once_and_in_order,
    a_watcher_that_history_has_passed_is_gone,
    a_write_conflicts_if_the_record_that_it_rests_on_has_changed,
    a_cancelled_commit_still_runs_whole,
    a_key_outside_its_collection_is_rejected,
    records_expire_unless_they_are_written_again,
    records_and_revisions_outlast_the_store,
    the_size_on_disk_is_known,
    values_are_encrypted_at_rest,
}

/// Applies only to etcd. `pause(true)` suspends etcd, and `pause(false)` resumes it.
pub async fn a_write_without_an_answer_is_uncertain(place: Place, pause: impl Fn(bool)) {
    let store = place.open().await;
    let pods = store.collection(PODS);
    pause(true);
    let outcome = store.commit(vec![write(&pods, &pod("a"), Some(""))]).await;
    pause(false);
    assert!(
        matches!(outcome, Err(CommitError::Uncertain(_))),
        "{outcome:?}"
    );
    while store.catch_up().await.is_err() {
        tokio::task::yield_now().await;
    }
    put(&store, "b", "").await;
}

struct Plain;

impl Codec<Text> for Plain {
    fn collection<'a>(&self, key: &'a str) -> Option<&'a str> {
        key.match_indices('/')
            .nth(2)
            .map(|(slash, _)| &key[..slash])
    }

    fn encode(&self, _: &str, object: &Text) -> Result<Bytes, crate::BoxError> {
        Ok(object.0.clone().into())
    }

    fn decode(&self, collection: &str, value: &[u8]) -> Result<Text, crate::BoxError> {
        crate::Stored::load(collection, value)
    }

    fn layout(&self) -> Layout {
        Layout {
            built_in: vec![PODS],
            definitions: PODS,
            defined_by: |_| None,
        }
    }
}
