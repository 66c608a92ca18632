use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::*;
use crate::{Change, Gone, Keys, Record, Scope, SnapshotError};

#[tokio::test]
async fn a_stalled_watcher_is_gone_once_history_has_passed_it_and_an_idle_one_is_not() {
    let (store, pods) = in_memory(Options {
        history_bytes: 4096,
        ..Options::default()
    });
    let quiet = store.collection("/registry/quiet");
    let mut stalled = pods.watch(1, Scope::default()).unwrap();
    let mut idle = pods
        .watch(
            1,
            Scope {
                keys: Keys::Exact(pod("b")),
                topic: None,
            },
        )
        .unwrap();
    for _ in 0..10 {
        put(&store, "a", &"x".repeat(1000)).await;
    }
    assert!(matches!(
        stalled.next_batch().await,
        Err(Gone { requested: 1, .. })
    ));
    assert!(matches!(pods.snapshot_at(1), Err(SnapshotError::Gone(_))));
    assert!(pods.changes_since(store.revision() - 3).is_ok());
    assert!(quiet.watch(1, Scope::default()).is_ok() && quiet.snapshot_at(1).is_ok());

    let revision = put(&store, "b", "").await;
    assert_eq!(revisions(&idle.next_batch().await.unwrap()), [revision]);
}

#[tokio::test]
async fn a_busy_collection_drops_its_own_history_and_not_that_of_others() {
    let (store, pods) = in_memory(Options {
        history_bytes: 8192,
        ..Options::default()
    });
    let nodes = store.collection("/registry/nodes");
    for value in ["1", "2", "3"] {
        store
            .commit(vec![write(&nodes, "/registry/nodes/a", Some(value))])
            .await
            .unwrap();
        for _ in 0..20 {
            put(&store, "a", &"x".repeat(1000)).await;
        }
    }
    assert!(pods.changes_since(store.revision() - 10).is_err());
    assert_eq!(nodes.changes_since(1).unwrap().len(), 3);
    assert!(nodes.snapshot_at(1).is_ok());
}

#[tokio::test]
async fn old_history_is_dropped_without_further_writes() {
    let (store, pods) = in_memory(Options {
        history_age: Duration::from_millis(10),
        ..Options::default()
    });
    let revision = put(&store, "a", "").await;
    while pods.changes_since(1).is_ok() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(
        pods.changes_since(1).unwrap_err(),
        Gone {
            requested: 1,
            oldest: revision
        }
    );
    assert_eq!(pods.snapshot_at(revision).unwrap().iter().len(), 1);
}

#[tokio::test]
async fn a_snapshot_expires_with_its_age_though_its_collection_has_not_changed() {
    let (store, pods) = in_memory(Options {
        history_age: Duration::from_millis(10),
        ..Options::default()
    });
    let listed_at = put(&store, "a", "").await;
    let nodes = store.collection("/registry/nodes");
    store
        .commit(vec![write(&nodes, "/registry/nodes/a", Some(""))])
        .await
        .unwrap();
    while nodes.changes_since(listed_at).is_ok() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }

    let expired = Gone {
        requested: listed_at,
        oldest: store.revision(),
    };
    assert_eq!(
        pods.snapshot_at(listed_at).err(),
        Some(crate::SnapshotError::Gone(expired))
    );
    assert!(pods.snapshot_at(store.revision()).is_ok());
    // A watch misses nothing, so its client need not list again.
    assert_eq!(pods.changes_since(listed_at).unwrap().len(), 0);
}

#[tokio::test]
async fn a_large_commit_arrives_whole_in_bounded_batches_and_streams_from_a_snapshot() {
    let (store, pods) = in_memory(Options {
        history_bytes: 0,
        ..Options::default()
    });
    let keys: Vec<_> = (1000..3000).map(|index| pod(&index.to_string())).collect();
    let changes = store
        .commit(keys.iter().map(|key| write(&pods, key, Some(""))).collect())
        .await
        .unwrap();

    let mut watcher = pods.watch(1, Scope::default()).unwrap();
    let batches = Vec::from_iter(
        std::iter::from_fn(|| watcher.next_batch().now_or_never()).map(Result::unwrap),
    );
    assert_eq!(
        (batches.len(), revisions(&batches.concat())),
        (4, revisions(&changes))
    );
    let mut narrow = pods
        .watch(
            1,
            Scope {
                keys: Keys::Exact(pod("2999")),
                topic: None,
            },
        )
        .unwrap();
    assert_eq!(
        revisions(&narrow.next_batch().await.unwrap()),
        [store.revision()]
    );

    let records = pods.snapshot().into_range(PODS, None);
    put(&store, "2000-later", "").await;
    let streamed =
        std::thread::spawn(|| Vec::from_iter(records.map(|record| record.key.to_string())));
    assert_eq!(streamed.join().unwrap(), keys);
}

#[tokio::test]
async fn a_batch_does_not_end_inside_a_revision() {
    let (store, pods) = in_memory(Options::default());
    let mut watcher = pods.watch(1, Scope::default()).unwrap();
    // As when a lease ends in etcd.
    store.shared().publish(&Options::default(), |state, woken| {
        for index in 0..1000 {
            let key = pod(&index.to_string()).into();
            let revision = 2 + index / 600;
            let current = Some(Arc::new(Record {
                key,
                revision,
                object: text(""),
                expiry: None,
                is_stale: false,
            }));
            state.apply(
                pods.identity.index,
                &Arc::new(Change {
                    revision,
                    previous: None,
                    current,
                }),
                Instant::now(),
                woken,
            );
        }
    });
    let batches = std::iter::from_fn(|| watcher.next_batch().now_or_never())
        .map(|batch| revisions(&batch.unwrap()));
    assert_eq!(Vec::from_iter(batches), [vec![2; 600], vec![3; 400]]);
}

#[test]
fn a_revision_ahead_of_the_store_cannot_be_read_but_can_be_awaited() {
    let (store, pods) = in_memory(Options::default());
    assert_eq!(
        pods.snapshot_at(2).err(),
        Some(SnapshotError::TooNew {
            requested: 2,
            current: 1
        })
    );
    assert_eq!(
        (
            store.wait_for(1).now_or_never(),
            store.wait_for(2).now_or_never()
        ),
        (Some(()), None)
    );
    assert!(
        pods.watch(u64::MAX, Scope::default())
            .unwrap()
            .next_batch()
            .now_or_never()
            .is_none()
    );
}
