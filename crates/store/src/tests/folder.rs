use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::backend::Row;
use crate::embedded::database::META;
use crate::embedded::{DATA_FILE, UNFINISHED_FILE};
use crate::{CommitError, Decrypted, Gone, Scope, Transformer, Unavailable};

fn open(folder: impl AsRef<Path>) -> Store<Text> {
    Store::open(folder, Options::default()).unwrap()
}

async fn filled() -> TempDir {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    for index in 0..8 {
        put(&store, &index.to_string(), &"value ".repeat(index * 100)).await;
    }
    folder
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

/// Opens a folder, and checks that a refusal is one line that names it, and changes nothing.
fn try_open(folder: &Path, options: Options) -> Result<Store<Text>, String> {
    let before = files(folder);
    Store::open(folder, options).map_err(|error| {
        let message = error.to_string();
        assert!(
            message.contains(folder.to_str().unwrap()) && !message.contains('\n'),
            "{message}"
        );
        assert!(files(folder) == before, "the folder changed: {message}");
        message
    })
}

fn assert_refused(folder: &TempDir, cause: &str) {
    let message = try_open(folder.path(), Options::default()).err().unwrap();
    assert!(message.contains(cause), "{message}");
}

#[tokio::test]
async fn records_survive_a_restart_and_earlier_revisions_are_gone() {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    put(&store, "a", "1").await;
    put(&store, "b", "2").await;
    let last = put(&store, "a", "3").await;
    store.close();
    assert_eq!(
        store.commit(vec![]).await.unwrap_err(),
        CommitError::Unavailable(Unavailable::Closed)
    );

    let restarted = open(&folder);
    assert_eq!(
        (contents(&restarted), restarted.revision()),
        (contents(&store), last)
    );
    for collection in [PODS, "/registry/never-used"].map(|prefix| restarted.collection(prefix)) {
        assert_eq!(
            collection.watch(last - 1, Scope::default()).err(),
            Some(Gone {
                requested: last - 1,
                oldest: last
            })
        );
        assert!(collection.watch(last, Scope::default()).is_ok());
    }
}

#[tokio::test]
async fn a_tree_of_three_levels_is_read_whole_after_a_stop() {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    let pods = store.collection(PODS);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5 {
        let mut writes = Vec::new();
        for index in 0..600 {
            let value = "x".repeat(random.usize(..10_000));
            if random.bool() {
                writes.push(write(&pods, &pod(&index.to_string()), Some(&value)));
            }
        }
        store.commit(writes).await.unwrap();
    }
    store.close();
    assert!(contents(&open(&folder)) == contents(&store));

    let mut revisions = Vec::new();
    let note = |revision, _: Row<'_>| {
        revisions.push(revision);
        Ok(())
    };
    crate::embedded::inspect(folder.path(), note).unwrap();
    assert_eq!(revisions.len(), contents(&store).len());
    assert!(revisions.is_sorted());
}

#[tokio::test]
async fn a_time_to_live_survives_a_restart() {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    let pods = store.collection(PODS);
    let expiring = |name, time| write(&pods, &pod(name), Some("")).expiring_after(time);
    let writes = vec![
        expiring("brief", Duration::from_millis(200)),
        expiring("lasting", Duration::MAX),
    ];
    let written = store.commit(writes).await.unwrap()[1].revision;
    store.close();

    let store = open(&folder);
    store.wait_for(written + 1).await;
    assert_eq!(contents(&store), [(pod("lasting"), written, String::new())]);
}

#[test]
fn a_new_folder_and_its_file_are_private() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("a/b");
    open(&folder);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&folder), mode(&folder.join(DATA_FILE))),
        (0o700, 0o600)
    );
}

#[test]
fn a_crash_during_creation_leaves_a_folder_that_opens() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(UNFINISHED_FILE), "half a file").unwrap();
    assert_eq!(open(&folder).revision(), 1);
    assert_eq!(
        Vec::from_iter(files(folder.path()).into_keys()),
        [folder.path().join(DATA_FILE)]
    );
}

#[test]
fn a_folder_in_use_is_refused() {
    let folder = tempdir().unwrap();
    let _store = open(&folder);
    assert_refused(&folder, "in use by another process");
}

#[test]
fn a_folder_that_cannot_be_made_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Store::<Text>::open(file.path().join("data"), Options::default())
        .err()
        .unwrap();
    assert!(
        error.to_string().contains("data\": Not a directory"),
        "{error}"
    );
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let folder = filled().await;
    let database = redb::Database::open(folder.path().join(DATA_FILE)).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(META)
        .unwrap()
        .insert("format", 2)
        .unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert_refused(&folder, "format 2, from a newer version");
}

