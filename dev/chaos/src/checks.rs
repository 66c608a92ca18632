//! Checks the recorded revisions, lists and watches against each other.
//!
//! Every change that any client saw must be consistent with what all the others saw. The
//! linearizability of single keys is checked separately, by `porcupine`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound::{Excluded, Included};

use anyhow::{Result, bail, ensure};

use super::history::{ABSENT, History, List, Outcome, Version, Watch};

/// The key and the value of every change that a client saw, by revision.
type Changes<'a> = BTreeMap<u64, (usize, &'a str)>;

/// Runs all checks, and fails at the first violation.
pub(super) fn check(history: &History) -> Result<()> {
    if let [first, rest @ ..] = &history.unexpected_responses[..] {
        bail!("{first}, and there are {} more of such", rest.len());
    }
    let watches = || history.watches.values().flatten();
    let lists: Vec<_> = history
        .lists
        .iter()
        .chain(watches().map(|watch| &watch.start))
        .collect();
    let changes = changes(history, &lists)?;
    for watch in watches() {
        check_watch(watch, &changes)?;
    }
    for list in lists.iter() {
        check_list(list, &changes)?;
    }
    check_real_time(history, &lists)
}

/// Collects the changes that clients saw. Checks that each comes from a write that may have
/// succeeded, that no revision has two changes, and that no write was applied twice.
fn changes<'a>(history: &'a History, lists: &[&'a List]) -> Result<Changes<'a>> {
    let seen = |version: &'a Version| (version.revision, (version.key, version.value.as_str()));
    let events = history
        .watches
        .values()
        .flatten()
        .flat_map(|watch| &watch.events);
    let events = events.filter_map(|(kind, version)| match kind.as_str() {
        "BOOKMARK" => None,
        "DELETED" => Some((version.revision, (version.key, ABSENT))),
        _ => Some(seen(version)),
    });
    let answers = history.operations.iter().filter_map(|operation| {
        Some((
            operation.revision?,
            (operation.key, operation.value.as_str()),
        ))
    });
    let writes = history
        .operations
        .iter()
        .filter(|operation| operation.is_write());
    let writes =
        writes.filter(|operation| matches!(operation.outcome, Outcome::Done | Outcome::Unknown));
    let written: HashSet<_> = writes
        .map(|operation| (operation.key, operation.value.as_str()))
        .collect();

    let mut changes = Changes::new();
    let mut revisions = HashMap::new();
    let listed = lists.iter().flat_map(|list| &list.items).map(seen);
    for (revision, change) in answers.chain(events).chain(listed) {
        ensure!(
            written.contains(&change),
            "revision {revision} is {change:?}, whose write was refused"
        );
        let earlier = *changes.entry(revision).or_insert(change);
        ensure!(
            earlier == change,
            "revision {revision} is both {earlier:?} and {change:?}"
        );
        let first = *revisions.entry(change).or_insert(revision);
        ensure!(
            first == revision || change.1 == ABSENT,
            "{change:?} was applied twice, at {first} and {revision}"
        );
    }
    Ok(changes)
}

/// Checks that a watch delivered every change in its range, once and in order.
fn check_watch(watch: &Watch, changes: &Changes<'_>) -> Result<()> {
    let mut values: HashMap<_, _> = watch
        .start
        .items
        .iter()
        .map(|item| (item.key, &item.value))
        .collect();
    let mut position = watch.start.revision;
    for (kind, version) in &watch.events {
        let Version {
            key,
            revision,
            value,
        } = version;
        let is_bookmark = kind == "BOOKMARK";
        let end = revision + u64::from(is_bookmark);
        ensure!(
            end > position,
            "a watch at {position} repeats or goes back, with {kind} {version:?}"
        );
        if let Some(missed) = changes.range(position + 1..end).next() {
            bail!("a watch goes from {position} to {revision}, and misses {missed:?}");
        }
        let fits = match kind.as_str() {
            "ADDED" => values.insert(*key, value).is_none(),
            "MODIFIED" => values.insert(*key, value).is_some(),
            "DELETED" => values.remove(key) == Some(value),
            _ => is_bookmark,
        };
        ensure!(
            fits,
            "{kind} {version:?} does not follow from what the watch had sent"
        );
        position = *revision;
    }
    Ok(())
}

/// Checks that each item of a list is the latest version of its key at the list's revision.
fn check_list(list: &List, changes: &Changes<'_>) -> Result<()> {
    let at = list.revision;
    let listed: HashMap<_, _> = list
        .items
        .iter()
        .map(|item| (item.key, item.revision))
        .collect();
    ensure!(
        listed.values().all(|&revision| revision <= at),
        "the list at {at} has a later item"
    );
    let oldest = listed.values().copied().min().unwrap_or(at);
    for (revision, change) in changes.range((Excluded(oldest), Included(at))) {
        let is_behind = listed
            .get(&change.0)
            .is_some_and(|listed| listed < revision);
        ensure!(
            !is_behind,
            "the list at {at} lacks {change:?} of {revision}"
        );
    }
    Ok(())
}

/// Checks real-time order across all keys: no write or list has an older revision than a response
/// that was received before it was sent.
fn check_real_time(history: &History, lists: &[&List]) -> Result<()> {
    // The highest revision that any response has had, by the time of each response.
    let mut floors = BTreeMap::new();
    let mut highest = 0;
    for operation in &history.operations {
        if let Some(revision) = operation.revision {
            highest = revision.max(highest);
            floors.insert(operation.r#return, highest);
        }
    }
    let writes = history
        .operations
        .iter()
        .filter(|operation| operation.is_write())
        .filter_map(|operation| Some((operation.call, operation.revision?)));
    for (call, revision) in writes.chain(lists.iter().map(|list| (list.call, list.revision))) {
        let floor = floors
            .range(..call)
            .next_back()
            .map_or(0, |(_, &floor)| floor);
        ensure!(
            revision >= floor,
            "a request that was sent after an answer at {floor} got {revision}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::history::Operation;
    use super::*;

    /// Builds a history in which one key gets `a`, `b` and `c` at revisions 2 to 4, a write of `x`
    /// is rejected, and a watch from revision 1 receives `events`.
    fn history(events: &str) -> History {
        let writes = [("a", Some(2)), ("b", Some(3)), ("c", Some(4)), ("x", None)]
            .into_iter()
            .zip(1..);
        let operations = writes.map(|((value, revision), call)| {
            let expected = String::new();
            let value = value.to_owned();
            let outcome = if revision.is_some() {
                Outcome::Done
            } else {
                Outcome::Refused
            };
            Operation {
                client: 0,
                key: 0,
                call,
                r#return: call,
                expected,
                value,
                outcome,
                revision,
            }
        });
        let events = events.split(", ").map(|event| {
            let [kind, value, revision] = event.split(' ').collect::<Vec<_>>().try_into().unwrap();
            (
                kind.to_owned(),
                Version {
                    key: 0,
                    revision: revision.parse().unwrap(),
                    value: value.to_owned(),
                },
            )
        });
        let watch = Watch {
            start: List {
                call: 0,
                revision: 1,
                items: Vec::new(),
            },
            events: events.collect(),
        };
        History {
            operations: operations.collect(),
            watches: [(0, vec![watch])].into(),
            ..History::default()
        }
    }

    #[test]
    fn each_kind_of_wrong_watch_is_found() {
        check(&history(
            "ADDED a 2, BOOKMARK - 2, MODIFIED b 3, MODIFIED c 4, BOOKMARK - 9",
        ))
        .unwrap();
        for (events, expected) in [
            ("ADDED a 2, MODIFIED c 4", "misses"),
            ("ADDED a 2, BOOKMARK - 3", "misses"),
            ("ADDED a 2, MODIFIED b 3, MODIFIED b 3", "repeats"),
            ("ADDED a 2, MODIFIED b 3, BOOKMARK - 2", "goes back"),
            ("ADDED a 2, ADDED b 3", "does not follow"),
            ("ADDED b 2", "is both"),
            ("ADDED a 5", "applied twice"),
            ("ADDED x 5", "was refused"),
        ] {
            let error = check(&history(events)).unwrap_err();
            assert!(error.to_string().contains(expected), "{events}");
        }
    }

    #[test]
    fn a_list_that_is_behind_its_revision_or_an_earlier_answer_is_found() {
        for (call, revision, expected) in [(0, 3, "lacks"), (9, 2, "sent after")] {
            let items = vec![Version {
                key: 0,
                revision: 2,
                value: "a".to_owned(),
            }];
            let history = History {
                lists: vec![List {
                    call,
                    revision,
                    items,
                }],
                ..history("ADDED a 2")
            };
            assert!(check(&history).unwrap_err().to_string().contains(expected));
        }
    }
}
