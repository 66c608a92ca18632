//! Random commits, checked against a plain map for each revision.

use std::collections::BTreeMap;

use futures_util::FutureExt;

use super::*;
use crate::{CommitError, Keys, Record, Scope};

const PREFIXES: [&str; 2] = [PODS, "/registry/services/specs"];

/// The revision and value at each key.
type Model = BTreeMap<String, (u64, String)>;

fn as_model(records: impl Iterator<Item = Arc<Record<Text>>>) -> Model {
    records
        .map(|record| {
            (
                record.key.to_string(),
                (record.revision, record.object.0.clone()),
            )
        })
        .collect()
}

/// Makes a random commit, and extends `history` by the key and state of each revision that it
/// should add.
async fn commit_at_random(
    store: &Store<Text>,
    random: &mut fastrand::Rng,
    history: &mut Vec<(String, Model)>,
) {
    let mut writes = Vec::new();
    let mut conflict = None;
    let length = history.len();
    for index in 0..random.usize(1..4) {
        let collection = store.collection(PREFIXES[random.usize(..2)]);
        let key = format!(
            "{}/{}/{}",
            collection.prefix(),
            ["a", "ab", "b"][random.usize(..3)],
            random.u8(..3)
        );
        let value = format!("{}@{}", random.u32(..), random.u8(..3));
        let mut model = history[history.len() - 1].1.clone();
        let found = model
            .insert(key.clone(), (history.len() as u64, value.clone()))
            .map(|(revision, _)| revision);
        let expected = if random.u8(..8) == 0 {
            random.bool().then_some(2)
        } else {
            found
        };
        if expected != found {
            conflict.get_or_insert(CommitError::Conflict {
                write: index,
                found,
            });
        }
        writes.push(match expected {
            None => Write::create(&collection, &*key, Text(value)),
            Some(revision) if random.bool() => {
                Write::update(&collection, &*key, revision, Text(value))
            }
            Some(revision) => {
                model.remove(&key);
                Write::delete(&collection, &*key, revision)
            }
        });
        history.push((key, model));
    }
    let outcome = store
        .commit(writes)
        .await
        .map(|changes| revisions(&changes));
    assert_eq!(
        outcome,
        conflict.map_or(Ok((length as u64..history.len() as u64).collect()), Err)
    );
    if outcome.is_err() {
        history.truncate(length);
    }
}

fn scopes() -> Vec<Scope> {
    let keys = [
        Keys::All,
        Keys::Prefix(pod("a/")),
        Keys::Prefix(pod("a")),
        Keys::Prefix("/reg".into()),
        Keys::Exact(pod("b/1")),
    ];
    keys.into_iter()
        .flat_map(|keys| {
            [None, Some("1".into())].map(|topic| Scope {
                keys: keys.clone(),
                topic,
            })
        })
        .collect()
}

fn expected_events(history: &[(String, Model)], scope: &Scope, after: u64) -> Vec<u64> {
    let concerns = |&revision: &u64| {
        let (key, _) = &history[revision as usize];
        let mut values = history[revision as usize - 1..][..2]
            .iter()
            .filter_map(|(_, model)| model.get(key));
        let wanted = match &scope.keys {
            Keys::All => true,
            Keys::Prefix(prefix) => key.starts_with(prefix),
            Keys::Exact(exact) => key == exact,
        };
        key.starts_with(PODS)
            && wanted
            && (scope.topic.is_none() || values.any(|(_, value)| value.ends_with("@1")))
    };
    (after + 1..history.len() as u64).filter(concerns).collect()
}

#[tokio::test]
async fn commits_snapshots_and_watches_agree_with_the_model() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (store, pods) = in_memory(Options::default());
        let mut history = vec![Default::default(); 2];
        let mut watchers = Vec::new();
        for _ in 0..80 {
            commit_at_random(&store, &mut random, &mut history).await;
            let scope = random.choice(scopes()).unwrap();
            let after = random.u64(1..store.revision() + 5);
            watchers.push((
                pods.watch(after, scope.clone()).unwrap(),
                scope,
                after,
                Vec::new(),
            ));
            let index = random.usize(..watchers.len());
            let (watcher, scope, after, seen) = &mut watchers[index];
            seen.extend(
                watcher
                    .next_batch()
                    .now_or_never()
                    .map_or(vec![], |batch| revisions(&batch.unwrap())),
            );
            let due = expected_events(&history, scope, *after)
                .into_iter()
                .filter(|&it| it <= watcher.progress());
            assert_eq!(*seen, Vec::from_iter(due), "seed {seed}");
        }

        for (mut watcher, scope, after, mut seen) in watchers {
            while let Some(batch) = watcher.next_batch().now_or_never() {
                seen.extend(revisions(&batch.unwrap()));
            }
            assert_eq!(
                seen,
                expected_events(&history, &scope, after),
                "seed {seed}, {scope:?}"
            );
            assert_eq!(watcher.progress(), store.revision().max(after));
        }
        for (revision, (key, model)) in history.iter().enumerate().skip(1) {
            let snapshot = pods.snapshot_at(revision as u64).unwrap();
            for (prefix, start) in [
                (pod(""), None),
                (pod("a/"), None),
                (pod(""), Some(&**key)),
                (pod("ab/"), Some(key)),
            ] {
                let mut expected = model.clone();
                expected.retain(|key, _| key.starts_with(&prefix) && Some(&**key) >= start);
                assert_eq!(snapshot.count(&prefix, start), expected.len());
                assert_eq!(as_model(snapshot.range(&prefix, start).cloned()), expected);
                assert_eq!(
                    as_model(snapshot.clone().into_range(&prefix, start)),
                    expected
                );
            }
        }
        let changed = expected_events(&history, &Scope::default(), 1);
        assert_eq!(Some(&pods.changed_at()), changed.last());
        assert_eq!(
            revisions(&pods.changes_since(changed[2]).unwrap()),
            changed[3..]
        );
    }
}
