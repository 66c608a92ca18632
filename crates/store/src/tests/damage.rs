//! Damage to the file of a server that was killed, or stopped.

use std::fs;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::embedded::DATA_FILE;
use crate::{Backup, Loss, OpenFailure, salvage_folder};

type Contents = Vec<(String, u64, String)>;

/// The file as a kill leaves it, with a tree of several levels and with free pages, and what it
/// holds.
async fn killed(ends_with_deletion: bool) -> (Vec<u8>, Contents) {
    let folder = tempdir().unwrap();
    let store = Store::open(&folder, Options::default()).unwrap();
    let pods = store.collection(PODS);
    let value = |index: usize| format!("value {index:03} {}", "x".repeat(index * 37 % 900));
    let writes =
        (0..60).map(|index| write(&pods, &pod(&format!("{index:03}")), Some(&value(index))));
    store.commit(writes.collect()).await.unwrap();
    store
        .commit(vec![write(&pods, &pod("007"), None)])
        .await
        .unwrap();
    put(&store, "large", &"y".repeat(9000)).await;
    put(&store, "003", "the last write").await;
    if ends_with_deletion {
        store
            .commit(vec![write(&pods, &pod("020"), None)])
            .await
            .unwrap();
    }
    (
        fs::read(folder.path().join(DATA_FILE)).unwrap(),
        contents(&store),
    )
}

fn folder_with(file: &[u8]) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(DATA_FILE), file).unwrap();
    folder
}

/// The file as a start and a stop leave it.
fn closed(file: &[u8]) -> Vec<u8> {
    let folder = folder_with(file);
    let store = Store::<Text>::open(&folder, Options::default()).unwrap();
    store.close();
    fs::read(folder.path().join(DATA_FILE)).unwrap()
}

fn flipped_at(file: &[u8], words: &str) -> Vec<u8> {
    let mut file = file.to_vec();
    let starts: Vec<_> = (0..file.len())
        .filter(|&start| file[start..].starts_with(words.as_bytes()))
        .collect();
    for start in starts {
        file[start] ^= 1;
    }
    file
}

/// The keys and values that are saved, and what is not.
fn salvaged(file: &[u8]) -> (Vec<(String, String)>, Vec<Loss>) {
    let mut snapshot = Vec::new();
    let losses = salvage_folder(folder_with(file).path(), &mut snapshot).unwrap();
    let backup = Backup::parse(&snapshot).unwrap();
    let mut rows: Vec<_> = backup
        .rows()
        .map(|row| (row.key.into(), String::from_utf8_lossy(&row.value).into()))
        .collect();
    rows.sort();
    (rows, losses)
}

/// Every difference from `expected` must be among the losses. Returns how many records are missing
/// or wrong.
fn check_salvage(file: &[u8], expected: &Contents, story: &str) -> usize {
    let (rows, losses) = salvaged(file);
    let is_doubted = |key: &str| {
        losses
            .iter()
            .any(|loss| matches!(loss, Loss::Doubt { key: named, .. } if named == key))
    };
    let is_unlisted = |revision: u64| {
        losses.iter().any(|loss| matches!(*loss, Loss::Revisions { first, last } if (first..=last).contains(&revision)))
    };
    // Damage to a key changes one character of its name.
    let is_like = |a: &str, b: &str| a.chars().zip(b.chars()).filter(|(a, b)| a != b).count() <= 1;
    let is_named = |key: &str| {
        losses
            .iter()
            .any(|loss| matches!(loss, Loss::Record { key: named } if is_like(named, key)))
    };

    let mut wrong = 0;
    for (key, revision, value) in expected {
        if !rows.contains(&(key.clone(), value.clone())) {
            assert!(
                is_named(key) || is_doubted(key) || is_unlisted(*revision),
                "{story}: {key} is lost: {losses:?}"
            );
            wrong += 1;
        }
    }
    for (key, _) in rows
        .iter()
        .filter(|(key, _)| expected.iter().all(|(known, ..)| known != key))
    {
        let last_write = expected
            .iter()
            .map(|(_, revision, _)| revision + 1)
            .max()
            .unwrap();
        assert!(
            is_doubted(key) || is_unlisted(last_write),
            "{story}: {key} is back: {losses:?}"
        );
    }
    wrong
}

