//! Keeps the value trees of the objects that were written last.
//!
//! Soon after a write, the scheduler, several controllers and the object's next write all read it.
//! They share the tree that the write has made, and none of them parses the JSON. The whole process
//! has one such cache, and the oldest tree is dropped first.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use skeg_object::Value;

const CAPACITY: usize = 512;
/// An object with longer JSON is not kept.
const LONGEST_JSON: usize = 16 << 10;
/// Nor is one with more values. A running pod has about 500, and each takes up to 130 bytes. So the
/// cache holds at most about 64 MiB, and far less if the trees share their maps.
const MOST_VALUES: usize = 1000;

/// The trees with their serial numbers. Each has the slot of its number modulo [`CAPACITY`].
static SLOTS: [Mutex<Option<(u64, Value)>>; CAPACITY] = [const { Mutex::new(None) }; CAPACITY];
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// Says where to look for an object's tree. It holds the tree's serial number, or 0 if none was kept.
#[derive(Default)]
pub(crate) struct Ticket(AtomicU64);

/// Whether the tree that `json` was encoded from may be kept.
pub(crate) fn is_small(json: &[u8]) -> bool {
    // Each value follows one of these marks, and counting them is quicker than a walk.
    let marks = |mark| memchr::memchr_iter(mark, json).count();
    json.len() <= LONGEST_JSON && marks(b'{') + marks(b'[') + marks(b',') <= MOST_VALUES
}

impl Ticket {
    /// Puts a tree into the cache. It must be [small](is_small).
    pub(crate) fn keep(&self, tree: Value) {
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let _dropped_outside_the_lock = slot(serial).lock().replace((serial, tree));
        self.0.store(serial, Ordering::Relaxed);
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
        let tickets = Vec::from_iter((0..=CAPACITY).map(|_| Ticket::default()));
        for (number, ticket) in tickets.iter().enumerate() {
            assert_eq!(ticket.tree(), None);
            ticket.keep(number.into());
            assert_eq!(ticket.tree(), Some(number.into()));
        }
        assert_eq!(tickets[0].tree(), None);
    }

    #[test]
    fn a_long_text_is_too_large_and_so_is_one_of_many_values() {
        assert!(is_small(&b"a".repeat(LONGEST_JSON)));
        assert!(!is_small(&b"a".repeat(LONGEST_JSON + 1)));
        assert!(!is_small(&b"[0],".repeat(MOST_VALUES)));
    }
}
