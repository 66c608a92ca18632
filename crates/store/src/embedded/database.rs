//! The two redb tables in the data file, `rows` and `meta`: creating, verifying and writing them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use redb::backends::InMemoryBackend;
use redb::{
    BackendError, Builder, ReadableDatabase, ReadableTable, ReadableTableMetadata, StorageBackend,
    TableDefinition,
};

use super::medium::Medium;
use super::scan::{Scan, Visitor};
use super::staged_file::StagedFile;
use super::verified::PageReader;
use super::{DATA_FILE, acknowledged, damaged, row};
use crate::backend::{Backend, FIRST_REVISION, Mutation};
use crate::{BoxError, OpenFailure};

const FORMAT: u64 = 1;
const FORMAT_KEY: &str = "format";
/// The store's revision is the larger of this entry and the last row's.
pub(super) const REVISION_KEY: &str = "revision";

pub(crate) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// The rows, keyed by revision. The writes of one group then share pages, which costs half as much
/// as keying them by name.
pub(super) const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("rows");

/// Reads come from the store's own memory, so the cache needs to hold little more than branch
/// pages.
const CACHE_BYTES: usize = 2 << 20;

pub(crate) struct Database {
    medium: Arc<dyn Medium>,
    /// `None` if it could not be written to when it was last opened.
    open: Option<OpenDatabase>,
}

/// An open redb database. redb refuses all work after one failed write, so this is then made anew.
struct OpenDatabase {
    database: redb::Database,
    file: StagedFile,
    /// The revision that the file had when it was opened.
    revision: u64,
}

/// The bytes of a data file without records. Building them in memory saves the fsyncs of each step.
pub(crate) fn empty_image() -> Result<Vec<u8>, OpenFailure> {
    let file = StagedFile::new(Arc::new(InMemoryBackend::new()))?;
    initialize(file.clone())?;
    let mut image = vec![0; file.len()? as usize];
    file.read(0, &mut image)?;
    Ok(image)
}

fn initialize(file: StagedFile) -> Result<(), redb::Error> {
    let database = Builder::new().create_with_backend(file)?;
    let transaction = database.begin_write()?;
    transaction.open_table(ROWS)?;
    transaction.open_table(META)?.insert(FORMAT_KEY, FORMAT)?;
    transaction
        .open_table(META)?
        .insert(REVISION_KEY, FIRST_REVISION)?;
    transaction.commit()?;
    Ok(database.close()?)
}

impl Database {
    /// Verifies an existing file, shows each row to `visit`, and returns the database with its
    /// revision. A file that is refused is not written to.
    pub(crate) fn open(
        file: impl Medium,
        visit: impl Visitor + Sync + Copy,
    ) -> Result<(Self, u64), OpenFailure> {
        let medium: Arc<dyn Medium> = Arc::new(file);
        let open = OpenDatabase::verify(medium.clone(), |scan| scan.on_two_threads(visit))?;
        let revision = open.revision;
        let is_acknowledged = acknowledged::read(&open.file)? == Some(revision);
        let open = match open.release().map_err(io::Error::from) {
            Ok(()) => Some(open),
            // On a full disk the records can still be served for reading, provided that a power cut
            // could not take any of them back.
            Err(error)
                if is_full(&error) && (is_acknowledged || medium.sync_or_evict().is_ok()) =>
            {
                None
            }
            Err(error) => return Err(error.into()),
        };
        Ok((Self { medium, open }, revision))
    }

    /// As [`Self::open`], but it never writes, and shows the rows in order.
    pub(crate) fn inspect(file: impl Medium, visit: impl Visitor) -> Result<u64, OpenFailure> {
        OpenDatabase::verify(Arc::new(file), |scan| scan.in_order(visit)).map(|open| open.revision)
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    )
}

