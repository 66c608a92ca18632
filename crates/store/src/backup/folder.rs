//! Saves a snapshot from, and restores one to, a data folder that no server has open. Values stay
//! encrypted, so neither needs a key.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Backup;
use super::writer::Writer;
use crate::backend::{Backend, Mutation};
use crate::embedded::{self, DATA_FILE, FolderLock};
use crate::record::WallTime;
use crate::{Loss, OpenError, OpenFailure};

const ROWS_AT_ONCE: usize = 4096;

/// Writes a snapshot of the folder to `out`, and changes nothing in the folder. If a server has the
/// folder open, this fails with [`OpenFailure::Locked`] before it writes a byte.
pub fn save_folder(folder: &Path, out: &mut impl Write) -> Result<(), OpenFailure> {
    let _lock = FolderLock::take(folder)?;
    let mut writer = Writer::new();
    let revision = embedded::inspect(folder, |written, row| {
        Ok(out.write_all(&writer.add(written, &row).unwrap_or_default())?)
    })?;
    Ok(out.write_all(&writer.finish(revision))?)
}

/// Like [`save_folder`], but if the data file is damaged, this writes the records that can be read
/// and returns what cannot.
pub fn salvage_folder(folder: &Path, out: &mut impl Write) -> Result<Vec<Loss>, OpenFailure> {
    let mut whole = Vec::new();
    match save_folder(folder, &mut whole) {
        Ok(()) => return Ok(out.write_all(&whole).map(|()| Vec::new())?),
        Err(OpenFailure::Damaged(_) | OpenFailure::Io(_)) => drop(whole),
        Err(failure) => return Err(failure),
    }
    let _lock = FolderLock::take(folder)?;
    let file = read_past_errors(&folder.join(DATA_FILE))?;
    let salvage = embedded::salvage::salvage(&file);
    if salvage.rows.is_empty() {
        return Err(OpenFailure::Damaged(format!(
            "{DATA_FILE}: none of its records can be read"
        )));
    }
    let mut writer = Writer::new();
    for (revision, row) in salvage.rows.values() {
        out.write_all(&writer.add(*revision, row).unwrap_or_default())?;
    }
    out.write_all(&writer.finish(salvage.revision))?;
    Ok(salvage.losses)
}

/// Reads a file. A block that the disk cannot read is left as zeros.
fn read_past_errors(path: &Path) -> io::Result<Vec<u8>> {
    const BLOCK: usize = 4096;
    let file = File::open(path)?;
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    for (index, block) in bytes.chunks_mut(BLOCK).enumerate() {
        if file.read_exact_at(block, (index * BLOCK) as u64).is_err() {
            block.fill(0);
        }
    }
    Ok(bytes)
}

impl Backup<'_> {
    /// Makes this snapshot the store of `folder`, atomically, and returns that store's revision.
    ///
    /// The records get revisions above any that a client can have seen, even if the store that gave
    /// those out is lost. They start at the clock's time in microseconds, and no store makes a
    /// million writes a second.
    pub fn restore_to_folder(&self, folder: &Path, replaces: bool) -> Result<u64, OpenError> {
        let restore = || {
            let _lock = FolderLock::create(folder)?;
            if !replaces && folder.join(DATA_FILE).try_exists()? {
                return Err(OpenFailure::Occupied);
            }
            // In case the clock has been set back, also stay above the snapshot and the old file.
            // An old file that is missing or damaged says nothing.
            let known = embedded::inspect(folder, |_, _| Ok(()))
                .unwrap_or(0)
                .max(self.revision);
            let first = known.max(WallTime::now().0 * 1000) + 1;
            let last = first + self.rows.len() as u64;
            let rows = self.rows.iter().cloned().map(Some).chain([None]);
            let mutations = (first..).zip(rows).map(|(revision, row)| Mutation {
                revision,
                replaces: None,
                row,
            });
            let mutations: Vec<_> = mutations.collect();
            embedded::replace_file(folder, |file| {
                for batch in mutations.chunks(ROWS_AT_ONCE) {
                    file.persist(batch)?;
                }
                Ok(())
            })?;
            Ok(last)
        };
        restore().map_err(|failure| OpenError {
            folder: folder.into(),
            failure,
        })
    }
}
