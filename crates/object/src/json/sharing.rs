//! A JSON parser for many objects that are alike, such as the pods of a cluster.
//!
//! Pods of one workload have the same containers, tolerations and managed fields, letter for letter.
//! So this parser remembers the last map that it has read at each place in an object. If the same
//! text comes there again, it skips the text and hands out a clone of that map. That saves the time
//! of parsing it, and the memory of a second copy.

use super::{MAX_INPUT_DEPTH, parse_trusted};
use crate::{Map, Str, Value};

/// How many maps are remembered. A pod has about a hundred.
const PLACES: usize = 1024;
/// A longer map is not remembered.
const LONGEST_TEXT: usize = 16 << 10;
/// Items from this index on count as one place, so that those of a long list are compared with each
/// other.
const LAST_INDEX: usize = 8;

/// A parser whose results share the maps that they have in common.
#[derive(Default)]
pub struct SharingParser {
    /// The last map at each [`Place`].
    earlier: Vec<Option<Box<EarlierMap>>>,
    /// The entries so far of all the maps that are open.
    entries: Vec<(Str, Value)>,
}

#[derive(Default)]
struct EarlierMap {
    text: String,
    depth: usize,
    map: Map,
}

/// Where a value stands in an object. Two places may have one hash, which only costs time.
#[derive(Clone, Copy, Default)]
struct Place {
    hash: u64,
    depth: usize,
}

impl Place {
    /// The place one level down. The hash is FNV-1a.
    fn below(self, step: &[u8]) -> Self {
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self {
            hash: step.iter().fold(self.hash, mix),
            depth: self.depth + 1,
        }
    }

    fn slot(self) -> usize {
        (self.hash >> 16) as usize % PLACES
    }
}

impl SharingParser {
    /// Gives the same value as [`parse`](super::parse). Returns `None` for a text that is not plain
    /// JSON; `parse` then mends it, or says what is wrong.
    pub fn parse(&mut self, text: &str) -> Option<Value> {
        self.earlier.resize_with(PLACES, || None);
        self.entries.clear();
        let mut input = Input(text);
        let value = self.value(&mut input, Place::default())?;
        input.peek().is_none().then_some(value)
    }

    fn value(&mut self, input: &mut Input<'_>, place: Place) -> Option<Value> {
        match input.peek()? {
            b'{' | b'[' if place.depth >= MAX_INPUT_DEPTH => None,
            b'{' => self.shared_map(input, place).map(Value::Map),
            b'[' => self.list(input, place).map(Value::List),
            b'"' => input.string().map(Value::Str),
            _ => input.literal(),
        }
    }

    /// Reads a map, or skips it if it is the same as the last one at this place.
    ///
    /// The earlier text is one whole map, so an input that starts with it has that map next. At the
    /// same depth, it is also known to be within the limit on nesting.
    fn shared_map(&mut self, input: &mut Input<'_>, place: Place) -> Option<Map> {
        if let Some(earlier) = &self.earlier[place.slot()]
            && earlier.depth == place.depth
            && let Some(rest) = input.0.strip_prefix(&earlier.text)
        {
            input.0 = rest;
            return Some(earlier.map.clone());
        }
        let start = input.0;
        let map = self.map(input, place)?;
        let text = &start[..start.len() - input.0.len()];
        if text.len() <= LONGEST_TEXT {
            let earlier = self.earlier[place.slot()].get_or_insert_default();
            text.clone_into(&mut earlier.text);
            earlier.depth = place.depth;
            earlier.map = map.clone();
        }
        Some(map)
    }

    fn map(&mut self, input: &mut Input<'_>, place: Place) -> Option<Map> {
        input.expect(b'{')?;
        let first = self.entries.len();
        while !input.skip(b'}') {
            if self.entries.len() > first {
                input.expect(b',')?;
            }
            let key = input.string()?;
            input.expect(b':')?;
            let value = self.value(input, place.below(key.as_bytes()))?;
            self.entries.push((key, value));
        }
        Some(Map::from_entries(self.entries.drain(first..), |_| ()))
    }

