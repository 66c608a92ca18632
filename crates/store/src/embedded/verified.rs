//! Reads the B-trees of a data file, and fails at any page whose checksum is wrong.
//!
//! redb verifies a file in two passes of its own, and not while it reads. This verifies each page
//! as it is read.

use redb::{StorageBackend, TableHandle};

use super::damaged;
use super::database::ROWS;
use super::header::{HEADER_SIZE, Header};
use super::pages::{Node, Pair, PairSizes, Pointer, Table};
use super::staged_file::StagedFile;
use crate::OpenFailure;

/// Reads pages into a buffer of its own.
pub(super) struct PageReader<'a> {
    file: &'a StagedFile,
    buffer: Vec<u8>,
}

/// A page whose checksum is right.
pub(super) enum Page<'a> {
    Branch(Vec<Pointer>),
    Leaf(Vec<Pair<'a>>),
}

impl<'a> PageReader<'a> {
    pub(super) fn new(file: &'a StagedFile) -> Self {
        Self {
            file,
            buffer: Vec::new(),
        }
    }

    /// Reads one page.
    pub(super) fn page(
        &mut self,
        pointer: Pointer,
        sizes: PairSizes,
    ) -> Result<Page<'_>, OpenFailure> {
        let extent = pointer.extent();
        let start = extent.start;
        if extent.end > self.file.len()? {
            return Err(damaged(format!("the page at byte {start} is cut off")));
        }
        self.buffer.resize((extent.end - start) as usize, 0);
        self.file.read(start, &mut self.buffer)?;
        match pointer.node(&self.buffer, sizes) {
            Some(Node::Branch {
                children,
                is_intact: true,
            }) => Ok(Page::Branch(children)),
            Some(Node::Leaf {
                pairs,
                is_intact: true,
            }) => Ok(Page::Leaf(pairs)),
            _ => Err(damaged(format!(
                "the page at byte {start} fails its checksum"
            ))),
        }
    }

    /// Shows `visit` each key and value below `root`, in order.
    pub(super) fn walk(
        &mut self,
        root: Pointer,
        sizes: PairSizes,
        mut visit: impl FnMut(Pair<'_>) -> Result<(), OpenFailure>,
    ) -> Result<(), OpenFailure> {
        let mut pending = vec![root];
        while let Some(pointer) = pending.pop() {
            match self.page(pointer, sizes)? {
                Page::Branch(children) => pending.extend(children.into_iter().rev()),
                Page::Leaf(pairs) => pairs.into_iter().try_for_each(&mut visit)?,
            }
        }
        Ok(())
    }

    fn header(&self) -> Result<Header, OpenFailure> {
        let invalid = || damaged("its header is invalid");
        let length = self.file.len()?;
        if length < HEADER_SIZE as u64 {
            return Err(invalid());
        }
        let mut bytes = [0; HEADER_SIZE];
        self.file.read(0, &mut bytes)?;
        Header::read(&bytes, length).ok_or_else(invalid)
    }

    /// The tables in a list of tables, each with its name.
    fn tables(&mut self, list: Pointer) -> Result<Vec<(Vec<u8>, Table)>, OpenFailure> {
        let mut tables = Vec::new();
        self.walk(list, PairSizes::TABLE_LIST, |(name, definition)| {
            let table = Table::read(definition, true);
            let table = table.ok_or_else(|| damaged("a table's definition is invalid"))?;
            tables.push((name.to_vec(), table));
            Ok(())
        })?;
        Ok(tables)
    }

    /// The root of the table `rows` in the latest commit. `None` if that table is empty.
    pub(super) fn root_of_rows(&mut self) -> Result<Option<Pointer>, OpenFailure> {
        let tables = self.tables(self.header()?.primary.tables)?;
        let rows = tables.into_iter().find(|(name, _)| is_rows(name));
        let (_, rows) = rows.ok_or_else(|| damaged("it has no table of rows"))?;
        Ok(rows.root)
    }

    /// Whether redb must check the file before it uses it. It need not if the file was closed, and
    /// all of it but the rows is intact, as that includes the record of which pages are free.
    pub(super) fn needs_full_check(&mut self) -> Result<bool, OpenFailure> {
        match self.verify_all_but_rows() {
            Ok(is_verified) => Ok(!is_verified),
            // redb's check repairs the file, or says what is wrong with it.
            Err(OpenFailure::Damaged(_)) => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    /// Returns false, having verified nothing, if the file was not closed.
    fn verify_all_but_rows(&mut self) -> Result<bool, OpenFailure> {
        let Header { primary, is_closed } = self.header()?;
        if !is_closed {
            return Ok(false);
        }
        let mut tables = self.tables(primary.tables)?;
        tables.retain(|(name, _)| !is_rows(name));
        if let Some(list) = primary.system_tables {
            tables.extend(self.tables(list)?);
        }
        for (_, Table { root, sizes }) in tables {
            if let Some(root) = root {
                self.walk(root, sizes, |_| Ok(()))?;
            }
        }
        Ok(true)
    }
}

fn is_rows(table: &[u8]) -> bool {
    table == ROWS.name().as_bytes()
}
