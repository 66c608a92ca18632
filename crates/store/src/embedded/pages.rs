//! Reads the pages of a damaged redb file directly, for `salvage.rs`. The layout is version 3, as
//! redb's design document describes it.
//!
//! Any byte may be wrong, so nothing here trusts a length or an offset.

use twox_hash::XxHash3_128;

const PAGE_SIZE: usize = 4096;
const PAGES_IN_REGION: u64 = 1 << 20;
const SLOT_OFFSETS: [usize; 2] = [64, 192];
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

/// One of the two commit slots in the file's header, which point at the two latest commits.
pub(super) struct Slot {
    /// 0 if the slot is damaged.
    pub(super) transaction: u64,
    tables: Pointer,
}

/// Which of a leaf's keys and values have a fixed size.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fixed {
    Neither,
    Keys,
    Values,
}

/// A key and a value. Both are empty if their offsets are wrong.
type Pair<'a> = (&'a [u8], &'a [u8]);

/// A page of the table `rows`.
pub(super) enum Node<'a> {
    Branch(Vec<Pointer>),
    Leaf { page: &'a [u8], is_intact: bool },
    Unreadable,
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_le_bytes)
}

/// How many entries a page says that it has.
pub(super) fn count(page: &[u8]) -> usize {
    bytes_at(page, 2).map_or(0, u16::from_le_bytes).into()
}

impl Pointer {
    fn read(bytes: &[u8], number_at: usize, checksum_at: usize, is_trusted: bool) -> Option<Self> {
        let number = u64::from_le_bytes(bytes_at(bytes, number_at)?);
        Some(Self {
            number,
            checksum: u128::from_le_bytes(bytes_at(bytes, checksum_at)?),
            is_trusted,
        })
    }

    /// The file from the start of the page on.
    fn follow(self, file: &[u8]) -> Option<&[u8]> {
        let order = self.number >> 59;
        let index = self.number & (PAGES_IN_REGION - 1) >> order;
        let region = self.number >> 20 & (PAGES_IN_REGION - 1);
        let page = 1 + region * PAGES_IN_REGION + (index << order);
        file.get(usize::try_from(page).ok()?.checked_mul(PAGE_SIZE)?..)
    }

    fn matches(self, page: &[u8], end: usize) -> bool {
        page.get(..end)
            .is_some_and(|used| XxHash3_128::oneshot(used) == self.checksum)
    }

    /// The value of `key` in a table that is one leaf, and whether that leaf is intact.
    fn look_up<'a>(self, file: &'a [u8], fixed: Fixed, key: &str) -> Option<(&'a [u8], bool)> {
        let page = self.follow(file)?;
        let (pairs, end) = leaf(page, count(page), fixed)?;
        let is_intact = self.matches(page, end);
        let (_, value) = pairs
            .into_iter()
            .find(|(found, _)| *found == key.as_bytes())?;
        (is_intact || self.is_trusted).then_some((value, is_intact))
    }

    /// A page that fails its checksum is still read, unless it may not be the page that was meant.
    pub(super) fn node(self, file: &[u8]) -> Node<'_> {
        let Some(page) = self.follow(file) else {
            return Node::Unreadable;
        };
        if page.first() == Some(&BRANCH) {
            let children = count(page) + 1;
            let numbers_at = 8 + 16 * children;
            let is_intact = self.matches(
                page,
                numbers_at + 8 * children + NUMBER_SIZE * (children - 1),
            );
            let child = |index| Self::read(page, numbers_at + 8 * index, 8 + 16 * index, is_intact);
            let pointers = (0..children).map(child).collect::<Option<_>>();
            return pointers
                .filter(|_| is_intact || self.is_trusted)
                .map_or(Node::Unreadable, Node::Branch);
        }
        let is_intact =
            leaf(page, count(page), Fixed::Keys).is_some_and(|(_, end)| self.matches(page, end));
        if is_intact || self.is_trusted {
            Node::Leaf { page, is_intact }
        } else {
            Node::Unreadable
        }
    }
}

impl Slot {
    pub(super) fn both(file: &[u8]) -> impl Iterator<Item = Self> {
        SLOT_OFFSETS.into_iter().filter_map(|offset| {
            let slot = file.get(offset..)?;
            let is_intact =
                XxHash3_128::oneshot(slot.get(..112)?) == u128::from_le_bytes(bytes_at(slot, 112)?);
            let transaction = if is_intact {
                u64::from_le_bytes(bytes_at(slot, 104)?)
            } else {
                0
            };
            Some(Self {
                transaction,
                tables: Pointer::read(slot, 8, 16, is_intact)?,
            })
        })
    }

    /// The root of a table. `None` if it is empty, or cannot be found.
    pub(super) fn root(&self, file: &[u8], table: &str) -> Option<Pointer> {
        let (definition, is_intact) = self.tables.look_up(file, Fixed::Neither, table)?;
        Pointer::read(definition, 10, 18, is_intact).filter(|_| definition[9] != 0)
    }

    /// An entry of a table of numbers, if that is intact.
    pub(super) fn number(&self, file: &[u8], table: &str, key: &str) -> Option<u64> {
        let (value, is_intact) = self.root(file, table)?.look_up(file, Fixed::Values, key)?;
        number(value).filter(|_| is_intact)
    }
}

/// The pairs of a leaf that has `count` of them, and where the last ends.
fn leaf(page: &[u8], count: usize, fixed: Fixed) -> Option<(Vec<Pair<'_>>, usize)> {
    let listed_end =
        |place: usize| bytes_at(page, 4 + 4 * place).map(|end| u32::from_le_bytes(end) as usize);
    let keys_at = 4 + 4 * count * if fixed == Fixed::Neither { 2 } else { 1 };
    let key_end = |index: usize| match fixed {
        Fixed::Keys => Some(keys_at + NUMBER_SIZE * (index + 1)),
        _ => listed_end(index),
    };
    let values_at = key_end(count.checked_sub(1)?)?;
    let value_end = |index: usize| match fixed {
        Fixed::Neither => listed_end(count + index),
        Fixed::Keys => listed_end(index),
        Fixed::Values => Some(values_at + NUMBER_SIZE * (index + 1)),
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
    let (pairs, _) = leaf(page, count, Fixed::Keys).unwrap_or_default();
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
