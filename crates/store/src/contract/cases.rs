use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;

use super::Place;
use super::text::*;
use crate::{
    CommitError, Decrypted, Gone, Options, Scope, Snapshot, Store, Transformer, Watcher, Write,
};

const NODES: &str = "/registry/minions";

type Model = BTreeMap<String, (u64, String)>;

fn as_model(snapshot: &Snapshot<Text>) -> Model {
    snapshot
        .iter()
        .map(|record| {
            (
                record.key.to_string(),
                (record.revision, record.object.0.clone()),
            )
        })
        .collect()
}

/// The revisions of the next `count` changes.
async fn take(watcher: &mut Watcher<Text>, count: usize) -> Vec<u64> {
    let mut seen = Vec::new();
    while seen.len() < count {
        seen.extend(revisions(&watcher.next_batch().await.unwrap()));
    }
    seen
}

/// Runs so many writers at once, each with its number, and gives what they return.
async fn race<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    store: &Store<Text>,
    writers: usize,
    writer: impl Fn(Store<Text>, usize) -> F,
) -> Vec<T> {
    JoinSet::from_iter((0..writers).map(|number| writer(store.clone(), number)))
        .join_all()
        .await
}

pub(super) async fn random_commits_are_all_or_nothing_and_history_tells_them_apart(place: Place) {
    let store = place.open().await;
    let mut random = fastrand::Rng::with_seed(6);
    let collections = [PODS, NODES].map(|prefix| store.collection(prefix));
    let start = store.revision();
    let mut models = [Model::new(), Model::new()];
    let mut past = Vec::new();
    for round in 0..60 {
        let mut writes = Vec::new();
        let mut tables = Vec::new();
        let mut conflict = None;
        let count = random.usize(1..5);
        for (index, slot) in random.choose_multiple(0..8, count).into_iter().enumerate() {
            let collection = &collections[slot % 2];
            let key = format!("{}/{slot}", collections[slot % 2].prefix());
            let found = models[slot % 2].get(&key).map(|(revision, _)| *revision);
            let expected = if random.u8(..8) == 0 {
                random.bool().then_some(1)
            } else {
                found
            };
            conflict = conflict.or((expected != found).then_some(CommitError::Conflict {
                write: index,
                found,
            }));
            tables.push(slot % 2);
            writes.push(match expected {
                None => Write::create(collection, key, Text(round.to_string())),
                Some(revision) if random.bool() => {
                    Write::update(collection, key, revision, Text(round.to_string()))
                }
                Some(revision) => Write::delete(collection, key, revision),
            });
        }
        let outcome = store.commit(writes).await;
        assert_eq!(
            outcome.as_ref().map(Vec::len),
            conflict.as_ref().map_or(Ok(count), Err),
            "round {round}"
        );
        let mut changes = Vec::from_iter(outcome.unwrap_or_default().into_iter().zip(tables));
        changes.sort_by_key(|(change, _)| change.revision);
        for (change, table) in changes {
            let key = change.record().key.to_string();
            match change.current {
                Some(_) => models[table].insert(key, (change.revision, round.to_string())),
                None => models[table].remove(&key),
            };
            past.push((table, change.revision, models[table].clone()));
        }
        assert_eq!(
            collections
                .each_ref()
                .map(|collection| as_model(&collection.snapshot())),
            models,
            "round {round}"
        );
    }
    for (table, revision, model) in &past {
        assert_eq!(
            as_model(&collections[*table].snapshot_at(*revision).unwrap()),
            *model
        );
    }
    for (table, collection) in collections.iter().enumerate() {
        let expected = Vec::from_iter(
            past.iter()
                .filter(|step| step.0 == table)
                .map(|step| step.1),
        );
        assert!(
            expected.len() > 20 && expected.is_sorted_by(|one, next| one < next),
            "{expected:?}"
        );
        assert_eq!(
            take(
                &mut collection.watch(start, Scope::default()).unwrap(),
                expected.len()
            )
            .await,
            expected
        );
    }
}

