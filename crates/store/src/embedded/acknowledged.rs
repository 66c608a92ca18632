//! A note of the last acknowledged revision, kept in the data file outside redb's transactions.
//!
//! After a crash, redb takes a damaged last commit for one that never finished, and silently falls
//! back to the one before. This note tells the two cases apart. It is written after a commit's
//! fsync and before the client gets its answer. It needs no fsync of its own: if a power cut loses
//! it, an earlier note is left, which is still true.

use redb::{BackendError, StorageBackend};

/// redb reserves the first 4,096 bytes for its header, and uses 320.
const OFFSET: u64 = 2048;
/// The revision, and its CRC-32.
const SIZE: usize = 12;

fn encode(revision: u64) -> Vec<u8> {
    let revision = revision.to_le_bytes();
    [&revision[..], &crc32fast::hash(&revision).to_le_bytes()].concat()
}

pub(super) fn write(file: &impl StorageBackend, revision: u64) -> Result<(), BackendError> {
    file.write(OFFSET, &encode(revision))
}

/// `None` if the file has no note, or a damaged one.
pub(super) fn read(file: &impl StorageBackend) -> Result<Option<u64>, BackendError> {
    let mut start = vec![0; file.len()?.min(OFFSET + SIZE as u64) as usize];
    file.read(0, &mut start)?;
    Ok(find(&start))
}

/// As [`read`], from the bytes of the file.
pub(super) fn find(file: &[u8]) -> Option<u64> {
    let note = file.get(OFFSET as usize..)?.get(..SIZE)?;
    let revision = u64::from_le_bytes(*note.first_chunk()?);
    (encode(revision) == note).then_some(revision)
}
