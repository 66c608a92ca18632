//! `skeg snapshot salvage`: finds the rows that a damaged data file still has, and says what is
//! missing.
//!
//! It walks the B-tree of the latest commit, and each row's own checksum says whether that row is
//! intact. Where part of the tree is unreadable, it searches all pages of the file. Those include
//! free pages, so a row that it finds there may have been deleted since.

use std::collections::BTreeMap;

use redb::TableHandle;

use super::database::{META, REVISION_KEY, ROWS};
use super::header::Slot;
use super::pages::{self, Node, PairSizes, Pointer, Table};
use super::{acknowledged, row};
use crate::backend::Row;

/// More rows than fit in one page. A leaf of several pages holds few, as its rows are large.
const MAX_ROWS_IN_LEAF: usize = 128;

/// Something that a salvage could not read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    /// A record fails its checksum.
    #[error("{key:?} is damaged, and is left out")]
    Record {
        /// The key as the damaged row has it, so some characters may be wrong.
        key: String,
    },
    /// A record was found only outside the tree.
    #[error(
        "{key:?} is saved as it was at revision {revision}, but may have been changed or deleted \
         since"
    )]
    Doubt {
        /// The record's key.
        key: String,
        /// The revision of the version that was saved.
        revision: u64,
    },
    /// A part of the tree is unreadable.
    #[error(
        "the writes at revisions {first} to {last} cannot be listed, so some of them may be missing"
    )]
    Revisions {
        /// The first revision that may be missing.
        first: u64,
        /// The last revision that may be missing.
        last: u64,
    },
}

pub(crate) struct Salvage<'a> {
    /// The recovered rows by key, each with its revision.
    pub(crate) rows: BTreeMap<&'a str, (u64, Row<'a>)>,
    pub(crate) revision: u64,
    pub(crate) losses: Vec<Loss>,
}

/// What a walk meets, in the order of revisions.
enum Entry<'a> {
    Intact(u64, Row<'a>),
    Damaged(u64, String),
    Hole,
}

/// The tree of one commit.
#[derive(Default)]
struct Walk<'a> {
    entries: Vec<Entry<'a>>,
    /// The latest revision that it shows.
    head: u64,
    transaction: u64,
}

pub(crate) fn salvage(file: &[u8]) -> Salvage<'_> {
    let acknowledged = acknowledged::find(file).unwrap_or(0);
    let walks = Slot::both(file).map(|slot| Walk::of(file, &slot, acknowledged));
    let mut walk = walks
        .max_by_key(|walk| (walk.head, walk.transaction))
        .unwrap_or_default();
    // Without a note of the acknowledged revision, nothing shows that this commit was the last.
    let unseen = (walk.head < acknowledged || acknowledged == 0).then_some(walk.head + 1);

    let mut salvage = Salvage {
        rows: BTreeMap::new(),
        revision: walk.head.max(acknowledged),
        losses: Vec::new(),
    };
    let copies = all_rows(file);
    let mut holes = Vec::new();
    let mut hole_start = None;
    let mut previous = 0;
    for entry in walk.entries.drain(..) {
        match entry {
            Entry::Intact(revision, row) => {
                if let Some(first) = hole_start.take() {
                    holes.push(first..revision);
                }
                previous = revision;
                salvage.keep(revision, row);
            }
            // A commit copies the pages that it changes, so a free page may have the same row
            // intact.
            Entry::Damaged(revision, key) => {
                match copies.get(&revision).filter(|row| row.key == key) {
                    Some(row) => _ = salvage.keep(revision, row.clone()),
                    None => salvage.losses.push(Loss::Record { key }),
                }
            }
            Entry::Hole => hole_start = Some(previous + 1),
        }
    }
    if acknowledged == 0 {
        salvage.revision = copies
            .last_key_value()
            .map_or(0, |(revision, _)| *revision)
            .max(walk.head);
    }
    if let Some(first) = hole_start.or(unseen) {
        holes.push(first..salvage.revision + 1);
    }
    holes.retain(|hole| !hole.is_empty());

    // From the newest back, so that only the last version of a key is taken.
    for hole in holes.into_iter().rev() {
        salvage.losses.push(Loss::Revisions {
            first: hole.start,
            last: hole.end - 1,
        });
        for (&revision, row) in copies.range(hole).rev() {
            if salvage.keep(revision, row.clone()) {
                salvage.losses.push(Loss::Doubt {
                    key: row.key.to_owned(),
                    revision,
                });
            }
        }
    }
    salvage
}

impl<'a> Salvage<'a> {
    /// Keeps a row, unless a later version of its key is kept already. Returns whether it did.
    fn keep(&mut self, revision: u64, row: Row<'a>) -> bool {
        let is_latest = self
            .rows
            .get(row.key)
            .is_none_or(|(kept, _)| *kept < revision);
        if is_latest {
            self.rows.insert(row.key, (revision, row));
        }
        is_latest
    }
}

