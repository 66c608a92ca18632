//! The audit log's file and its rotation. A full file is renamed to
//! `NAME-2026-01-31T23-59-59.000.EXTENSION`, and old backups are compressed or removed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

/// When the log file is rotated, and which backups are kept.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// The size in bytes beyond which the file is rotated.
    pub max_bytes: u64,
    /// How many backups are kept. 0 means no limit.
    pub max_backups: usize,
    /// For how many days backups are kept. 0 means no limit.
    pub max_days: u32,
    /// Whether backups are compressed with gzip.
    pub compresses: bool,
}

/// A log file that rotates itself as lines are appended.
pub(crate) struct RotatingFile {
    /// The open file. It is `None` after a rotation that could not create the next file.
    file: Option<File>,
    size: u64,
    backups: Arc<Backups>,
}

struct Backups {
    /// The path of the current log file.
    live: PathBuf,
    rotation: Rotation,
    /// Held while old backups are removed or compressed, so that only one thread does that.
    tidying: Mutex<()>,
}

impl RotatingFile {
    /// Opens or creates the file at once, so that a bad path fails at startup.
    pub(crate) fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let backups = Arc::new(Backups {
            live: std::path::absolute(path)?,
            rotation,
            tidying: Mutex::new(()),
        });
        let mut log = Self {
            file: None,
            size: 0,
            backups,
        };
        log.append(b"").map(|()| log)
    }

    /// Appends a line, rotating the file first if the line would not fit.
    pub(crate) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let length = line.len() as u64;
        if self.size > 0 && self.size + length > self.backups.rotation.max_bytes {
            self.backups.rotate()?;
            self.file = None;
            self.size = 0;
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(self.backups.folder())?;
                let file = File::options()
                    .append(true)
                    .create(true)
                    .mode(0o600)
                    .open(&self.backups.live)?;
                self.size = file.metadata()?.len();
                self.backups.clone().tidy_in_background();
                self.file.insert(file)
            }
        };
        if let Err(error) = file.write_all(line) {
            // Cut off a partly written line, which would corrupt the next one.
            drop(
                file.metadata()
                    .and_then(|found| file.set_len(self.size.min(found.len()))),
            );
            return Err(error);
        }
        self.size += length;
        Ok(())
    }
}

fn now() -> DateTime {
    Offset::UTC.to_datetime(Timestamp::now())
}

impl Backups {
    fn folder(&self) -> &Path {
        self.live.parent().unwrap_or(&self.live)
    }

    /// Returns the text before and after the timestamp in a backup's name.
    fn affixes(&self) -> (String, String) {
        let name = self.live.file_name().unwrap_or_default().to_string_lossy();
        let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        (format!("{stem}-"), extension.to_owned())
    }

    /// Renames the current file to a backup name that is not in use.
    fn rotate(&self) -> io::Result<()> {
        match fs::symlink_metadata(&self.live) {
            Ok(found) if found.is_file() => {}
            // There is nothing to rename if another program has moved the file, or if it is not a
            // regular file, such as `/dev/stdout`.
            _ => return Ok(()),
        }
        let (before, after) = self.affixes();
        let mut time = now();
        let path = |time: DateTime| {
            self.folder()
                .join(format!("{before}{}{after}", time.strftime(STAMP)))
        };
        while path(time).exists() || path(time).with_added_extension("gz").exists() {
            time = time.saturating_add(SignedDuration::from_millis(1));
        }
        fs::rename(&self.live, path(time))
    }

    fn tidy_in_background(self: Arc<Self>) {
        let Rotation {
            max_backups,
            max_days,
            compresses,
            ..
        } = self.rotation;
        let report =
            |error: io::Error| tracing::warn!(%error, "cannot remove or compress an old audit log");
        if max_backups > 0 || max_days > 0 || compresses {
            std::thread::Builder::new()
                .spawn(move || self.prune_and_compress().unwrap_or_else(report))
                .map_or_else(report, drop);
        }
    }

    /// Removes the backups that are too many or too old, and compresses the rest if that is asked
    /// for.
    fn prune_and_compress(&self) -> io::Result<()> {
        let _alone = self.tidying.lock();
        let (before, after) = self.affixes();
        let mut found = Vec::new();
        for entry in fs::read_dir(self.folder())? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let stamp = name
                .strip_suffix(".gz")
                .unwrap_or(&name)
                .strip_prefix(&before);
            let time =
                stamp.and_then(|stamp| DateTime::strptime(STAMP, stamp.strip_suffix(&after)?).ok());
            found.extend(time.map(|time| (time, name)));
        }
        found.sort_by(|a, b| b.cmp(a));
        let Rotation {
            max_backups,
            max_days,
            compresses,
            ..
        } = self.rotation;
        let oldest = now().saturating_sub(SignedDuration::from_hours(24 * i64::from(max_days)));
        // An interrupted compression leaves two files with one timestamp. They count as one backup.
        for (rank, files) in found.chunk_by(|a, b| a.0 == b.0).enumerate() {
            for (time, name) in files {
                let path = self.folder().join(name);
                if (max_backups > 0 && rank >= max_backups) || (max_days > 0 && *time < oldest) {
                    fs::remove_file(path)?;
                } else if compresses && !name.ends_with(".gz") {
                    compress(&path)?;
                }
            }
        }
        Ok(())
    }
}

fn compress(path: &Path) -> io::Result<()> {
    let packed = path.with_added_extension("gz");
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(packed)?;
    let mut encoder = GzEncoder::new(file, Compression::default());
    io::copy(&mut File::open(path)?, &mut encoder)?;
    encoder.finish()?.sync_all()?;
    fs::remove_file(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_files_are_set_aside_and_only_the_newest_are_kept() {
        let cases = [
            (0, 0, false, &["old", "a1a2", "b1b2", "c1c2", "d1"][..]),
            (0, 30, false, &["a1a2", "b1b2", "c1c2", "d1"]),
            (2, 0, true, &["gz:b1b2", "gz:c1c2", "d1"]),
        ];
        for (max_backups, max_days, compresses, expected) in cases {
            let folder = tempfile::tempdir().unwrap();
            fs::write(
                folder.path().join("audit-2020-01-02T03-04-05.678.log"),
                "old",
            )
            .unwrap();
            let rotation = Rotation {
                max_bytes: 4,
                max_backups,
                max_days,
                compresses,
            };
            let mut log = RotatingFile::open(&folder.path().join("audit.log"), rotation).unwrap();
            for line in ["a1", "a2", "b1", "b2", "c1", "c2", "d1"].iter() {
                log.append(line.as_bytes()).unwrap();
            }
            log.backups.prune_and_compress().unwrap();

            let mut paths: Vec<_> = fs::read_dir(&folder)
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .collect();
            paths.sort();
            let read = |path: &PathBuf| match (
                path.extension().unwrap() == "gz",
                File::open(path).unwrap(),
            ) {
                (true, file) => format!(
                    "gz:{}",
                    io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap()
                ),
                (false, file) => io::read_to_string(file).unwrap(),
            };
            assert_eq!(paths.iter().map(read).collect::<Vec<_>>(), expected);
        }
    }
}