#[tokio::test]
async fn a_truncated_or_overwritten_file_is_refused() {
    let folder = filled().await;
    let path = folder.path().join(DATA_FILE);
    let whole = fs::read(&path).unwrap();
    let garbage = vec![0x5a; whole.len()];
    let cuts = [
        0,
        1,
        100,
        512,
        4096,
        whole.len() / 2,
        whole.len() - 4096,
        whole.len() - 1,
    ]
    .map(|end| &whole[..end]);
    for damaged in cuts.into_iter().chain([&*garbage, &vec![0; whole.len()]]) {
        fs::write(&path, damaged).unwrap();
        assert_refused(&folder, "it is damaged");
    }
}

#[tokio::test]
async fn a_flipped_bit_is_refused_or_harmless() {
    let folder = filled().await;
    let path = folder.path().join(DATA_FILE);
    let whole = fs::read(&path).unwrap();
    let expected = contents(&open(&folder));
    let mut random = fastrand::Rng::with_seed(1);
    let header = (0..320).step_by(3);
    let used = (320..whole.len())
        .filter(|&index| whole[index] != 0)
        .step_by(401);
    let mut refusals = 0;
    for index in header.chain(used) {
        let mut flipped = whole.clone();
        flipped[index] ^= 1 << random.u8(..8);
        fs::write(&path, flipped).unwrap();
        match try_open(folder.path(), Options::default()) {
            Ok(store) => assert_eq!(contents(&store), expected, "byte {index}"),
            Err(_) => refusals += 1,
        }
    }
    assert!(refusals > 40, "only {refusals} flips were noticed");
}

/// Inverts every bit, which no text survives. A value that is still text is stale.
struct Invert;

impl Transformer for Invert {
    fn encrypt(&self, _: &str, key: &str, plain: &[u8]) -> Result<Option<Bytes>, crate::BoxError> {
        if key.ends_with("refused") {
            Err("no key".into())
        } else {
            Ok(Some(plain.iter().map(|byte| !byte).collect()))
        }
    }

    fn decrypt(&self, _: &str, _: &str, encrypted: &[u8]) -> Result<Decrypted, crate::BoxError> {
        let is_stale = encrypted.is_ascii();
        Ok(Decrypted {
            plain: encrypted
                .iter()
                .map(|&byte| if is_stale { byte } else { !byte })
                .collect(),
            is_stale,
        })
    }
}

#[tokio::test]
async fn opening_encrypts_stale_values_anew_and_leaves_nothing_of_the_old_ones() {
    let folder = tempdir().unwrap();
    let inverted = || {
        Store::open(
            &folder,
            Options {
                transformer: Some(Arc::new(Invert)),
                ..Options::default()
            },
        )
    };
    let plain = Store::open(&folder, Options::default()).unwrap();
    put(&plain, "a", "hunter2").await;
    put(&plain, "refused", "hunter2").await;
    plain.close();
    assert!(inverted().is_err());

    let reopened = Store::open(&folder, Options::default()).unwrap();
    assert_eq!(contents(&reopened), contents(&plain));
    reopened
        .commit(vec![write(
            &reopened.collection(PODS),
            &pod("refused"),
            None,
        )])
        .await
        .unwrap();
    reopened.close();
    inverted().unwrap().close();
    assert!(
        !fs::read(folder.path().join(DATA_FILE))
            .unwrap()
            .windows(7)
            .any(|it| it == b"hunter2")
    );
    let encrypted = inverted().unwrap();
    assert_eq!(
        (contents(&encrypted), encrypted.revision()),
        (contents(&reopened), reopened.revision())
    );
}

#[tokio::test]
async fn a_transformer_sits_between_memory_and_disk() {
    let folder = tempdir().unwrap();
    let options = Options {
        transformer: Some(Arc::new(Invert)),
        ..Options::default()
    };
    let store = Store::open(&folder, options.clone()).unwrap();
    let revision = put(&store, "a", "hunter2").await;
    let refused = store
        .commit(vec![write(
            &store.collection(PODS),
            &pod("refused"),
            Some(""),
        )])
        .await;
    assert_eq!(
        refused.unwrap_err(),
        CommitError::Rejected {
            write: 0,
            reason: "no key".into()
        }
    );
    assert_eq!(contents(&store), [(pod("a"), revision, "hunter2".into())]);
    store.close();

    assert!(
        !fs::read(folder.path().join(DATA_FILE))
            .unwrap()
            .windows(7)
            .any(|it| it == b"hunter2")
    );
    assert_refused(&folder, "the record \"/registry/pods/a\" cannot be read");
    assert_eq!(
        contents(&Store::open(&folder, options).unwrap()),
        contents(&store)
    );
}
