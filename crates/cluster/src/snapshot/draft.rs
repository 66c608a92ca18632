//! The file of a snapshot that is being written.
//!
//! It holds Secrets, so it has no name until it is whole. However the process ends before that,
//! nothing is left on the disk.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD};
use skeg_store::Backup;
use tempfile::{NamedTempFile, TempPath};

use super::{Error, Summary};

/// An unnamed file, and the path that it will get.
pub(super) struct Draft<'a> {
    pub file: File,
    path: &'a Path,
}

impl<'a> Draft<'a> {
    /// Creates the unnamed file, in the folder of `path`.
    pub(super) fn begin(path: &'a Path) -> Result<Self, Error> {
        let open = || {
            // Renaming would replace a device, and no snapshot belongs in the place of a data file
            // or a key.
            if path.exists() && !is_replaceable(path) {
                return Err(io::Error::other(
                    "something other than a snapshot has that name",
                ));
            }
            let file = tempfile::tempfile_in(path.with_file_name("."))?;
            file.set_permissions(Permissions::from_mode(0o600))?;
            Ok(Self { file, path })
        };
        open().map_err(|error| Error::Write(path.into(), error))
    }

    /// Verifies what was written, and gives the file its name.
    pub(super) fn finish(mut self) -> Result<Summary, Error> {
        let unwritable = |error| Error::Write(self.path.into(), error);
        let mut bytes = Vec::new();
        self.file
            .rewind()
            .and_then(|()| self.file.read_to_end(&mut bytes))
            .map_err(unwritable)?;
        let backup =
            Backup::parse(&bytes).map_err(|failure| Error::Read(self.path.into(), failure))?;
        self.persist(&bytes).map_err(unwritable)?;
        Ok(Summary {
            objects: backup.records(),
            revision: backup.revision(),
        })
    }

    /// Gives the file a temporary name, and renames that into place.
    fn persist(&self, bytes: &[u8]) -> io::Result<()> {
        let folder = self.path.with_file_name(".");
        let named = self.link_in(&folder).or_else(|_| copy_in(&folder, bytes))?;
        named.persist(self.path)?;
        File::open(folder)?.sync_all()
    }

    /// Only Linux can give a name to a file that has none, and not on every file system.
    fn link_in(&self, folder: &Path) -> io::Result<TempPath> {
        self.file.sync_all()?;
        let nameless = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(
                CWD,
                &nameless,
                CWD,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        Ok(tempfile::Builder::new()
            .make_in(folder, link)?
            .into_temp_path())
    }
}

/// The fallback for [`Draft::link_in`]: a copy that has a temporary name from the start.
fn copy_in(folder: &Path, bytes: &[u8]) -> io::Result<TempPath> {
    let mut copy = NamedTempFile::new_in(folder)?;
    copy.write_all(bytes)?;
    copy.as_file().sync_all()?;
    Ok(copy.into_temp_path())
}

/// Whether a file is empty or an earlier snapshot.
fn is_replaceable(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| {
        file.take(Backup::MAGIC.len() as u64)
            .read_to_end(&mut start)
    };
    file.is_file() && File::open(file).and_then(read).is_ok() && Backup::MAGIC.starts_with(&start)
}
