//! The header of a redb file, which says where the trees of its two latest commits start.

use twox_hash::XxHash3_128;

use super::pages::{PAGE_SIZE, PAGES_IN_REGION, Pointer, bytes_at, u32_at};

pub(super) const HEADER_SIZE: usize = 320;
const FLAGS_AT: usize = 9;
const SLOT_OFFSETS: [usize; 2] = [64, 192];
/// The version of the layout that `pages.rs` knows.
const VERSION: u8 = 3;

/// The flag that says which slot has the latest commit.
const PRIMARY_SLOT: u8 = 1;
/// The only other flag that a closed file has: its last commit was synced in two phases.
const TWO_PHASE_COMMIT: u8 = 4;

/// One of the two commit slots.
pub(super) struct Slot {
    /// 0 if the slot is damaged.
    pub(super) transaction: u64,
    /// The list of Skeg's tables.
    pub(super) tables: Pointer,
    /// The list of redb's own tables, which record the free pages.
    pub(super) system_tables: Option<Pointer>,
}

impl Slot {
    /// The slots that the start of a file has.
    pub(super) fn both(file: &[u8]) -> impl Iterator<Item = Self> {
        SLOT_OFFSETS
            .into_iter()
            .filter_map(|offset| Self::read(file.get(offset..)?))
    }

    fn read(slot: &[u8]) -> Option<Self> {
        let checksum = u128::from_le_bytes(bytes_at(slot, 112)?);
        let is_intact = XxHash3_128::oneshot(&slot[..112]) == checksum;
        let transaction = u64::from_le_bytes(bytes_at(slot, 104)?);
        let has_system_tables = slot[2] != 0;
        Some(Self {
            transaction: if is_intact { transaction } else { 0 },
            tables: Pointer::read(slot, 8, 16, is_intact)?,
            system_tables: Pointer::read(slot, 40, 48, is_intact).filter(|_| has_system_tables),
        })
    }
}

/// A header that is intact.
pub(super) struct Header {
    /// The latest commit.
    pub(super) primary: Slot,
    /// Whether redb closed the file, and it has kept its length since. After a crash, the primary
    /// slot may have a commit that never finished.
    pub(super) is_closed: bool,
}

impl Header {
    /// `None` if the header is damaged, or describes another layout than `pages.rs` knows.
    pub(super) fn read(bytes: &[u8; HEADER_SIZE], file_length: u64) -> Option<Self> {
        let field = |offset| u32_at(bytes, offset).map(u64::from);
        let page_size = field(12)?;
        let region_header_pages = field(16)?;
        let region_pages = field(20)?;
        let full_regions = field(24)?;
        let trailing_pages = field(28)?;
        let flags = bytes[FLAGS_AT];
        let slot = &bytes[SLOT_OFFSETS[usize::from(flags & PRIMARY_SLOT)]..];
        let primary = Slot::read(slot)?;

        let is_known_layout = slot[0] == VERSION
            && page_size == PAGE_SIZE as u64
            && region_header_pages == 0
            && region_pages == PAGES_IN_REGION;
        if !is_known_layout || !primary.tables.is_trusted {
            return None;
        }
        let pages = 1 + full_regions * region_pages + trailing_pages;
        let has_stated_length = pages.checked_mul(page_size) == Some(file_length);
        Some(Self {
            primary,
            is_closed: flags & !PRIMARY_SLOT == TWO_PHASE_COMMIT && has_stated_length,
        })
    }
}
