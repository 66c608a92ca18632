//! A simulated disk that can fail, stall and lose what was not synced.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::Text;
use crate::contents::Contents;
use crate::embedded::database::{Database, empty_image};
use crate::embedded::medium::Medium;
use crate::{OpenFailure, Options, Store};

const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// Everything fails from then on, and writes get half way.
    NoSpace,
    /// One write gets half way.
    ShortWrite,
    /// One sync writes only the first sector. As on Linux, the others stay in the cache, and are
    /// never written.
    FailedSync,
    /// One read fails.
    FailedRead,
    /// Nothing more happens.
    Dead,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Platter {
    cached: Vec<u8>,
    synced: Vec<u8>,
    /// The sectors that wait to be written.
    dirty: BTreeSet<usize>,
    pub(super) syncs: usize,
    /// With how many operations it lets pass.
    pub(super) fault: Option<(Fault, usize)>,
}

impl Platter {
    /// `own` is the fault that only this kind of operation has.
    fn fault(&mut self, own: Option<Fault>) -> Option<Fault> {
        let (fault, passes) = self.fault.as_mut()?;
        let is_lasting = matches!(fault, Fault::NoSpace | Fault::Dead);
        if !is_lasting && own != Some(*fault) {
            return None;
        }
        if *passes > 0 {
            *passes -= 1;
            return None;
        }
        if is_lasting {
            self.fault
        } else {
            self.fault.take()
        }
        .map(|(fault, _)| fault)
    }

    fn write_back(&mut self, mut is_written: impl FnMut(usize) -> bool) {
        let dirty = std::mem::take(&mut self.dirty);
        let sectors = self
            .synced
            .chunks_mut(SECTOR)
            .zip(self.cached.chunks(SECTOR))
            .enumerate();
        for (_, (synced, cached)) in
            sectors.filter(|(index, _)| dirty.contains(index) && is_written(*index))
        {
            synced.copy_from_slice(cached);
        }
    }
}

fn outcome(fault: Option<Fault>) -> Result<(), BackendError> {
    let code = |fault| {
        if fault == Fault::NoSpace {
            rustix::io::Errno::NOSPC
        } else {
            rustix::io::Errno::IO
        }
    };
    fault.map_or(Ok(()), |fault| Err(io::Error::from(code(fault)).into()))
}

/// Holding the lock stalls the disk.
#[derive(Clone, Debug)]
pub(super) struct Disk(pub(super) Arc<Mutex<Platter>>);

impl Disk {
    pub(super) fn new() -> Self {
        Self::holding(empty_image().unwrap())
    }

    fn holding(image: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            cached: image.clone(),
            synced: image,
            ..Platter::default()
        })))
    }

    pub(super) fn fail(&self, fault: Fault, passes: usize) {
        self.0.lock().fault = Some((fault, passes));
    }

    pub(super) fn open(&self) -> Store<Text> {
        self.try_open().unwrap()
    }

    /// After a fault, the store stays as it is.
    pub(super) fn try_open(&self) -> Result<Store<Text>, OpenFailure> {
        self.open_with(Options {
            reopen_delay: std::time::Duration::from_secs(3600),
            ..Options::default()
        })
    }

    pub(super) fn open_with(&self, options: Options) -> Result<Store<Text>, OpenFailure> {
        let contents = Contents::new(None);
        let (database, revision) = Database::open(self.clone(), |at, row| contents.add(at, row))?;
        Ok(Store::start(
            contents.into_state(),
            revision,
            Box::new(database),
            options,
        ))
    }

    /// The disk and its cache as the next process finds them, with the fault mended.
    pub(super) fn after_kill(&self) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            fault: None,
            ..self.0.lock().clone()
        })))
    }

    /// The disk after a power cut, which keeps each unsynced sector if `survives` says so.
    pub(super) fn after_crash(&self, mut survives: impl FnMut() -> bool) -> Self {
        let mut platter = self.0.lock().clone();
        if survives() {
            platter.synced.resize(platter.cached.len(), 0);
        }
        platter.write_back(|_| survives());
        Self::holding(platter.synced)
    }
}

impl Medium for Disk {
    /// It comes after a sync, when no sector waits.
    fn evict(&self) {
        let mut platter = self.0.lock();
        if platter.dirty.is_empty() {
            platter.cached = platter.synced.clone();
        }
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        if matches!(platter.fault, Some((Fault::FailedRead, _))) {
            outcome(platter.fault(Some(Fault::FailedRead)))?;
        }
        out.copy_from_slice(&platter.cached[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        outcome(platter.fault(None))?;
        let grown = platter.cached.len() / SECTOR..length as usize / SECTOR;
        platter.dirty.extend(grown);
        platter.cached.resize(length as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let platter = &mut *self.0.lock();
        let fault = platter.fault(Some(Fault::FailedSync));
        if matches!(fault, None | Some(Fault::FailedSync)) {
            platter.synced.resize(platter.cached.len(), 0);
            platter.write_back(|sector| fault.is_none() || sector == 0);
            platter.syncs += 1;
        }
        outcome(fault)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        let start = offset as usize;
        let fault = platter.fault(Some(Fault::ShortWrite));
        let written = match fault {
            None => data,
            Some(Fault::Dead) => &[],
            Some(_) => &data[..data.len() / 2],
        };
        platter.cached[start..][..written.len()].copy_from_slice(written);
        platter
            .dirty
            .extend(start / SECTOR..(start + written.len()).div_ceil(SECTOR));
        outcome(fault)
    }
}
