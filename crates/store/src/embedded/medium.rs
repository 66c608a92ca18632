//! What a database lies on: a file, behind the kernel's cache.

use std::fs::File;
use std::os::unix::fs::FileExt;

use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

pub(crate) trait Medium: StorageBackend {
    /// Drops the cached pages that do not wait to be written.
    fn evict(&self) {}

    /// Linux keeps the pages that a failed fsync did not write, and takes them for written. The
    /// next start would find that commit whole and build on it, until a power cut takes it away
    /// from under the later ones.
    fn sync_or_evict(&self) -> Result<(), BackendError> {
        self.sync_data().inspect_err(|_| self.evict())
    }
}

impl Medium for InMemoryBackend {}

#[derive(Debug)]
pub(super) struct DataFile(pub(super) File);

impl Medium for DataFile {
    #[cfg(target_os = "linux")]
    fn evict(&self) {
        rustix::fs::fadvise(&self.0, 0, None, rustix::fs::Advice::DontNeed).unwrap_or_default();
    }
}

impl StorageBackend for DataFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}
