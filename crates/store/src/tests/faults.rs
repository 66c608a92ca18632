use std::sync::Barrier;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::disk::{Disk, Fault};
use super::*;
use crate::embedded::database::Database;
use crate::{CommitError, OpenFailure, Unavailable};

#[tokio::test]
async fn a_disk_fault_and_a_power_cut_lose_no_acknowledged_write() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = Disk::new();
        let store = disk.open();
        let pods = store.collection(PODS);
        disk.fail(Fault::NoSpace, seed as usize);
        let (acknowledged, revision, doubtful) = loop {
            let before = (contents(&store), store.revision());
            let value = "x".repeat(random.usize(..6000));
            let keys = [
                pod(&format!("a{}", random.u8(..4))),
                pod(&format!("b{}", random.u8(..4))),
            ];
            let writes = keys
                .iter()
                .map(|key| write(&pods, key, random.bool().then_some(&value)));
            if let Err(error) = store.commit(writes.collect()).await {
                assert!(matches!(error, CommitError::Uncertain(_)), "{error}");
                break (before.0, before.1, keys);
            }
        };
        assert_eq!(
            (contents(&store), store.revision()),
            (acknowledged.clone(), revision)
        );

        let restarted = disk.after_crash(|| seed % 3 == 0 || random.bool()).open();
        if restarted.revision() == revision {
            assert_eq!(contents(&restarted), acknowledged, "seed {seed}");
        } else {
            assert_eq!(restarted.revision(), revision + 2, "seed {seed}");
            let untouched = |records: Vec<(String, _, _)>| {
                Vec::from_iter(records.into_iter().filter(|it| !doubtful.contains(&it.0)))
            };
            assert_eq!(
                untouched(contents(&restarted)),
                untouched(acknowledged),
                "seed {seed}"
            );
        }
    }
}

/// Writes ever higher numbers, and a lasting record for each, until one is not acknowledged.
/// Returns that one.
async fn count_up(store: &Store<Text>, name: &str, mut number: usize) -> usize {
    loop {
        number += 1;
        let pods = store.collection(PODS);
        let filler = "x".repeat(number * 977 % 3000);
        let count = write(&pods, &pod(name), Some(&number.to_string()));
        if store
            .commit(vec![
                count,
                write(&pods, &pod(&format!("{name}/{number}")), Some(&filler)),
            ])
            .await
            .is_err()
        {
            return number;
        }
    }
}

#[tokio::test]
async fn concurrent_writers_lose_nothing_through_a_row_of_faults_kills_and_power_cuts() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    let number = |store: &Store<Text>, name| {
        let pods = store.collection(PODS).snapshot();
        let number = pods
            .get(&pod(name))
            .map_or(0, |it| it.object.0.parse().unwrap());
        assert_eq!(pods.count(&pod(&format!("{name}/")), None), number);
        number
    };
    let mut failed_starts = 0;
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut disk = Disk::new();
        let mut doubtful = vec![1; NAMES.len()];
        let mut revision = 0;
        for life in 0..8 {
            let fault = random
                .choice([
                    Fault::NoSpace,
                    Fault::ShortWrite,
                    Fault::FailedSync,
                    Fault::Dead,
                ])
                .unwrap();
            disk.fail(
                fault,
                random.usize(..if fault == Fault::FailedSync { 8 } else { 40 }),
            );
            let story = format!("seed {seed}, life {life}, {fault:?}");
            match disk.try_open() {
                Ok(store) => {
                    assert!(store.revision() >= revision, "{story}");
                    let found = NAMES.map(|name| number(&store, name));
                    assert!(
                        found
                            .iter()
                            .zip(&doubtful)
                            .all(|(n, last)| n == last || n + 1 == *last),
                        "{story}"
                    );
                    doubtful = join_all(
                        NAMES
                            .iter()
                            .zip(found)
                            .map(|(name, n)| count_up(&store, name, n)),
                    )
                    .await;
                    revision = store.revision();
                    disk = disk.after_kill();
                }
                Err(OpenFailure::Io(_)) => {
                    (disk, failed_starts) = (disk.after_kill(), failed_starts + 1)
                }
                Err(failure) => panic!("{story}: {failure}"),
            }
            if random.bool() {
                disk = disk.after_crash(|| random.bool());
            }
        }
    }
    assert!(failed_starts > 0, "no fault came during a recovery");
}

