//! The embedded backend: one redb file in a locked folder. `docs/reference/storage-format.md`
//! describes the format.

mod acknowledged;
pub(crate) mod database;
mod header;
pub(crate) mod medium;
mod pages;
pub(crate) mod row;
pub(crate) mod salvage;
mod scan;
mod staged_file;
mod verified;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use self::database::Database;
use self::medium::DataFile;
pub use self::salvage::Loss;
use self::scan::Visitor;
use crate::backend::{Backend, Mutation};
use crate::{BoxError, OpenFailure};

/// The name of the embedded store's file in the data folder.
pub const DATA_FILE: &str = "store.redb";
pub(crate) const UNFINISHED_FILE: &str = "store.redb.new";
const ROOT_UID: u32 = 0;
/// With less free space, a store whose write has failed stays unhealthy.
const MIN_FREE_BYTES: u64 = 512 << 10;
const READ_AHEAD_BYTES: usize = 128 << 10;

pub(crate) struct Embedded {
    database: Database,
    path: PathBuf,
    /// Declared last, so that the database has closed when it is released.
    _lock: FolderLock,
}

impl Backend for Embedded {
    fn persist(&mut self, mutations: &[Mutation<'_>]) -> Result<(), BoxError> {
        self.database.persist(mutations)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.database.sync()
    }

    fn reopen(&mut self) -> Result<Option<u64>, OpenFailure> {
        self.database.reopen()
    }

    fn is_open(&self) -> bool {
        self.database.is_open()
    }

    fn has_room(&self) -> bool {
        // If the file system cannot tell its free space, the next write will find out.
        let Ok(disk) = rustix::fs::statvfs(&self.path) else {
            return true;
        };
        disk.f_blocks == 0 || disk.f_bavail.saturating_mul(disk.f_frsize) >= MIN_FREE_BYTES
    }

    fn file(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }
}

/// An exclusive lock on a data folder. It leaves no file behind, and ends with the process.
pub struct FolderLock(File);

impl FolderLock {
    pub(crate) fn take(folder: &Path) -> Result<Self, OpenFailure> {
        let handle = File::open(folder)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenFailure::Locked,
            TryLockError::Error(error) => error.into(),
        })?;
        Ok(Self(handle))
    }

    /// Creates the folder, for its owner alone, if it is missing, and locks it.
    pub fn create(folder: &Path) -> Result<Self, OpenFailure> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        Self::take(folder)
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the
        // descriptor.
        drop(self.0.unlock());
    }
}

/// Opens the store in `folder`, or creates it. Returns it with its revision.
pub(crate) fn open(
    folder: &Path,
    visit: impl Visitor + Sync + Copy,
) -> Result<(Embedded, u64), OpenFailure> {
    let lock = FolderLock::create(folder)?;
    let path = folder.join(DATA_FILE);
    if path.try_exists()? {
        let file = File::open(&path)?;
        std::thread::Builder::new().spawn(|| read_ahead(file))?;
    } else {
        start_file(folder)?;
        finish_file(folder)?;
    }
    let (database, revision) = open_file(&path, visit)?;
    // An interrupted restore leaves this file behind, and it may hold Secrets. Usually there is
    // none.
    fs::remove_file(folder.join(UNFINISHED_FILE)).unwrap_or_default();
    Ok((
        Embedded {
            database,
            path,
            _lock: lock,
        },
        revision,
    ))
}

/// Reads the file from start to end into the kernel's cache. A disk does that far faster than the
/// scattered reads of the rows. Linux moves no bytes for a copy to `/dev/null`, so this costs
/// little if the cache has the file already.
fn read_ahead(file: File) -> io::Result<()> {
    let mut null = File::options().write(true).open("/dev/null")?;
    // A careless chroot has a plain file there, which must not get the Secrets.
    if null.metadata()?.file_type().is_char_device() {
        io::copy(
            &mut BufReader::with_capacity(READ_AHEAD_BYTES, file),
            &mut null,
        )?;
    }
    Ok(())
}

impl Embedded {
    /// Switches to a new data file, whose rows `fill` writes.
    pub(crate) fn replace(
        &mut self,
        folder: &Path,
        fill: impl FnOnce(&mut Database) -> Result<(), BoxError>,
    ) -> Result<(), OpenFailure> {
        self.database = replace_file(folder, fill)?;
        Ok(())
    }
}

/// Writes a new data file with `fill`, and renames it over the old one once it is complete. The
/// caller holds the folder's lock.
pub(crate) fn replace_file(
    folder: &Path,
    fill: impl FnOnce(&mut Database) -> Result<(), BoxError>,
) -> Result<Database, OpenFailure> {
    let write = || {
        let (mut fresh, _) = open_file(&start_file(folder)?, |_, _| Ok(()))?;
        fill(&mut fresh).map_err(io::Error::other)?;
        finish_file(folder)?;
        Ok(fresh)
    };
    // A file that could not be finished may have filled the disk.
    write().inspect_err(|_| drop(fs::remove_file(folder.join(UNFINISHED_FILE))))
}

/// Reads the data file without writing to it, and returns its revision. The caller holds the lock.
pub(crate) fn inspect(folder: &Path, visit: impl Visitor) -> Result<u64, OpenFailure> {
    Database::inspect(DataFile(File::open(folder.join(DATA_FILE))?), visit)
}

fn open_file(
    path: &Path,
    visit: impl Visitor + Sync + Copy,
) -> Result<(Database, u64), OpenFailure> {
    Database::open(
        DataFile(File::options().read(true).write(true).open(path)?),
        visit,
    )
}

/// Writes a data file without records, under a name that a later start ignores.
fn start_file(folder: &Path) -> Result<PathBuf, OpenFailure> {
    let path = folder.join(UNFINISHED_FILE);
    // An old one is removed and not truncated, since the folder's owner could have made it a link
    // to a file that root should not overwrite.
    fs::remove_file(&path).unwrap_or_default();
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    // Root may restore the folder of a service, which must still be able to open it.
    if file.metadata()?.uid() == ROOT_UID {
        let owner = folder.metadata()?;
        // Some file systems keep no owners.
        fchown(&file, Some(owner.uid()), Some(owner.gid())).unwrap_or_default();
    }
    file.write_all(&database::empty_image()?)?;
    file.sync_all()?;
    Ok(path)
}

/// Gives the new data file its real name. A crash before this leaves the folder as it was.
fn finish_file(folder: &Path) -> io::Result<()> {
    fs::rename(folder.join(UNFINISHED_FILE), folder.join(DATA_FILE))?;
    File::open(folder)?.sync_all()
}

fn damaged(cause: impl std::fmt::Display) -> OpenFailure {
    OpenFailure::Damaged(format!("{DATA_FILE}: {cause}"))
}
