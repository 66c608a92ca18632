//! Private files, written whole or not at all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::FileError;

/// The permission bits of the group and of others.
const NOT_OWNER: u32 = 0o077;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// On disk before it has its name, and never overwritten.
    Synced,
    /// Not synced. A power cut may leave it empty, which reads as missing.
    Replaceable,
}

pub(super) fn read(path: &Path, durability: Durability) -> Result<Option<String>, FileError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok((durability == Durability::Synced || !text.is_empty()).then_some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(FileError::new(path, error)),
    }
}

/// The file gets mode 0600.
pub(super) fn write(path: &Path, text: &str, durability: Durability) -> Result<(), FileError> {
    let attempt = || -> io::Result<File> {
        let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
        file.write_all(text.as_bytes())?;
        if durability == Durability::Replaceable {
            return Ok(file.persist(path)?);
        }
        file.as_file().sync_all()?;
        Ok(file.persist_noclobber(path)?)
    };
    let outcome = match attempt() {
        Err(error) if durability == Durability::Replaceable && is_full(&error) => {
            overwrite(path, text).or(Err(error))
        }
        outcome => outcome.map(drop),
    };
    outcome.map_err(|error| FileError::new(path, error))
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

/// A server must start on a full disk. That has no room for a second file, but the old one has its
/// blocks.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let old = fs::read(path)?;
    if old == text.as_bytes() {
        return Ok(());
    }
    let file = File::options().write(true).open(path)?;
    // The part that needs room goes first, so that a failure leaves the old text.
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

/// Takes away what anyone but its owner may do with a file or a folder, as a careless copy leaves
/// it. It may be missing.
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

/// Adds the patterns that the folder's `.gitignore` lacks. The folder may be a project's own, so
/// nothing else is hidden.
///
/// A failure is only logged: a server must start on a full disk.
pub fn ignore_in_git(folder: &Path, patterns: &[&str]) {
    let path = folder.join(".gitignore");
    let append = || {
        make_folder(folder).map_err(io::Error::other)?;
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)?;
        let known = io::read_to_string(&file)?;
        let mut added = String::new();
        if known.is_empty() {
            added.push_str("# Skeg keeps keys and Secrets here.\n/.gitignore\n");
        }
        for pattern in patterns
            .iter()
            .filter(|&&pattern| !known.lines().any(|line| line == pattern))
        {
            added.extend([pattern, "\n"]);
        }
        if !added.is_empty() && !known.is_empty() && !known.ends_with('\n') {
            added.insert(0, '\n');
        }
        file.write_all(added.as_bytes())
    };
    if let Err(error) = append() {
        tracing::warn!(?path, %error, "cannot keep Git from picking up the cluster's keys");
    }
}

/// Makes the names in a folder durable, and the folder's own.
pub(super) fn sync_folder(folder: &Path) -> Result<(), FileError> {
    let sync = |path: &Path| File::open(path)?.sync_all();
    sync(folder)
        .and_then(|()| sync(&folder.join("..")))
        .map_err(|error| FileError::new(folder, error))
}
