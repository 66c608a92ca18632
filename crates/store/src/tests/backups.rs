use std::fs;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::tempdir;

use super::*;
use crate::embedded::DATA_FILE;
use crate::{Backup, OpenFailure, Scope, save_folder};

fn whole(pieces: impl Iterator<Item = std::io::Result<Bytes>>) -> Vec<u8> {
    pieces.flat_map(Result::unwrap).collect()
}

fn values(store: &Store<Text>) -> Vec<(String, String)> {
    contents(store)
        .into_iter()
        .map(|(key, _, value)| (key, value))
        .collect()
}

#[tokio::test]
async fn a_backup_is_of_one_revision_whatever_is_written_while_it_is_read() {
    let (store, pods) = in_memory(Options::default());
    let nodes = store.collection("/registry/nodes");
    let hour = Duration::from_secs(3600);
    for index in 0..300 {
        put(&store, &index.to_string(), &"x".repeat(1000)).await;
    }
    store
        .commit(vec![
            write(&nodes, "/registry/nodes/a", Some("old")).expiring_after(hour),
        ])
        .await
        .unwrap();
    let expected = values(&store);
    let node = nodes.get("/registry/nodes/a").unwrap();

    let mut pieces = store.backup(&[], None).unwrap();
    let start = whole(pieces.by_ref().take(1));
    store
        .commit(vec![
            write(&pods, &pod("99"), None),
            write(&nodes, &node.key, Some("new")),
        ])
        .await
        .unwrap();
    let file = [start, whole(pieces)].concat();
    let backup = Backup::parse(&file).unwrap();
    let folder = tempdir().unwrap();
    assert_eq!((backup.revision(), backup.records()), (302, 301));

    let revision = backup.restore_to_folder(folder.path(), false).unwrap();
    let restored = Store::<Text>::open(&folder, Options::default()).unwrap();
    let found = restored
        .collection("/registry/nodes")
        .get(&node.key)
        .unwrap();
    assert_eq!(
        (values(&restored), restored.revision()),
        (expected, revision)
    );
    assert_eq!(
        (found.object.0.as_str(), found.expiry),
        ("old", node.expiry)
    );
}

#[tokio::test]
async fn each_restore_is_ahead_of_all_before_it_even_if_their_folders_are_lost() {
    let (mut store, _) = in_memory(Options::default());
    put(&store, "a", "1").await;
    let file = whole(store.backup(&[], None).unwrap());
    for _ in 0..3 {
        let seen = put(&store, "a", "2").await;
        let folder = tempdir().unwrap();
        Backup::parse(&file)
            .unwrap()
            .restore_to_folder(folder.path(), false)
            .unwrap();
        store = Store::open(&folder, Options::default()).unwrap();
        assert!(
            matches!(&contents(&store)[..], [(_, revision, value)] if *revision > seen && value == "1")
        );
        assert!(
            store
                .collection(PODS)
                .watch(seen, Scope::default())
                .is_err()
        );
    }
}

#[tokio::test]
async fn a_folder_is_saved_untouched_and_replaced_only_on_request_and_not_while_in_use() {
    let folder = tempdir().unwrap();
    let mut file = Vec::new();
    let store = Store::open(&folder, Options::default()).unwrap();
    put(&store, "a", "1").await;
    assert!(matches!(
        save_folder(folder.path(), &mut file),
        Err(OpenFailure::Locked)
    ));
    let online = whole(store.backup(&[], None).unwrap());
    let restore = |replaces| {
        Backup::parse(&online)
            .unwrap()
            .restore_to_folder(folder.path(), replaces)
    };
    assert!(matches!(
        restore(true).unwrap_err().failure,
        OpenFailure::Locked
    ));
    store.close();

    let path = folder.path().join(DATA_FILE);
    let before = fs::read(&path).unwrap();
    save_folder(folder.path(), &mut file).unwrap();
    assert!(matches!(
        restore(false).unwrap_err().failure,
        OpenFailure::Occupied
    ));
    assert!(fs::read(&path).unwrap() == before);
    assert_eq!(
        file[..file.len() - 40],
        online[..online.len() - 40],
        "only the time and the checksum may differ"
    );

    fs::write(&path, &before[..before.len() / 2]).unwrap();
    assert!(matches!(
        save_folder(folder.path(), &mut file),
        Err(OpenFailure::Damaged(_))
    ));
    restore(true).unwrap();
    assert_eq!(
        values(&Store::open(&folder, Options::default()).unwrap()),
        values(&store)
    );
}

#[tokio::test]
async fn every_cut_every_changed_byte_and_a_newer_format_are_refused() {
    let (store, _) = in_memory(Options::default());
    put(&store, "a", "1").await;
    put(&store, "b", "2").await;
    let mut file = whole(store.backup(&[], None).unwrap());
    for index in 0..file.len() {
        let mut changed = file.clone();
        changed[index] ^= 1 << (index % 8);
        for damaged in [
            &file[..index],
            &changed,
            &[&file[..], &file[index..]].concat(),
        ] {
            assert!(
                matches!(Backup::parse(damaged), Err(OpenFailure::Damaged(_))),
                "at byte {index}"
            );
        }
    }
    file.truncate(file.len() - 32);
    file[Backup::MAGIC.len()] = 2;
    file.extend(Sha256::digest(&file));
    assert!(matches!(
        Backup::parse(&file),
        Err(OpenFailure::NewerFormat {
            found: 2,
            supported: 1
        })
    ));
}