pub(super) async fn of_writers_that_race_for_a_revision_one_wins(place: Place) {
    let store = place.open().await;
    put(&store, "counter", "0").await;
    let add_ten = |store: Store<Text>, _| async move {
        let pods = store.collection(PODS);
        let mut added = 0;
        while added < 10 {
            let read = pods.get(&pod("counter")).unwrap();
            let next = Text((read.object.0.parse::<u32>().unwrap() + 1).to_string());
            match store
                .commit(vec![Write::update(
                    &pods,
                    pod("counter"),
                    read.revision,
                    next,
                )])
                .await
            {
                Ok(_) => added += 1,
                // The loser can read what it lost to.
                Err(CommitError::Conflict { found, .. }) => assert!(found > Some(read.revision)),
                Err(error) => panic!("{error}"),
            }
        }
    };
    race(&store, 6, add_ten).await;
    assert_eq!(contents(&store)[0].2, "60");
}

pub(super) async fn commits_that_lose_a_race_leave_nothing_behind(place: Place) {
    let store = place.open().await;
    let claim = |store: Store<Text>, number: usize| async move {
        let create = |name: String| {
            Write::create(
                &store.collection(PODS),
                pod(&name),
                Text(number.to_string()),
            )
        };
        let writes = [
            "prize".to_owned(),
            format!("{number}-a"),
            format!("{number}-b"),
        ]
        .map(create);
        store
            .commit(writes.into())
            .await
            .is_ok()
            .then_some(number.to_string())
    };
    let winners = Vec::from_iter(race(&store, 12, claim).await.into_iter().flatten());
    assert_eq!(winners.len(), 1);
    assert_eq!(
        Vec::from_iter(contents(&store).into_iter().map(|(.., value)| value)),
        [&*winners[0]; 3]
    );
}

pub(super) async fn a_watcher_sees_concurrent_writes_once_and_in_order(place: Place) {
    let store = place.open().await;
    let mut watcher = store
        .collection(PODS)
        .watch(store.revision(), Scope::default())
        .unwrap();
    let write_some = |store, number: usize| async move {
        let mut written = Vec::new();
        for _ in 0..50 {
            written.push(put(&store, &number.to_string(), "").await);
        }
        written
    };
    let (written, seen) = tokio::join!(race(&store, 8, write_some), take(&mut watcher, 400));
    let mut written = written.concat();
    written.sort_unstable();
    written.dedup();
    assert_eq!(seen, written);
}

pub(super) async fn a_watcher_that_history_has_passed_is_gone(place: Place) {
    let store = place
        .open_with(Options {
            history_bytes: 4096,
            ..Options::default()
        })
        .await;
    let start = store.revision();
    let mut stalled = store
        .collection(PODS)
        .watch(start, Scope::default())
        .unwrap();
    for _ in 0..10 {
        put(&store, "a", &"x".repeat(1000)).await;
    }
    assert!(matches!(stalled.next_batch().await, Err(Gone { .. })));
    assert!(
        store.collection(PODS).snapshot_at(start).is_err()
            && store.collection(NODES).snapshot_at(start).is_ok()
    );
}

pub(super) async fn a_cancelled_commit_still_runs_whole(place: Place) {
    let store = place.open().await;
    let pods = store.collection(PODS);
    let mut watcher = pods.watch(store.revision(), Scope::default()).unwrap();
    let mut commit = Box::pin(
        store.commit(
            ["a", "b"]
                .map(|name| write(&pods, &pod(name), Some("")))
                .into(),
        ),
    );
    drop((
        commit
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop())),
        commit,
    ));
    take(&mut watcher, 2).await;
    assert_eq!(contents(&store).len(), 2);
}

pub(super) async fn a_key_outside_its_collection_is_rejected(place: Place) {
    let store = place.open().await;
    let pods = store.collection(PODS);
    let writes = vec![
        write(&pods, &pod("a"), Some("")),
        write(&pods, "/registry/podsx/a", Some("")),
    ];
    assert!(matches!(
        store.commit(writes).await,
        Err(CommitError::Rejected { write: 1, .. })
    ));
    assert_eq!(contents(&store), []);
}