#[tokio::test]
async fn after_a_failed_write_the_store_refuses_writes_and_still_reads() {
    let disk = Disk::new();
    let store = disk.open();
    let pods = store.collection(PODS);
    put(&store, "a", "1").await;
    assert_eq!(store.health(), Ok(()));
    disk.fail(Fault::NoSpace, 0);
    store
        .commit(vec![write(&pods, &pod("a"), Some("2"))])
        .await
        .unwrap_err();
    disk.0.lock().fault = None;

    let Err(cause @ Unavailable::Failed(_)) = store.health() else {
        panic!("the store claims to be healthy")
    };
    assert!(cause.to_string().contains("No space left"), "{cause}");
    assert_eq!(
        store
            .commit(vec![write(&pods, &pod("a"), Some("3"))])
            .await
            .unwrap_err(),
        cause.into()
    );
    assert_eq!(pods.get(&pod("a")).unwrap().object.0, "1");
}

fn quick_to_reopen() -> Options {
    Options {
        reopen_delay: Duration::from_millis(1),
        ..Options::default()
    }
}

async fn healthy(store: &Store<Text>) {
    while store.health().is_err() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn writes_resume_when_a_fault_has_passed_and_memory_then_agrees_with_the_disk() {
    let mut doubtful_writes_stored = 0;
    for fault in [Fault::NoSpace, Fault::ShortWrite, Fault::FailedSync] {
        for passes in 0..12 {
            let disk = Disk::new();
            let store = disk.open_with(quick_to_reopen()).unwrap();
            disk.fail(fault, passes);
            let doubtful = count_up(&store, "a", 0).await;
            disk.0.lock().fault = None;
            healthy(&store).await;

            put(&store, "b", "").await;
            let story = format!("{fault:?} after {passes}");
            let records = store.collection(PODS).snapshot().count(&pod("a/"), None);
            assert!(records == doubtful || records + 1 == doubtful, "{story}");
            assert!(
                contents(&disk.after_crash(|| false).open()) == contents(&store),
                "{story}"
            );
            doubtful_writes_stored += usize::from(records == doubtful);
        }
    }
    assert!(
        doubtful_writes_stored > 0,
        "no fault came after a commit had reached the disk"
    );
}

#[tokio::test]
async fn a_start_on_a_full_disk_serves_reads_and_takes_writes_once_there_is_room() {
    let disk = Disk::new();
    let killed = disk.open();
    put(&killed, "a", "1").await;
    let disk = disk.after_kill();
    disk.fail(Fault::NoSpace, 0);
    let store = disk.open_with(quick_to_reopen()).unwrap();
    assert_eq!(contents(&store), contents(&killed));
    let refusal = store
        .commit(vec![write(&store.collection(PODS), &pod("b"), Some(""))])
        .await
        .unwrap_err();
    assert!(
        matches!(refusal, CommitError::Unavailable(Unavailable::Failed(_)))
            && store.health().is_err()
    );

    disk.0.lock().fault = None;
    healthy(&store).await;
    put(&store, "b", "").await;
}

#[tokio::test]
async fn a_panic_between_the_disk_and_memory_leaves_the_two_in_agreement() {
    let disk = Disk::new();
    let store = disk.open();
    store.supervisor().plant_panic("store-committer");
    let outcome = store
        .commit(vec![write(&store.collection(PODS), &pod("a"), Some("1"))])
        .await;
    assert!(
        matches!(outcome, Err(CommitError::Uncertain(_))),
        "{outcome:?}"
    );

    put(&store, "b", "2").await;
    assert_eq!(
        contents(&store),
        [(pod("a"), 2, "1".into()), (pod("b"), 3, "2".into())]
    );
    assert_eq!(
        contents(&disk.after_crash(|| false).open()),
        contents(&store)
    );
}

#[tokio::test]
async fn a_read_that_fails_at_a_start_is_told_as_such_and_loses_nothing() {
    let disk = Disk::new();
    let store = disk.open();
    // More than redb caches, so that each pass over the file reads it.
    for index in 0..6 {
        put(&store, &index.to_string(), &"x".repeat(400_000)).await;
    }
    for passes in 0.. {
        let disk = disk.after_kill();
        disk.fail(Fault::FailedRead, passes);
        match disk.try_open() {
            Ok(restarted) => {
                assert!(
                    disk.0.lock().fault.is_some(),
                    "read {passes} failed unnoticed"
                );
                assert!(
                    passes > 2 * 6,
                    "the records were not read both to verify and to load them"
                );
                return assert!(contents(&restarted) == contents(&store));
            }
            Err(failure) => assert!(
                matches!(failure, OpenFailure::Io(_)),
                "read {passes}: {failure}"
            ),
        }
    }
}

#[tokio::test]
async fn a_start_reads_a_closed_file_once_and_tells_of_any_read_that_fails() {
    const RECORDS: usize = 40;
    let disk = Disk::new();
    let store = disk.open();
    // Each has a page of its own, and together they are more than redb caches.
    for index in 0..RECORDS {
        put(&store, &index.to_string(), &"x".repeat(100_000)).await;
    }
    store.close();
    for reads in 0..2 * RECORDS {
        let disk = disk.after_kill();
        disk.fail(Fault::FailedRead, reads);
        match disk.try_open() {
            Ok(restarted) => {
                let is_pending = disk.0.lock().fault.is_some();
                assert!(is_pending, "read {reads} failed unnoticed");
                return assert!(contents(&restarted) == contents(&store));
            }
            Err(failure) => assert!(
                matches!(failure, OpenFailure::Io(_)),
                "read {reads}: {failure}"
            ),
        }
    }
    panic!("a start has read the records twice");
}

#[tokio::test]
async fn of_two_records_that_fail_at_once_a_start_names_the_earlier() {
    let disk = Disk::new();
    let store = disk.open();
    let first = store.revision() + 1;
    // So large that a thread takes one in each turn.
    for index in 0..8 {
        put(&store, &index.to_string(), &"x".repeat(200_000)).await;
    }
    for earlier in first..store.revision() {
        let both = Barrier::new(2);
        let opened = Database::open(disk.after_kill(), |revision, _| {
            if revision < earlier {
                return Ok(());
            }
            both.wait();
            Err(OpenFailure::Damaged(revision.to_string()))
        });
        assert!(
            matches!(opened, Err(OpenFailure::Damaged(at)) if at == earlier.to_string()),
            "at {earlier}"
        );
    }
}

#[tokio::test]
async fn a_revision_is_not_reused_when_a_delete_was_the_last_write_before_a_crash() {
    let disk = Disk::new();
    let store = disk.open();
    put(&store, "a", "1").await;
    let deleted = store
        .commit(vec![write(&store.collection(PODS), &pod("a"), None)])
        .await
        .unwrap()[0]
        .revision;
    assert_eq!(
        put(&disk.after_crash(|| false).open(), "b", "1").await,
        deleted + 1
    );
}

#[tokio::test]
async fn waiting_commits_share_an_fsync_and_are_invisible_until_it_ends() {
    let disk = Disk::new();
    let store = disk.open();
    let pods = store.collection(PODS);
    let (commits, syncs_before) = {
        let stalled = disk.0.lock();
        let create = |index: usize| {
            store.commit(vec![Write::create(
                &pods,
                pod(&(index / 2).to_string()),
                text(""),
            )])
        };
        let mut commits: Vec<_> = (0..64).map(|index| Box::pin(create(index))).collect();
        assert!(
            commits
                .iter_mut()
                .all(|commit| commit.now_or_never().is_none())
        );
        assert_eq!((store.revision(), contents(&store)), (1, vec![]));
        (commits, stalled.syncs)
    };
    let outcomes = join_all(commits).await;
    assert!(
        outcomes
            .chunks(2)
            .all(|rivals| rivals[0].is_ok() && rivals[1].is_err())
    );
    assert_eq!(store.revision(), 33);
    assert!(disk.0.lock().syncs - syncs_before <= 2);
}
