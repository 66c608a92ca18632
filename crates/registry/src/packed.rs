//! JSON in memory. Most of a pod or an Event is like any other, so they are held as what differs
//! from an earlier one.

use std::borrow::Cow;
use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_into_with_dict};
use parking_lot::Mutex;

/// A text that does not shrink this much has found a poor model.
const GOOD_RATIO: usize = 8;
/// Even a poor model serves this many texts, so that models stay a small part of the whole.
const LEAST_USES: usize = 32;
/// One small text can keep its whole model in memory. And LZ4 looks back only far enough for two of
/// this size.
const LONGEST_TEXT: usize = 32 << 10;

/// The current model of each series.
static MODELS: Mutex<Vec<Model>> = Mutex::new(Vec::new());

struct Model {
    text: Arc<[u8]>,
    poor_uses: usize,
}

/// A text whose start is held as it is, and whose rest may be compressed.
pub(crate) struct Packed {
    held: Box<[u8]>,
    rest: Option<Rest>,
}

struct Rest {
    at: usize,
    length: usize,
    model: Arc<[u8]>,
}

impl Packed {
    pub(crate) fn plain(text: &[u8]) -> Self {
        Self {
            held: text.into(),
            rest: None,
        }
    }

    /// Compresses `text` from `at` on, unless it is long. Its model is an earlier text that also
    /// starts with `series`.
    pub(crate) fn new(text: &[u8], series: &[u8], at: usize) -> Self {
        if text.len() > LONGEST_TEXT {
            return Self::plain(text);
        }
        let (index, model) = model_for(text, series);
        let (start, rest) = text.split_at(at);
        let compressed = compress_with_dict(rest, &model);
        if compressed.len() * GOOD_RATIO > rest.len() {
            MODELS.lock()[index].poor_uses += 1;
        }
        Self {
            held: [start, &compressed].concat().into(),
            rest: Some(Rest {
                at,
                length: rest.len(),
                model,
            }),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.rest
            .as_ref()
            .map_or(self.held.len(), |rest| rest.at + rest.length)
    }

    /// As much of the text as is not compressed.
    pub(crate) fn start(&self) -> &[u8] {
        &self.held[..self.rest.as_ref().map_or(self.held.len(), |rest| rest.at)]
    }

    /// The text from a place in its start on.
    pub(crate) fn read_from(&self, from: usize) -> Cow<'_, [u8]> {
        if self.rest.is_none() {
            return self.held[from..].into();
        }
        let mut text = Vec::with_capacity(self.len() - from);
        self.write_from(from, &mut text);
        text.into()
    }

    /// Appends the text from a place in its start on.
    pub(crate) fn write_from(&self, from: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.start()[from..]);
        if let Some(Rest { at, length, model }) = &self.rest {
            let end = out.len();
            out.resize(end + length, 0);
            decompress_into_with_dict(&self.held[*at..], &mut out[end..], model)
                .expect("it was compressed so");
        }
    }
}

/// The model and its place. `text` becomes that if the series has none, or none that is good.
fn model_for(text: &[u8], series: &[u8]) -> (usize, Arc<[u8]>) {
    let mut models = MODELS.lock();
    let fresh = || Model {
        text: text.into(),
        poor_uses: 0,
    };
    let index = models
        .iter()
        .position(|model| model.text.starts_with(series))
        .unwrap_or(models.len());
    match models.get_mut(index) {
        Some(model) if model.poor_uses < LEAST_USES => {}
        Some(model) => *model = fresh(),
        None => models.push(fresh()),
    }
    (index, models[index].text.clone())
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
            *Packed::new(b"long ago", b"long", 0).rest.unwrap().model,
            *b"long ago"
        );
    }

    #[test]
    fn texts_that_are_alike_shrink_even_after_a_model_that_is_not() {
        let mut random = fastrand::Rng::with_seed(2);
        let [odd, usual] = [(); 2].map(|()| [&b"alike"[..], &noise(&mut random, 4000)].concat());
        Packed::new(&odd, b"alike", 0);
        let sizes =
            Vec::from_iter((0..=LEAST_USES).map(|_| Packed::new(&usual, b"alike", 0).held.len()));
        assert!(sizes[0] > 4000 && sizes[LEAST_USES] < 100, "{sizes:?}");
    }
}
