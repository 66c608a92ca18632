//! What redb reads and writes: a file behind the kernel's page cache, or a simulated disk in tests.

use std::fs::File;
use std::os::unix::fs::FileExt;

use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

pub(crate) trait Medium: StorageBackend {
    /// Drops the file's clean pages from the kernel's cache.
    fn evict(&self) {}

    /// Syncs the file, and drops its cached pages if that fails.
    ///
    /// After a failed fsync, Linux keeps the unwritten pages in its cache and marks them clean. The
    /// next start would find that commit whole and build on it, until a power cut took it away.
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
