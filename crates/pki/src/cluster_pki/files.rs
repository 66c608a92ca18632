//! Reads and writes the files that hold keys and certificates. They are private to their owner, and
//! are replaced atomically unless the disk is full.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::FileError;

/// The permission bits for the group and for others.
const NOT_OWNER: u32 = 0o077;

/// How a file must survive a crash.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// For a key: it is synced before it gets its name, and is never overwritten.
    Synced,
    /// For a file that can be generated again: it is not synced. A power cut may leave it empty,
    /// which is read as missing.
    Replaceable,
}

pub(super) fn read(path: &Path, durability: Durability) -> Result<Option<String>, FileError> {
    match fs::read_to_string(path) {
        Ok(text) if text.is_empty() && durability == Durability::Replaceable => Ok(None),
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(FileError::new(path, error)),
    }
}

/// Writes a file with mode 0600, by renaming a temporary file.
pub(super) fn write(path: &Path, text: &str, durability: Durability) -> Result<(), FileError> {
    let outcome = match write_and_rename(path, text, durability) {
        Err(error) if durability == Durability::Replaceable && is_full(&error) => {
            overwrite(path, text).or(Err(error))
        }
        outcome => outcome,
    };
    outcome.map_err(|error| FileError::new(path, error))
}

fn write_and_rename(path: &Path, text: &str, durability: Durability) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
    file.write_all(text.as_bytes())?;
    if durability == Durability::Replaceable {
        file.persist(path)?;
    } else {
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
    }
    Ok(())
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

/// Overwrites a file in place. This lets a server start on a full disk, which has no room for a
/// temporary file but still has the old file's blocks.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let old = fs::read(path)?;
    if old == text.as_bytes() {
        return Ok(());
    }
    let file = File::options().write(true).open(path)?;
    // Write the part that needs new space first, so that a failure leaves the old content.
    let (start, added) = text.as_bytes().split_at(old.len().min(text.len()));
    file.write_all_at(added, old.len() as u64)
        .inspect_err(|_| drop(file.set_len(old.len() as u64)))?;
    file.write_all_at(start, 0)?;
    file.set_len(text.len() as u64)
}

pub(super) fn make_folder(folder: &Path) -> Result<(), FileError> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .map_err(|error| FileError::new(folder, error))
}

/// Removes the permissions of the group and of others from a file or a folder, which a careless
/// copy may have added. A missing path is not an error.
pub fn make_private(path: &Path) -> Result<(), FileError> {
    let mode = match fs::metadata(path) {
        Ok(metadata) => metadata.permissions().mode(),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(FileError::new(path, error)),
    };
    if mode & NOT_OWNER == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !NOT_OWNER)).map_err(|error| {
        FileError::new(
            path,
            format_args!(
                "other users have access, and that cannot be changed ({error}); use chmod go="
            ),
        )
    })?;
    if path.is_file() {
        tracing::warn!(
            ?path,
            "other users had access to a file with keys or Secrets; it is private now"
        );
    }
    Ok(())
}

/// Adds to the folder's `.gitignore` those `patterns` that it lacks. Other files stay visible to
/// Git, because the folder may belong to the user's project.
///
/// A failure is only logged, as a server must be able to start on a full disk.
pub fn ignore_in_git(folder: &Path, patterns: &[&str]) {
    let path = folder.join(".gitignore");
    let append = || {
        make_folder(folder).map_err(io::Error::other)?;
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)?;
        let existing = io::read_to_string(&file)?;
        let mut added = String::new();
        if existing.is_empty() {
            added.push_str("# Skeg keeps keys and Secrets here.\n/.gitignore\n");
        }
        for &pattern in patterns {
            if !existing.lines().any(|line| line == pattern) {
                added.push_str(pattern);
                added.push('\n');
            }
        }
        if !added.is_empty() && !existing.is_empty() && !existing.ends_with('\n') {
            added.insert(0, '\n');
        }
        file.write_all(added.as_bytes())
    };
    if let Err(error) = append() {
        tracing::warn!(?path, %error, "cannot keep Git from picking up the cluster's keys");
    }
}

/// Syncs a folder and its parent, so that the files' names and the folder's own survive a crash.
pub(super) fn sync_folder(folder: &Path) -> Result<(), FileError> {
    let sync = |path: &Path| File::open(path)?.sync_all();
    sync(folder)
        .and_then(|()| sync(&folder.join("..")))
        .map_err(|error| FileError::new(folder, error))
}