pub(super) async fn records_expire_unless_they_are_written_again(place: Place) {
    let store = place.open().await;
    let pods = store.collection(PODS);
    let expiring =
        |name, time| write(&pods, &pod(name), Some("")).expiring_after(Duration::from_millis(time));
    store
        .commit(vec![expiring("kept", 1), expiring("lasting", 3_600_000)])
        .await
        .unwrap();
    // It may have expired by now, or do so between the read and the write.
    while store
        .commit(vec![write(&pods, &pod("kept"), Some("again"))])
        .await
        .is_err()
    {}
    let written = store.commit(vec![expiring("brief", 20)]).await.unwrap()[0].revision;

    let batch = pods
        .watch(written, Scope::default())
        .unwrap()
        .next_batch()
        .await
        .unwrap();
    assert_eq!(
        (&*batch[0].record().key, batch[0].current.is_none()),
        (&*pod("brief"), true)
    );
    store.close();
    let left = place.open().await.collection(PODS).snapshot();
    let left = left.iter().map(|record| {
        (
            &*record.object.0,
            record.expiry.map(|it| it.remaining().as_secs() > 3000),
        )
    });
    assert_eq!(Vec::from_iter(left), [("again", None), ("", Some(true))]);
}

pub(super) async fn records_and_revisions_outlast_the_store(place: Place) {
    let store = place.open().await;
    let pods = store.collection(PODS);
    // More than etcd is asked for at once.
    let fill = |store, number: usize| async move {
        for index in 0..25 {
            put(&store, &format!("{number}/{index}"), "").await;
        }
    };
    race(&store, 50, fill).await;
    let last = store
        .commit(vec![write(&pods, &pod("7/7"), None)])
        .await
        .unwrap()[0]
        .revision;
    store.close();
    assert!(matches!(
        store
            .commit(vec![write(&pods, &pod("late"), Some(""))])
            .await,
        Err(CommitError::Unavailable(_))
    ));

    let reopened = place.open().await;
    assert!(contents(&reopened) == contents(&store) && contents(&store).len() == 1249);
    assert!(
        reopened
            .collection(PODS)
            .watch(last - 1, Scope::default())
            .is_err()
    );
    assert!(put(&reopened, "7/7", "").await > last);
}

/// Binds a value to its key, as a cipher with authenticated data does.
struct Stamp;

impl Transformer for Stamp {
    fn encrypt(&self, _: &str, key: &str, plain: &[u8]) -> Result<Option<Bytes>, crate::BoxError> {
        Ok(Some([plain, key.as_bytes()].concat().into()))
    }

    fn decrypt(&self, _: &str, key: &str, encrypted: &[u8]) -> Result<Decrypted, crate::BoxError> {
        let plain = encrypted
            .strip_suffix(key.as_bytes())
            .ok_or("it is another key's")?;
        Ok(Decrypted {
            plain: Bytes::copy_from_slice(plain),
            is_stale: false,
        })
    }
}

pub(super) async fn values_are_encrypted_at_rest(place: Place) {
    let options = Options {
        transformer: Some(Arc::new(Stamp)),
        ..Options::default()
    };
    put(&place.open_with(options.clone()).await, "a", "plain").await;
    assert_eq!(contents(&place.open_with(options).await)[0].2, "plain");
    let prefix = if let Place::Etcd(etcd) = &place {
        &etcd.prefix
    } else {
        "/registry"
    };
    assert_eq!(
        contents(&place.open().await)[0].2,
        format!("plain{prefix}/pods/a")
    );
}

pub(super) async fn a_write_conflicts_if_the_record_that_it_rests_on_has_changed(place: Place) {
    let store = place.open().await;
    let pods = store.collection(PODS);
    put(&store, "basis", "1").await;
    let basis = pods.get(&pod("basis")).unwrap();
    let create = |name| vec![write(&pods, &pod(name), Some("")).provided_unchanged(&pods, &basis)];
    store.commit(create("a")).await.unwrap();
    assert_eq!(pods.get(&basis.key).unwrap().revision, basis.revision);

    // The change is on its way when the write is checked against memory.
    let change = store.commit(vec![write(&pods, &basis.key, Some("2"))]);
    let (changed, raced) = tokio::join!(change, store.commit(create("b")));
    assert!(raced.is_err() || raced.unwrap()[0].revision < changed.unwrap()[0].revision);
    assert!(matches!(
        store.commit(create("c")).await,
        Err(CommitError::Conflict { write: 0, .. })
    ));
}

pub(super) async fn the_size_on_disk_is_known(place: Place) {
    let store = place.open().await;
    let known = async {
        while store.bytes_on_disk() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), known)
        .await
        .unwrap();
}
