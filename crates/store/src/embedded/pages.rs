//! The layout of a redb file: its header, and the pages of its B-trees. It is version 3, as redb's
//! design document describes it. `scan.rs` reads a sound file with this, and `salvage.rs` a damaged
//! one.
//!
//! Any byte may be wrong, so nothing here trusts a length or an offset.

use std::ops::Range;

use twox_hash::XxHash3_128;

pub(super) const PAGE_SIZE: usize = 4096;
pub(super) const PAGES_IN_REGION: u64 = 1 << 20;
const LEAF: u8 = 1;
const BRANCH: u8 = 2;
/// The keys of `rows`, and the values of `meta`.
const NUMBER_SIZE: usize = 8;

/// A page's number, and the checksum that it should have.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    number: u64,
    checksum: u128,
    /// Whether the page or slot that holds this pointer is intact.
    pub(super) is_trusted: bool,
}

/// The size of a table's keys and of its values, where that is fixed. A page lists where each of
/// the others ends.
#[derive(Clone, Copy)]
pub(super) struct PairSizes {
    key_size: Option<usize>,
    value_size: Option<usize>,
}

/// A table's entry in a list of tables.
pub(super) struct Table {
    /// `None` if the table is empty.
    pub(super) root: Option<Pointer>,
    pub(super) sizes: PairSizes,
}

/// A key and a value. Both are empty if their offsets are wrong.
pub(super) type Pair<'a> = (&'a [u8], &'a [u8]);

/// A page of a B-tree.
pub(super) enum Node<'a> {
    Branch {
        children: Vec<Pointer>,
        is_intact: bool,
    },
    Leaf {
        pairs: Vec<Pair<'a>>,
        is_intact: bool,
    },
}

pub(super) fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes_at(bytes, offset).map(u32::from_le_bytes)
}

/// Reads a key of `rows`, or a value of `meta`.
pub(super) fn number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_le_bytes)
}

/// How many entries a page says that it has.
pub(super) fn count(page: &[u8]) -> usize {
    bytes_at(page, 2).map_or(0, u16::from_le_bytes).into()
}

impl PairSizes {
    /// A list of tables, which has each table's definition under its name.
    pub(super) const TABLE_LIST: Self = Self {
        key_size: None,
        value_size: None,
    };
    pub(super) const ROWS: Self = Self {
        key_size: Some(NUMBER_SIZE),
        value_size: None,
    };
    pub(super) const META: Self = Self {
        key_size: None,
        value_size: Some(NUMBER_SIZE),
    };
}

impl Table {
    /// Reads a definition. `is_trusted` says whether the page that holds it is intact.
    pub(super) fn read(definition: &[u8], is_trusted: bool) -> Option<Self> {
        let is_set = |flag_at: usize| definition.get(flag_at).is_some_and(|&flag| flag != 0);
        let fixed_size = |flag_at: usize| {
            let size = u32_at(definition, flag_at + 1)?;
            is_set(flag_at).then_some(size as usize)
        };
        let root = Pointer::read(definition, 10, 18, is_trusted)?;
        Some(Self {
            root: is_set(9).then_some(root),
            sizes: PairSizes {
                key_size: fixed_size(42),
                value_size: fixed_size(47),
            },
        })
    }
}

impl Pointer {
    pub(super) fn read(
        bytes: &[u8],
        number_at: usize,
        checksum_at: usize,
        is_trusted: bool,
    ) -> Option<Self> {
        Some(Self {
            number: u64::from_le_bytes(bytes_at(bytes, number_at)?),
            checksum: u128::from_le_bytes(bytes_at(bytes, checksum_at)?),
            is_trusted,
        })
    }

    /// Where the page is in the file. One of order n is 2ⁿ times as long as the smallest.
    pub(super) fn extent(self) -> Range<u64> {
        let order = self.number >> 59;
        let index = self.number & ((PAGES_IN_REGION - 1) >> order);
        let region = (self.number >> 20) & (PAGES_IN_REGION - 1);
        // The first page of the file is its header.
        let first = 1 + region * PAGES_IN_REGION + (index << order);
        let start = first * PAGE_SIZE as u64;
        start..start + ((PAGE_SIZE as u64) << order)
    }

