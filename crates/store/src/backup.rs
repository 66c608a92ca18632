//! Every record of a store at one revision, as the file of `skeg snapshot`.
//! `docs/reference/storage-format.md`
//! describes the format.

mod folder;
mod writer;

use std::time::Duration;

use sha2::{Digest, Sha256};

pub use self::folder::{salvage_folder, save_folder};
use crate::backend::Row;
use crate::embedded::row;
use crate::record::WallTime;
use crate::{OpenFailure, Stored, Transformer};

const FORMAT: u64 = 1;

/// A snapshot file whose checksum is right. Its values are still encrypted, as they were at rest.
pub struct Backup<'a> {
    revision: u64,
    taken: WallTime,
    /// In the order in which they were written.
    rows: Vec<Row<'a>>,
}

impl<'a> Backup<'a> {
    /// The first bytes of every snapshot file.
    pub const MAGIC: &'static [u8] = b"skeg snapshot\n";

    /// Checks and reads the bytes of a snapshot file.
    pub fn parse(file: &'a [u8]) -> Result<Self, OpenFailure> {
        let damaged = |cause: &str| OpenFailure::Damaged(cause.to_owned());
        let start = file
            .strip_prefix(Self::MAGIC)
            .and_then(<[u8]>::split_first_chunk);
        let (format, rest) =
            start.ok_or_else(|| damaged("it does not start as a snapshot of Skeg does"))?;
        let is_whole = |(_, sum): &(_, &[u8; 32])| {
            Sha256::digest(&file[..file.len() - sum.len()])[..] == sum[..]
        };
        let whole = rest.split_last_chunk().filter(is_whole);
        let (body, _) = whole
            .ok_or_else(|| damaged("it fails its checksum, so it was cut short or changed"))?;
        match u64::from_le_bytes(*format) {
            found if found > FORMAT => Err(OpenFailure::NewerFormat {
                found,
                supported: FORMAT,
            }),
            _ => Self::parse_body(body).ok_or_else(|| damaged("its structure is invalid")),
        }
    }

    fn parse_body(body: &'a [u8]) -> Option<Self> {
        let (rest, taken) = body.split_last_chunk()?;
        let (mut rest, revision) = rest.split_last_chunk()?;
        let mut rows = Vec::new();
        while !rest.is_empty() {
            let (written, after) = rest.split_first_chunk()?;
            let (length, after) = after.split_first_chunk()?;
            let (bytes, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            let written = u64::from_le_bytes(*written);
            rows.push((written, row::decode(written, bytes)?));
            rest = after;
        }
        rows.sort_by_key(|(written, _)| *written);
        let revision = u64::from_le_bytes(*revision);
        let taken = WallTime(u64::from_le_bytes(*taken));
        Some(Self {
            revision,
            taken,
            rows: rows.into_iter().map(|(_, row)| row).collect(),
        })
    }

    /// The revision of the store that it was taken of.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// How long ago it was taken.
    pub fn age(&self) -> Duration {
        Duration::from_millis(WallTime::now().0.saturating_sub(self.taken.0))
    }

    /// How many records it has.
    pub fn records(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &Row<'a>> {
        self.rows.iter()
    }

    /// The value at one key, as it was at rest.
    pub fn value(&self, key: &str) -> Option<&[u8]> {
        let row = self.rows.iter().find(|row| row.key == key)?;
        Some(&row.value)
    }

    /// The value of each record that is not in `collection`, as it was at rest.
    pub fn values_outside(&self, collection: &str) -> impl Iterator<Item = &[u8]> {
        let rows = self.rows.iter();
        rows.filter(move |row| row.collection != collection)
            .map(|row| &*row.value)
    }

    /// Fails unless a store with this transformer could load every record.
    pub fn check<O: Stored>(&self, transformer: &dyn Transformer) -> Result<(), OpenFailure> {
        self.objects::<O>(transformer)
            .try_for_each(|(_, object)| object.map(drop))
    }

    pub(crate) fn objects<O: Stored>(
        &self,
        transformer: &dyn Transformer,
    ) -> impl Iterator<Item = (&Row<'a>, Result<O, OpenFailure>)> {
        self.rows.iter().map(move |row| {
            let object = transformer
                .decrypt(row.collection, row.key, &row.value)
                .and_then(|decrypted| O::load(row.key, &decrypted.plain))
                .map_err(|reason| OpenFailure::unreadable(row.key, reason));
            (row, object)
        })
    }
}
