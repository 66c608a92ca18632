//! Keeps the value trees of the objects that were written last.
//!
//! Soon after a write, the scheduler, several controllers and the object's next write all read it.
//! They share the tree that the write has made, and none of them parses the JSON. The whole process
//! has one such cache, and the oldest tree is dropped first. A reader that comes too late puts the tree
//! back, as it will most likely write the object next.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use skeg_object::Value;

const CAPACITY: usize = 256;
/// An object with longer JSON is not kept.
const LONGEST_JSON: usize = 16 << 10;
/// Nor is one with more values. A running pod has about 500, and each takes up to 130 bytes. So the
/// cache holds at most about 32 MiB, and far less if the trees share their maps.
const MOST_VALUES: usize = 1000;

/// The trees with their serial numbers. Each has the slot of its number modulo [`CAPACITY`].
static SLOTS: [Mutex<Option<(u64, Value)>>; CAPACITY] = [const { Mutex::new(None) }; CAPACITY];
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// Says where to look for an object's tree. It holds the tree's serial number, or one of the two
/// values below. The default is for an object whose tree is never kept.
#[derive(Default)]
pub(crate) struct Ticket(AtomicU64);

const NEVER_KEPT: u64 = 0;
const NOT_YET_KEPT: u64 = u64::MAX;

impl Ticket {
    /// A ticket for the tree that `json` was encoded from, which is kept only if it is small.
    pub(crate) fn for_json(json: &[u8]) -> Self {
        // Each value follows one of these marks, and counting them is quicker than a walk.
        let marks = |mark| memchr::memchr_iter(mark, json).count();
        let values = || marks(b'{') + marks(b'[') + marks(b',');
        let is_small = json.len() <= LONGEST_JSON && values() <= MOST_VALUES;
        Self(AtomicU64::new(if is_small {
            NOT_YET_KEPT
        } else {
            NEVER_KEPT
        }))
    }

    /// Puts the tree into the cache, unless it is never to be kept.
    pub(crate) fn keep(&self, tree: Value) {
        if self.0.load(Ordering::Relaxed) == NEVER_KEPT {
            return;
        }
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let _dropped_outside_the_lock = slot(serial).lock().replace((serial, tree));
        self.0.store(serial, Ordering::Relaxed);
    }

    /// Whether the tree has been in the cache. It may have been pushed out since.
    pub(crate) fn was_kept(&self) -> bool {
        !matches!(self.0.load(Ordering::Relaxed), NEVER_KEPT | NOT_YET_KEPT)
    }

    /// The tree, unless later ones have pushed it out.
    pub(crate) fn tree(&self) -> Option<Value> {
        let serial = self.0.load(Ordering::Relaxed);
        match &*slot(serial).lock() {
            Some((kept, tree)) if *kept == serial => Some(tree.clone()),
            _ => None,
        }
    }
}

fn slot(serial: u64) -> &'static Mutex<Option<(u64, Value)>> {
    &SLOTS[serial as usize % CAPACITY]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_gives_its_own_tree_or_none() {
        let tickets = Vec::from_iter((0..=CAPACITY).map(|_| Ticket::for_json(b"1")));
        for (number, ticket) in tickets.iter().enumerate() {
            assert_eq!(ticket.tree(), None);
            ticket.keep(number.into());
            assert_eq!(ticket.tree(), Some(number.into()));
        }
        assert_eq!(tickets[0].tree(), None);
        assert!(tickets[0].was_kept());
    }

    #[test]
    fn a_long_text_is_too_large_and_so_is_one_of_many_values() {
        for json in [b"a".repeat(LONGEST_JSON + 1), b"[0],".repeat(MOST_VALUES)] {
            let large = Ticket::for_json(&json);
            large.keep(Value::map());
            assert!(!large.was_kept());
            assert_eq!(large.tree(), None);
        }
    }
}