impl<'a> Walk<'a> {
    fn of(file: &'a [u8], slot: &Slot, acknowledged: u64) -> Self {
        let mut entries = Vec::new();
        match root_of(file, slot, ROWS.name()) {
            Some(root) => descend(file, root, &mut entries),
            None => entries.push(Entry::Hole),
        }
        let revisions = entries.iter().filter_map(|entry| match *entry {
            Entry::Intact(revision, _) => Some(revision),
            Entry::Damaged(revision, _) if revision <= acknowledged => Some(revision),
            _ => None,
        });
        let head = revisions
            .max()
            .map(|last| last.max(noted_revision(file, slot).unwrap_or(0)));
        Self {
            entries,
            head: head.unwrap_or(0),
            transaction: slot.transaction,
        }
    }
}

/// The value of `key` in a table that is one leaf, and whether that leaf is intact.
fn look_up<'a>(
    file: &'a [u8],
    root: Pointer,
    sizes: PairSizes,
    key: &str,
) -> Option<(&'a [u8], bool)> {
    let Node::Leaf { pairs, is_intact } = root.node(root.follow(file)?, sizes)? else {
        return None;
    };
    let (_, value) = pairs
        .into_iter()
        .find(|(found, _)| *found == key.as_bytes())?;
    (is_intact || root.is_trusted).then_some((value, is_intact))
}

/// The root of a table. `None` if it is empty, or cannot be found.
fn root_of(file: &[u8], slot: &Slot, table: &str) -> Option<Pointer> {
    let (definition, is_intact) = look_up(file, slot.tables, PairSizes::TABLE_LIST, table)?;
    Table::read(definition, is_intact)?.root
}

/// The revision in the table `meta`, if that is intact.
fn noted_revision(file: &[u8], slot: &Slot) -> Option<u64> {
    let root = root_of(file, slot, META.name())?;
    let (value, is_intact) = look_up(file, root, PairSizes::META, REVISION_KEY)?;
    pages::number(value).filter(|_| is_intact)
}

/// Walks the tree below `pointer`. A page that fails its checksum is still read, unless it may not
/// be the page that was meant. The walk cannot loop, since a damaged page leads on only to pages
/// whose checksums it has right.
fn descend<'a>(file: &'a [u8], pointer: Pointer, entries: &mut Vec<Entry<'a>>) {
    let page = pointer.follow(file).unwrap_or_default();
    match pointer.node(page, PairSizes::ROWS) {
        Some(Node::Branch {
            children,
            is_intact,
        }) if is_intact || pointer.is_trusted => {
            for child in children {
                descend(file, child, entries);
            }
        }
        Some(Node::Leaf {
            is_intact: true, ..
        }) => entries.extend(read_leaf(page, true)),
        _ if pointer.is_trusted => entries.extend(read_leaf(page, false)),
        _ => entries.push(Entry::Hole),
    }
}

fn read_leaf(page: &[u8], is_intact: bool) -> Vec<Entry<'_>> {
    let stated = pages::count(page);
    // In a damaged page the count itself may be wrong, so take the one that yields the most rows.
    let intact_rows = |count: &usize| intact_rows(page, *count).count();
    let count = if is_intact {
        stated
    } else {
        (1..=MAX_ROWS_IN_LEAF)
            .chain([stated])
            .max_by_key(intact_rows)
            .unwrap_or(0)
    };
    let entry = |(revision, bytes)| match (row::decode(revision, bytes), row::guess_key(bytes)) {
        (Some(row), _) => Entry::Intact(revision, row),
        (None, Some(key)) => Entry::Damaged(revision, key),
        (None, None) => Entry::Hole,
    };
    let mut entries: Vec<_> = pages::rows(page, count).map(entry).collect();
    // No row explains why the page fails its checksum, so some may be missing from it.
    if !is_intact
        && entries
            .iter()
            .all(|entry| matches!(entry, Entry::Intact(..)))
    {
        entries.insert(0, Entry::Hole);
        entries.push(Entry::Hole);
    }
    entries
}

fn intact_rows(page: &[u8], count: usize) -> impl Iterator<Item = (u64, Row<'_>)> {
    pages::rows(page, count)
        .filter_map(|(revision, bytes)| Some((revision, row::decode(revision, bytes)?)))
}

/// Every intact row in the file, by revision.
fn all_rows(file: &[u8]) -> BTreeMap<u64, Row<'_>> {
    pages::leaves(file)
        .flat_map(|page| intact_rows(page, pages::count(page)))
        .collect()
}
