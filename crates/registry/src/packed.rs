//! Holds the JSON and the protobuf of pods and Events compressed in memory.
//!
//! Most of a pod is like any other pod. So each is compressed with LZ4, using an earlier object of
//! its kind as the dictionary, and takes little more room than what differs from that one.

use std::borrow::Cow;
use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_into_with_dict};
use parking_lot::Mutex;

/// A text that shrinks by less than this factor counts as a poor use of its dictionary.
const GOOD_RATIO: usize = 8;
/// A dictionary is replaced after this many poor uses. Replacing it sooner would let dictionaries
/// take much of the memory.
const MAX_POOR_USES: usize = 32;
/// A longer text is not compressed. One small object can keep its whole dictionary in memory, and
/// LZ4 looks back only far enough for two texts of this size.
const LONGEST_TEXT: usize = 32 << 10;

/// The current dictionary of each kind.
static DICTIONARIES: Mutex<Vec<Dictionary>> = Mutex::new(Vec::new());

struct Dictionary {
    series: Box<[u8]>,
    text: Arc<[u8]>,
    poor_uses: usize,
}

/// A text whose start is held as it is, and whose rest may be compressed.
pub(crate) struct Packed {
    /// The plain start, followed by the compressed rest.
    held: Box<[u8]>,
    rest: Option<Rest>,
}

/// How to decompress the rest of a text.
struct Rest {
    /// Where the compressed part starts.
    at: usize,
    /// Its length once it is decompressed.
    length: usize,
    dictionary: Arc<[u8]>,
}

impl Packed {
    pub(crate) fn plain(text: &[u8]) -> Self {
        Self {
            held: text.into(),
            rest: None,
        }
    }

    /// Compresses `text` from `at` on, unless it is long. The dictionary is an earlier text of
    /// the same `series`, which names the kind and the format.
    pub(crate) fn new(text: &[u8], series: &[u8], at: usize) -> Self {
        if text.len() > LONGEST_TEXT {
            return Self::plain(text);
        }
        let (index, dictionary) = dictionary_for(text, series);
        let (start, rest) = text.split_at(at);
        let compressed = compress_with_dict(rest, &dictionary);
        if compressed.len() * GOOD_RATIO > rest.len() {
            DICTIONARIES.lock()[index].poor_uses += 1;
        }
        Self {
            held: [start, &compressed].concat().into(),
            rest: Some(Rest {
                at,
                length: rest.len(),
                dictionary,
            }),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.rest
            .as_ref()
            .map_or(self.held.len(), |rest| rest.at + rest.length)
    }

    /// How much memory it takes, without its dictionary.
    pub(crate) fn held_bytes(&self) -> usize {
        self.held.len()
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.rest.is_some()
    }

    /// As much of the text as is not compressed.
    pub(crate) fn start(&self) -> &[u8] {
        &self.held[..self.rest.as_ref().map_or(self.held.len(), |rest| rest.at)]
    }

    /// The text from `from` to its end. `from` must lie in the plain start.
    pub(crate) fn read_from(&self, from: usize) -> Cow<'_, [u8]> {
        if self.rest.is_none() {
            return self.held[from..].into();
        }
        let mut text = Vec::with_capacity(self.len() - from);
        self.write_from(from, &mut text);
        text.into()
    }

    /// Like [`Self::read_from`], but appends to `out`.
    pub(crate) fn write_from(&self, from: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.start()[from..]);
        if let Some(Rest {
            at,
            length,
            dictionary,
        }) = &self.rest
        {
            let end = out.len();
            out.resize(end + length, 0);
            decompress_into_with_dict(&self.held[*at..], &mut out[end..], dictionary)
                .expect("the text was compressed with this dictionary");
        }
    }
}

/// The dictionary for a series, and its index in the list. `text` itself becomes the dictionary if
/// the series has none, or one that has served poorly.
fn dictionary_for(text: &[u8], series: &[u8]) -> (usize, Arc<[u8]>) {
    let mut dictionaries = DICTIONARIES.lock();
    let fresh = || Dictionary {
        series: series.into(),
        text: text.into(),
        poor_uses: 0,
    };
    let index = dictionaries
        .iter()
        .position(|dictionary| *dictionary.series == *series)
        .unwrap_or(dictionaries.len());
    match dictionaries.get_mut(index) {
        Some(dictionary) if dictionary.poor_uses < MAX_POOR_USES => {}
        Some(dictionary) => *dictionary = fresh(),
        None => dictionaries.push(fresh()),
    }
    (index, dictionaries[index].text.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(random: &mut fastrand::Rng, length: usize) -> Vec<u8> {
        std::iter::repeat_with(|| random.u8(..))
            .take(length)
            .collect()
    }

    #[test]
    fn any_text_comes_back_whole_whatever_its_model_was() {
        let mut random = fastrand::Rng::with_seed(1);
        let common = noise(&mut random, 2 * LONGEST_TEXT);
        let mut all = Vec::new();
        for _ in 0..200 {
            let shared = random.usize(..common.len()) >> random.u32(..16);
            let own = random.usize(..300);
            let text = [
                b"any",
                &common[..shared / 2],
                &noise(&mut random, own),
                &common[shared / 2..shared],
            ]
            .concat();
            let at = random.usize(..=text.len().min(200));
            all.push((Packed::new(&text, b"any", at), text, at));
        }
        for (packed, text, at) in all {
            let start = if text.len() > LONGEST_TEXT {
                &text
            } else {
                &text[..at]
            };
            assert_eq!((packed.len(), packed.start()), (text.len(), start));
            assert_eq!(packed.read_from(at / 2), &text[at / 2..]);
        }
    }

    #[test]
    fn a_short_text_keeps_no_long_one_in_memory() {
        Packed::new(&b"long".repeat(LONGEST_TEXT), b"long", 0);
        assert_eq!(
            *Packed::new(b"long ago", b"long", 0)
                .rest
                .unwrap()
                .dictionary,
            *b"long ago"
        );
    }

    #[test]
    fn texts_that_are_alike_shrink_even_after_a_model_that_is_not() {
        let mut random = fastrand::Rng::with_seed(2);
        let [odd, usual] = [(); 2].map(|()| [&b"alike"[..], &noise(&mut random, 4000)].concat());
        Packed::new(&odd, b"alike", 0);
        let sizes = Vec::from_iter(
            (0..=MAX_POOR_USES).map(|_| Packed::new(&usual, b"alike", 0).held.len()),
        );
        assert!(sizes[0] > 4000 && sizes[MAX_POOR_USES] < 100, "{sizes:?}");
    }
}