#[tokio::test]
async fn a_flipped_bit_is_refused_or_harmless_and_a_salvage_names_what_it_costs() {
    for (ends_with_deletion, is_closed) in [(false, false), (true, false), (true, true)] {
        let (mut whole, expected) = killed(ends_with_deletion).await;
        if is_closed {
            whole = closed(&whole);
        }
        let mut random = fastrand::Rng::with_seed(1);
        let used_pages = (4096..whole.len())
            .step_by(4096)
            .filter(|&start| matches!(whole[start], 1 | 2));
        let in_pages = used_pages
            .flat_map(|start| [0, 2, 5, 12, 40, 70, 130, 300, 420].map(|offset| start + offset));
        let mut refusals = 0;
        for index in (0..320)
            .step_by(9)
            .chain([2048, 2056])
            .chain(in_pages.step_by(2))
        {
            let mut file = whole.clone();
            file[index] ^= 1 << random.u8(..8);
            match Store::open(folder_with(&file), Options::default()) {
                Ok(store) => assert!(
                    contents(&store) == expected,
                    "byte {index} loses a write in silence"
                ),
                Err(_) => {
                    refusals += 1;
                    let wrong = check_salvage(&file, &expected, &format!("byte {index}"));
                    assert!(wrong <= 2, "byte {index} costs {wrong} records");
                }
            }
        }
        assert!(refusals > 30, "only {refusals} flips were noticed");
    }
}

/// A start trusts what a closed file says about its free pages. If that were wrong, the first
/// writes would overwrite live records.
#[tokio::test]
async fn a_flipped_bit_in_a_closed_file_is_refused_or_harms_no_later_write() {
    let (after_kill, _) = killed(true).await;
    let whole = closed(&after_kill);
    let folder = folder_with(&whole);
    let open = |folder: &TempDir| Store::<Text>::open(folder, Options::default());

    let write_and_restart = async |folder: &TempDir, store: Store<Text>| {
        let pods = store.collection(PODS);
        let value = "z".repeat(3000);
        let writes = (0..30).map(|index| write(&pods, &pod(&format!("z{index}")), Some(&value)));
        store.commit(writes.collect()).await.unwrap();
        store.close();
        open(folder).map(|restarted| contents(&restarted))
    };
    let expected = write_and_restart(&folder, open(&folder).unwrap()).await;
    let expected = expected.unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    // What redb has written on closing is mostly maps of free pages, with long runs of one byte.
    let is_from_closing = |&index: &usize| {
        after_kill.get(index) != Some(&whole[index]) && whole[index] != whole[index - 1]
    };
    let from_closing = (4096..whole.len()).filter(is_from_closing).step_by(5);
    let mut refusals = 0;
    for index in (9..32).chain(from_closing) {
        let mut file = whole.clone();
        file[index] ^= 1 << random.u8(..8);
        let folder = folder_with(&file);
        let Ok(store) = open(&folder) else {
            refusals += 1;
            continue;
        };
        let found = write_and_restart(&folder, store).await;
        assert!(found.is_ok_and(|found| found == expected), "byte {index}");
    }
    assert!(refusals > 30, "only {refusals} flips were noticed");
}

/// No row's own checksum covers these keys. With a wrong one, a later deletion would miss its row.
#[tokio::test]
async fn a_wrong_key_in_a_branch_of_a_closed_file_is_refused() {
    let (after_kill, _) = killed(true).await;
    let mut file = closed(&after_kill);
    for page in file.chunks_mut(4096).filter(|page| page[0] == 2) {
        let children = usize::from(page[2]) + 1;
        // redb's own tables are small, and their branches have fewer children.
        if children > 4 {
            page[8 + 24 * children] ^= 1;
        }
    }
    let refusal = Store::<Text>::open(folder_with(&file), Options::default()).err();
    let message = refusal.unwrap().to_string();
    assert!(message.contains("fails its checksum"), "{message}");
}

#[tokio::test]
async fn a_damaged_record_is_named_and_all_others_are_saved() {
    let (whole, expected) = killed(false).await;
    for (words, name) in [("the last write", "003"), ("value 030", "030")] {
        let file = flipped_at(&whole, words);
        let failure = Store::<Text>::open(folder_with(&file), Options::default())
            .err()
            .unwrap()
            .failure;
        assert!(matches!(failure, OpenFailure::Damaged(_)), "{failure}");
        let others = expected.iter().filter(|(key, ..)| *key != pod(name));
        let others = others
            .map(|(key, _, value)| (key.clone(), value.clone()))
            .collect();
        assert_eq!(
            salvaged(&file),
            (others, vec![Loss::Record { key: pod(name) }])
        );
    }
    assert_eq!(salvaged(&whole).1, []);
}

#[tokio::test]
async fn a_salvage_gets_past_a_lost_page_a_lost_header_and_a_cut() {
    let (whole, expected) = killed(true).await;
    let last_used = whole.iter().rposition(|&byte| byte != 0).unwrap();
    for start in (0..last_used)
        .step_by(4096)
        .filter(|&start| whole[start] != 0)
    {
        let mut file = whole.clone();
        file[start..start + 4096].fill(0);
        let wrong = check_salvage(&file, &expected, &format!("the page at {start}"));
        assert!(wrong < 20, "the page at {start} costs {wrong} records");
    }
    check_salvage(&whole[..last_used / 2], &expected, "a cut");
}