    /// The file from the start of the page on.
    pub(super) fn follow(self, file: &[u8]) -> Option<&[u8]> {
        file.get(usize::try_from(self.extent().start).ok()?..)
    }

    /// Reads the page that this points at, and compares its checksum. `None` if it has no
    /// entries, or more than fit.
    pub(super) fn node(self, page: &[u8], sizes: PairSizes) -> Option<Node<'_>> {
        if page.first() == Some(&BRANCH) {
            return self.branch(page, sizes);
        }
        let (pairs, end) = leaf(page, count(page), sizes)?;
        let is_intact = self.matches(page, end);
        Some(Node::Leaf { pairs, is_intact })
    }

    /// A branch has the checksums of its children, their page numbers, and the keys between them.
    fn branch(self, page: &[u8], sizes: PairSizes) -> Option<Node<'_>> {
        let keys = count(page);
        let child_count = keys + 1;
        let numbers_at = 8 + 16 * child_count;
        let keys_at = numbers_at + 8 * child_count;
        let end = match sizes.key_size {
            Some(size) => keys_at + size * keys,
            None => u32_at(page, keys_at + 4 * keys.checked_sub(1)?)? as usize,
        };
        let is_intact = self.matches(page, end);
        let child = |index| Self::read(page, numbers_at + 8 * index, 8 + 16 * index, is_intact);
        Some(Node::Branch {
            children: (0..child_count).map(child).collect::<Option<_>>()?,
            is_intact,
        })
    }

    /// The checksum covers a page as far as it is used.
    fn matches(self, page: &[u8], end: usize) -> bool {
        page.get(..end)
            .is_some_and(|used| XxHash3_128::oneshot(used) == self.checksum)
    }
}

/// The pairs of a leaf that has `count` of them, and where the last ends.
///
/// A leaf lists the ends of its keys and then those of its values, unless they have a fixed size.
/// The keys follow, and then the values.
fn leaf(page: &[u8], count: usize, sizes: PairSizes) -> Option<(Vec<Pair<'_>>, usize)> {
    let listed_end = |place: usize| u32_at(page, 4 + 4 * place).map(|end| end as usize);
    let listed = |size: Option<usize>| if size.is_some() { 0 } else { count };
    let listed_keys = listed(sizes.key_size);
    let keys_at = 4 + 4 * (listed_keys + listed(sizes.value_size));
    let key_end = |index: usize| match sizes.key_size {
        Some(size) => Some(keys_at + size * (index + 1)),
        None => listed_end(index),
    };
    let values_at = key_end(count.checked_sub(1)?)?;
    let value_end = |index: usize| match sizes.value_size {
        Some(size) => Some(values_at + size * (index + 1)),
        None => listed_end(listed_keys + index),
    };

    let mut pairs = Vec::new();
    let mut key_at = keys_at;
    let mut value_at = values_at;
    for index in 0..count {
        let pair = page
            .get(key_at..key_end(index)?)
            .zip(page.get(value_at..value_end(index)?));
        pairs.push(pair.unwrap_or_default());
        key_at = key_end(index)?;
        value_at = value_end(index)?;
    }
    Some((pairs, value_at))
}

/// The revisions and bytes in a leaf of the table `rows`, if it has `count` of them.
pub(super) fn rows(page: &[u8], count: usize) -> impl Iterator<Item = (u64, &[u8])> {
    let (pairs, _) = leaf(page, count, PairSizes::ROWS).unwrap_or_default();
    pairs
        .into_iter()
        .map(|(key, value)| (number(key).unwrap_or_default(), value))
}

/// Every page that looks like a leaf, in use or free.
pub(super) fn leaves(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    (PAGE_SIZE..file.len())
        .step_by(PAGE_SIZE)
        .map(|start| &file[start..])
        .filter(|page| page[0] == LEAF)
}
