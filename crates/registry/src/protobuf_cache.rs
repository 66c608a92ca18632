//! Caches the protobuf encodings of objects, so that many watchers of one change share one
//! encoding. The whole process has one memory budget, and the oldest encodings are dropped first.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::Result;
use crate::packed::Packed;

/// The dictionaries of compressed encodings come on top. There is at most one for 32 encodings.
const BUDGET: usize = 32 << 20;
/// About how many bytes an encoding takes besides its own.
const OVERHEAD: usize = 160;

/// An object's protobuf message. That of a pod or an Event is held compressed, as its JSON is.
#[derive(Clone)]
pub struct ProtobufMessage(Arc<Packed>);

impl ProtobufMessage {
    /// Its length in bytes, for which it is not unpacked.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The message itself.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        self.0.read_from(0)
    }
}

impl From<&[u8]> for ProtobufMessage {
    fn from(bytes: &[u8]) -> Self {
        Self(Arc::new(Packed::plain(bytes)))
    }
}

/// An encoding, and the revision that it was made with. A deletion sends the same object again with
/// a later revision, and then needs a new encoding.
type Entry = Mutex<Option<(u64, ProtobufMessage)>>;

/// The cached encodings with their sizes, oldest first, and their total.
struct Ledger {
    entries: VecDeque<(Weak<Entry>, usize)>,
    bytes: usize,
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    entries: VecDeque::new(),
    bytes: 0,
});

/// An object's place in the cache. It is allocated on first use.
#[derive(Default)]
pub(crate) struct Slot(OnceLock<Arc<Entry>>);

impl Slot {
    pub(crate) fn get_or_encode(
        &self,
        revision: u64,
        encode: impl FnOnce() -> Result<Packed>,
    ) -> Result<ProtobufMessage> {
        let encode = || encode().map(Arc::new).map(ProtobufMessage);
        if revision == 0 {
            return encode();
        }
        let entry = self.0.get_or_init(Arc::default);
        let mut kept = entry.lock();
        if let Some((_, message)) = kept.as_ref().filter(|(at, _)| *at == revision) {
            return Ok(message.clone());
        }
        let message = encode()?;
        *kept = Some((revision, message.clone()));
        drop(kept);
        LEDGER
            .lock()
            .charge(entry, message.0.held_bytes() + OVERHEAD);
        Ok(message)
    }
}

impl Ledger {
    /// Counts a new encoding, and drops old ones until the total is within the budget.
    fn charge(&mut self, entry: &Arc<Entry>, bytes: usize) {
        self.entries.push_back((Arc::downgrade(entry), bytes));
        self.bytes += bytes;
        while self.bytes > BUDGET
            && let Some((oldest, bytes)) = self.entries.pop_front()
        {
            self.bytes -= bytes;
            if let Some(oldest) = oldest.upgrade() {
                oldest.lock().take();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoding_is_shared_until_its_revision_changes_or_the_budget_is_spent() {
        let slot = Slot::default();
        let read = |revision, fresh: &'static str| {
            let message = slot.get_or_encode(revision, || Ok(Packed::plain(fresh.as_bytes())));
            String::from_utf8(message.unwrap().bytes().into()).unwrap()
        };
        assert_eq!([read(7, "a"), read(7, "b"), read(8, "c")], ["a", "a", "c"]);
        Slot::default()
            .get_or_encode(1, || Ok(Packed::plain(&vec![0; BUDGET])))
            .unwrap();
        assert_eq!(read(8, "d"), "d");
    }
}