    fn list(&mut self, input: &mut Input<'_>, place: Place) -> Option<Vec<Value>> {
        input.expect(b'[')?;
        let mut items = Vec::new();
        while !input.skip(b']') {
            if !items.is_empty() {
                input.expect(b',')?;
            }
            let index = items.len().min(LAST_INDEX);
            items.push(self.value(input, place.below(&index.to_le_bytes()))?);
        }
        Some(items)
    }
}

/// The text that is left to read.
struct Input<'a>(&'a str);

impl<'a> Input<'a> {
    /// Skips white space, and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        let is_space = |byte: &u8| matches!(byte, b' ' | b'\n' | b'\r' | b'\t');
        self.take(self.0.bytes().take_while(is_space).count());
        self.0.bytes().next()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    /// Skips `mark` if it comes next, and returns whether it did.
    fn skip(&mut self, mark: u8) -> bool {
        let is_next = self.peek() == Some(mark);
        if is_next {
            self.take(1);
        }
        is_next
    }

    fn expect(&mut self, mark: u8) -> Option<()> {
        self.skip(mark).then_some(())
    }

    fn string(&mut self) -> Option<Str> {
        self.peek().filter(|&byte| byte == b'"')?;
        let content = &self.0.as_bytes()[1..];
        let length = memchr::memchr2(b'"', b'\\', content)?;
        let has_control_character = content[..length].iter().any(|&byte| byte < b' ');
        if content[length] == b'\\' || has_control_character {
            return self.escaped_string();
        }
        Some(self.take(length + 2)[1..=length].into())
    }

    fn escaped_string(&mut self) -> Option<Str> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter();
        let text = strings.next()?.ok()?;
        self.take(strings.byte_offset());
        Some(text)
    }

    /// Reads a number, a boolean or null.
    fn literal(&mut self) -> Option<Value> {
        let belongs = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let text = self.take(self.0.bytes().take_while(belongs).count());
        parse_trusted(text.as_bytes()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::parse;

    const POD: &str = r#"{"metadata": {"name": "a", "labels": {"k": "é\"\u00e9", "k": ""}},
        "spec": {"containers": [{"ports": [80, -1.5e3, true, null]}, {}], "volumes": []}}"#;

    #[test]
    fn only_the_maps_that_are_written_alike_are_shared() {
        let mut parser = SharingParser::default();
        let first = parser.parse(POD).unwrap();
        let second = parser.parse(&POD.replace(r#""a""#, r#""b""#)).unwrap();
        assert_eq!([first.name(), second.name()], ["a", "b"]);
        assert!(second["spec"].is_shared_with(&first["spec"]));
        assert!(second["metadata"]["labels"].is_shared_with(&first["metadata"]["labels"]));
    }

    #[test]
    fn any_damage_to_a_text_reads_as_with_the_plain_parser() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parser = SharingParser::default();
        let marks: Vec<_> = "{}[],:\"\\ \n\u{1}0-e.té".chars().collect();
        let mut valid = 0;
        for _ in 0..20_000 {
            let mut text: Vec<_> = POD.chars().collect();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..text.len());
                let mark = marks[random.usize(..marks.len())];
                match random.u8(..3) {
                    0 => text.insert(at, mark),
                    1 => text[at] = mark,
                    _ => drop(text.remove(at)),
                }
            }
            let text = String::from_iter(text);
            let expected = parse(text.as_bytes()).ok();
            valid += usize::from(expected.is_some());
            assert_eq!(parser.parse(&text), expected, "{text}");
        }
        assert!(valid > 2000, "{valid}");
    }

    #[test]
    fn nesting_has_the_limit_of_the_plain_parser() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        let mut parser = SharingParser::default();
        assert!(parser.parse(&nested(MAX_INPUT_DEPTH)).is_some());
        assert!(parser.parse(&nested(MAX_INPUT_DEPTH + 1)).is_none());
    }
}
