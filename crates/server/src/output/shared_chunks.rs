//! Lets the watchers of a resource share the chunks of their responses.
//!
//! One commit wakes them all with the same changes. The first encodes those, and the others send
//! its buffer.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use skeg_registry::Event;

use crate::negotiation::Format;

const CAPACITY: usize = 32;
/// A longer chunk is not kept, which bounds the memory of them all.
const LONGEST_CHUNK: usize = 128 << 10;
/// A chunk of fewer events is quick to encode, and is often a bookmark or meant for a single kubelet.
const FEWEST_EVENTS: usize = 2;

/// Hands all watches of a server the same [`SharedChunks`], which are freed when the last has ended.
#[derive(Default)]
pub(crate) struct ChunkSharing(Mutex<Weak<SharedChunks>>);

impl ChunkSharing {
    pub(super) fn join(&self) -> Arc<SharedChunks> {
        let mut current = self.0.lock();
        let chunks = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&chunks);
        chunks
    }
}

/// The chunks that were encoded last, newest first.
#[derive(Default)]
pub(super) struct SharedChunks(Mutex<VecDeque<Chunk>>);

struct Chunk {
    format: Format,
    events: Vec<Event>,
    bytes: Bytes,
}

impl SharedChunks {
    /// The chunk that holds exactly these events.
    pub(super) fn find(&self, format: Format, events: &[Event]) -> Option<Bytes> {
        if events.len() < FEWEST_EVENTS {
            return None;
        }
        let chunks = self.0.lock();
        let chunk = chunks.iter().find(|chunk| chunk.holds(format, events))?;
        Some(chunk.bytes.clone())
    }

    pub(super) fn keep(&self, format: Format, events: Vec<Event>, bytes: &Bytes) {
        if events.len() < FEWEST_EVENTS || bytes.len() > LONGEST_CHUNK {
            return;
        }
        let bytes = bytes.clone();
        let mut chunks = self.0.lock();
        chunks.truncate(CAPACITY - 1);
        chunks.push_front(Chunk {
            format,
            events,
            bytes,
        });
    }
}

impl Chunk {
    fn holds(&self, format: Format, events: &[Event]) -> bool {
        let is_same = |(a, b): (&Event, &Event)| {
            a.object().is_shared_with(b.object()) && a.name() == b.name()
        };
        self.format == format
            && self.events.len() == events.len()
            && self.events.iter().zip(events).all(is_same)
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::value;
    use skeg_registry::Object;
    use skeg_schema::api::core::v1::Secret;

    use super::*;

    #[test]
    fn the_chunks_last_as_long_as_any_watch() {
        let sharing = ChunkSharing::default();
        let watches = [sharing.join(), sharing.join()];
        assert!(Arc::ptr_eq(&watches[0], &watches[1]));
        let chunks = Arc::downgrade(&watches[0]);
        drop(watches);
        assert!(chunks.upgrade().is_none());
    }

    #[test]
    fn a_chunk_serves_only_the_very_same_events_in_the_same_format() {
        let [a, b] = [(); 2].map(|()| Object::transient(Secret::schema(), &value!({})));
        let added = |object: &Object| Event::Added(object.clone());
        let chunks = SharedChunks::default();
        let bytes = Bytes::from("a b");
        chunks.keep(Format::Json, vec![added(&a), added(&b)], &bytes);

        let same = [added(&a), added(&b)];
        assert_eq!(chunks.find(Format::Json, &same), Some(bytes.clone()));
        assert_eq!(chunks.find(Format::Protobuf, &same), None);
        let others = [
            vec![added(&a)],
            vec![added(&a), added(&a)],
            vec![added(&a), Event::Deleted(b.clone())],
            vec![added(&a), added(&b), added(&b)],
        ];
        for events in others {
            assert_eq!(chunks.find(Format::Json, &events), None);
        }

        for _ in 0..CAPACITY {
            chunks.keep(Format::Json, vec![added(&b), added(&a)], &bytes);
        }
        assert_eq!(chunks.find(Format::Json, &same), None);
    }
}