impl OpenDatabase {
    /// Opens and checks the file. Nothing is written to it until [`Self::release`].
    fn verify(
        medium: Arc<dyn Medium>,
        read: impl FnOnce(&Scan<'_>) -> Result<(), OpenFailure>,
    ) -> Result<Self, OpenFailure> {
        let file = StagedFile::new(medium)?;
        // redb would take an empty file for a new database.
        if file.len()? == 0 {
            return Err(damaged("the file is empty"));
        }
        catch_unwind(AssertUnwindSafe(|| Self::load(file, read)))
            .unwrap_or_else(|_| Err(damaged("its structure is invalid")))
    }

    fn release(&self) -> Result<(), BackendError> {
        self.file.release()?;
        // The last commit becomes visible now, even if its writer never had an answer, so it must
        // not be lost later.
        acknowledged::write(&self.file, self.revision)
    }

    fn load(
        file: StagedFile,
        read: impl FnOnce(&Scan<'_>) -> Result<(), OpenFailure>,
    ) -> Result<Self, OpenFailure> {
        let acknowledged = acknowledged::read(&file)?.unwrap_or(0);
        // The scan below verifies the rows. After a crash, redb must read them first, to find the
        // last commit that is whole and the pages that are free.
        let needs_full_check = PageReader::new(&file).needs_full_check()?;
        let mut builder = Builder::new();
        let database = builder
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(needs_full_check)
            .create_with_backend(file.clone())?;
        let transaction = database.begin_read()?;
        let meta = transaction.open_table(META)?;
        let number = |name| {
            meta.get(name)?
                .map(|entry| entry.value())
                .ok_or_else(|| damaged(format!("it has no {name}")))
        };
        let format = number(FORMAT_KEY)?;
        if format > FORMAT {
            return Err(OpenFailure::NewerFormat {
                found: format,
                supported: FORMAT,
            });
        }
        let scan = Scan::new(&file)?;
        read(&scan)?;
        let rows = transaction.open_table(ROWS)?;
        let found = scan.rows_read();
        let stated = rows.len()?;
        if found != stated {
            return Err(damaged(format!(
                "it has {stated} records, and {found} can be read"
            )));
        }
        let head =
            number(REVISION_KEY)?.max(rows.last()?.map_or(0, |(revision, _)| revision.value()));
        if head < acknowledged {
            return Err(damaged(format!(
                "revision {acknowledged} was acknowledged, and only {head} can be read"
            )));
        }
        Ok(Self {
            database,
            file,
            revision: head,
        })
    }

    /// Writes the mutations with one transaction and one fsync. redb's quick repair is left off: it
    /// would add a second fsync to each commit, to shorten only the start after a crash.
    fn write(&self, mutations: &[Mutation<'_>]) -> Result<(), redb::Error> {
        let transaction = self.database.begin_write()?;
        let mut rows = transaction.open_table(ROWS)?;
        let mut buffer = Vec::new();
        for mutation in mutations {
            if let Some(replaced) = mutation.replaces {
                rows.remove(replaced)?;
            }
            if let Some(row) = &mutation.row {
                row::encode(mutation.revision, row, &mut buffer);
                rows.insert(mutation.revision, buffer.as_slice())?;
            }
        }
        drop(rows);
        // A deletion leaves no row that would show the store's revision.
        if let Some(Mutation {
            revision,
            row: None,
            ..
        }) = mutations.last()
        {
            transaction
                .open_table(META)?
                .insert(REVISION_KEY, revision)?;
        }
        Ok(transaction.commit()?)
    }
}

#[derive(Debug, thiserror::Error)]
enum PersistError {
    #[error("the disk is full")]
    DiskFull,
    #[error("{DATA_FILE}: {0}")]
    Commit(redb::Error),
    #[error("{DATA_FILE}: {0}")]
    Acknowledge(BackendError),
}

impl Backend for Database {
    fn persist(&mut self, mutations: &[Mutation<'_>]) -> Result<(), BoxError> {
        let open = self.open.as_ref().ok_or(PersistError::DiskFull)?;
        open.write(mutations).map_err(PersistError::Commit)?;
        if let Some(last) = mutations.last() {
            acknowledged::write(&open.file, last.revision).map_err(PersistError::Acknowledge)?;
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(self.medium.sync_or_evict()?)
    }

    fn reopen(&mut self) -> Result<Option<u64>, OpenFailure> {
        self.open = None;
        let open = OpenDatabase::verify(self.medium.clone(), |scan| scan.in_order(|_, _| Ok(())))?;
        open.release()?;
        Ok(Some(self.open.insert(open).revision))
    }

    fn is_open(&self) -> bool {
        self.open.is_some()
    }
}

impl From<redb::Error> for OpenFailure {
    fn from(error: redb::Error) -> Self {
        match error {
            redb::Error::Io(error) if error.raw_os_error().is_some() => Self::Io(error),
            redb::Error::Corrupted(cause) => damaged(cause),
            other => damaged(other),
        }
    }
}

impl From<BackendError> for OpenFailure {
    fn from(error: BackendError) -> Self {
        Self::Io(io::Error::other(error))
    }
}

macro_rules! through_redb_error {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for OpenFailure {
            fn from(error: redb::$error) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}
through_redb_error!(DatabaseError, StorageError, TableError, TransactionError);
