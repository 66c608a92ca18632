use std::time::Duration;

use futures_util::FutureExt;

use super::*;
use crate::{CommitError, Scope};

#[tokio::test]
async fn a_cancelled_commit_still_runs_whole() {
    let (store, pods) = in_memory(Options::default());
    store.commit(vec![write(&pods, &pod("a"), Some("")), write(&pods, &pod("b"), Some(""))]).now_or_never();
    assert_eq!(put(&store, "c", "").await, 4);
    assert_eq!(contents(&store).len(), 3);
}

#[tokio::test]
async fn a_key_outside_its_collection_is_rejected() {
    let (store, pods) = in_memory(Options::default());
    let writes = vec![write(&pods, &pod("a"), Some("")), write(&pods, "/registry/podsx/a", Some(""))];
    assert!(matches!(store.commit(writes).await, Err(CommitError::Rejected { write: 1, .. })));
    assert_eq!(store.revision(), 1);
}

#[tokio::test]
async fn an_expired_record_is_deleted_unless_it_was_written_again() {
    let (store, pods) = in_memory(Options::default());
    let expiring = |name, time| write(&pods, &pod(name), Some("")).expiring_after(Duration::from_millis(time));
    let rewrite = Write::update(&pods, pod("kept"), 2, text("again"));
    store.commit(vec![expiring("kept", 1), rewrite, expiring("brief", 20)]).await.unwrap();

    let batch = pods.watch(4, Scope::default()).unwrap().next_batch().await.unwrap();
    assert_eq!((&*batch[0].record().key, batch[0].current.is_none()), (&*pod("brief"), true));
    assert_eq!(contents(&store), [(pod("kept"), 3, "again".into())]);
}
