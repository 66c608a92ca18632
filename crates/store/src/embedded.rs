//! The embedded backend: one redb file in a locked folder. `docs/storage.md` describes the format.

pub(crate) mod database;
mod row;
mod staged_file;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use redb::backends::FileBackend;

use self::database::Database;
use crate::OpenFailure;
use crate::backend::{Backend, Mutation, Row};

pub(crate) const DATA_FILE: &str = "store.redb";
pub(crate) const UNFINISHED_FILE: &str = "store.redb.new";

/// Is shown each persisted row, with its revision.
pub(crate) type Visitor<'a> = dyn FnMut(u64, Row<'_>) -> Result<(), OpenFailure> + 'a;

pub(crate) struct Embedded {
    database: Database,
    /// Declared last, so that the database has closed when it is released.
    _lock: FolderLock,
}

impl Backend for Embedded {
    fn persist(&mut self, mutations: &[Mutation<'_>]) -> Result<(), String> {
        self.database.persist(mutations)
    }
}

/// A lock on the folder itself, which leaves no file behind and ends with the process.
struct FolderLock(File);

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the descriptor.
        drop(self.0.unlock());
    }
}

/// Opens the store in `folder`, or creates it. Returns it with its revision.
pub(crate) fn open(folder: &Path, visit: &mut Visitor<'_>) -> Result<(Embedded, u64), OpenFailure> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let handle = File::open(folder)?;
    handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenFailure::Locked,
        TryLockError::Error(error) => error.into(),
    })?;
    let lock = FolderLock(handle);
    let path = folder.join(DATA_FILE);
    if !path.try_exists()? {
        create(folder, &database::empty_image()?)?;
    }
    let file = File::options().read(true).write(true).open(path)?;
    let (database, revision) = Database::open(FileBackend::new(file), visit)?;
    Ok((Embedded { database, _lock: lock }, revision))
}

/// The data file gets its name only once it is whole, so a crash here leaves a folder that is still new.
fn create(folder: &Path, image: &[u8]) -> io::Result<()> {
    let unfinished = folder.join(UNFINISHED_FILE);
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    file.write_all(image)?;
    file.sync_all()?;
    fs::rename(unfinished, folder.join(DATA_FILE))?;
    File::open(folder)?.sync_all()
}
