//! Holds back redb's writes to the data file while it is being opened.
//!
//! Opening a redb file writes to it, and may repair it. Those writes stay in memory until every
//! record has loaded, so a file that is refused is left exactly as it was.

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use redb::{BackendError, StorageBackend};

use super::medium::Medium;

#[derive(Debug)]
enum Operation {
    Write(u64, Vec<u8>),
    SetLength(u64),
    Sync,
}

#[derive(Debug)]
struct Held {
    operations: Vec<Operation>,
    /// The length of the real file, and that which the operations give it.
    real_length: u64,
    length: u64,
    /// Set when a release fails halfway. The real file then no longer matches the held operations.
    is_spoilt: bool,
}

/// A file that holds changes back until it is released. Clones share the file.
#[derive(Clone, Debug)]
pub(super) struct StagedFile {
    file: Arc<dyn Medium>,
    held: Arc<RwLock<Option<Held>>>,
}

impl StagedFile {
    pub(super) fn new(file: Arc<dyn Medium>) -> Result<Self, BackendError> {
        let length = file.len()?;
        let held = Held {
            operations: Vec::new(),
            real_length: length,
            length,
            is_spoilt: false,
        };
        Ok(Self {
            file,
            held: Arc::new(RwLock::new(Some(held))),
        })
    }

    /// Performs the held operations in their order, which keeps redb's crash safety, and lets later
    /// ones through.
    pub(super) fn release(&self) -> Result<(), BackendError> {
        let mut held = self.held.write();
        if let Some(held) = &mut *held {
            held.is_spoilt = true;
        }
        for operation in held.iter().flat_map(|held| &held.operations) {
            match operation {
                Operation::Write(offset, data) => self.file.write(*offset, data)?,
                Operation::SetLength(length) => self.file.set_len(*length)?,
                Operation::Sync => self.file.sync_or_evict()?,
            }
        }
        *held = None;
        Ok(())
    }
}

impl StorageBackend for StagedFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.held
            .read()
            .as_ref()
            .map_or_else(|| self.file.len(), |held| Ok(held.length))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let held = self.held.read();
        let Some(held) = &*held else {
            return self.file.read(offset, out);
        };
        let end = offset.saturating_add(out.len() as u64);
        if end > held.length || held.is_spoilt {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let index = |position: u64| (position.clamp(offset, end) - offset) as usize;
        let (real, grown) = out.split_at_mut(index(held.real_length));
        if !real.is_empty() {
            self.file.read(offset, real)?;
        }
        grown.fill(0);
        for operation in &held.operations {
            match operation {
                Operation::Write(start, data) => {
                    let overlap = &mut out[index(*start)..index(start + data.len() as u64)];
                    let skipped = (offset.saturating_sub(*start) as usize).min(data.len());
                    overlap.copy_from_slice(&data[skipped..][..overlap.len()]);
                }
                Operation::SetLength(length) => out[index(*length)..].fill(0),
                Operation::Sync => {}
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let Some(held) = &mut *self.held.write() else {
            return self.file.set_len(length);
        };
        held.operations.push(Operation::SetLength(length));
        held.length = length;
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let Some(held) = &mut *self.held.write() else {
            return self.file.sync_or_evict();
        };
        held.operations.push(Operation::Sync);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let Some(held) = &mut *self.held.write() else {
            return self.file.write(offset, data);
        };
        held.operations.push(Operation::Write(offset, data.into()));
        held.length = held.length.max(offset + data.len() as u64);
        Ok(())
    }
}
