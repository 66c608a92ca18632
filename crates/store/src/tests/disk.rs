//! A simulated disk that can fail, stall and lose what was not synced.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::Text;
use crate::contents::Contents;
use crate::embedded::database::{Database, empty_image};
use crate::{Options, Store};

#[derive(Debug, Default)]
pub(super) struct Platter {
    cached: Vec<u8>,
    synced: Vec<u8>,
    pub(super) syncs: usize,
    /// How many more writes, resizes and syncs succeed.
    pub(super) fails_after: Option<usize>,
}

impl Platter {
    fn operate(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.fails_after {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(())
    }
}

/// Holding the lock stalls the disk.
#[derive(Clone, Debug)]
pub(super) struct Disk(pub(super) Arc<Mutex<Platter>>);

impl Disk {
    pub(super) fn new() -> Self {
        Self::holding(empty_image().unwrap())
    }

    fn holding(image: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(Platter { cached: image.clone(), synced: image, ..Platter::default() })))
    }

    pub(super) fn open(&self) -> Store<Text> {
        let mut contents = Contents::new(None);
        let (database, revision) = Database::open(self.clone(), &mut |at, row| contents.add(at, row)).unwrap();
        Store::start(contents.state, revision, Box::new(database), Options::default())
    }

    /// The disk after a power cut, which keeps each unsynced sector if `survives` says so.
    pub(super) fn after_crash(&self, mut survives: impl FnMut() -> bool) -> Self {
        let platter = self.0.lock();
        let mut image = platter.synced.clone();
        if survives() {
            image.resize(platter.cached.len(), 0);
        }
        for (sector, cached) in image.chunks_mut(512).zip(platter.cached.chunks(512)) {
            if survives() {
                sector.copy_from_slice(cached);
            }
        }
        Self::holding(image)
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.0.lock().cached[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        platter.operate()?;
        platter.cached.resize(length as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        platter.operate()?;
        platter.synced = platter.cached.clone();
        platter.syncs += 1;
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        let outcome = platter.operate();
        let written = if outcome.is_ok() { data.len() } else { data.len() / 2 };
        platter.cached[offset as usize..][..written].copy_from_slice(&data[..written]);
        Ok(outcome?)
    }
}
