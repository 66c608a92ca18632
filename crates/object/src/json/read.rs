//! Parses JSON into a value tree. It limits the depth of nesting, and reports duplicate keys for
//! `fieldValidation`.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::{Map, Path, Str, Value};

/// The deepest nesting of lists and maps that an object may have. It bounds every recursive walk.
pub const MAX_DEPTH: usize = 200;
/// The deepest nesting in a client's input. An object's managed fields mirror it five levels
/// further down, and clients send them back.
pub const MAX_INPUT_DEPTH: usize = MAX_DEPTH + 5;
/// The deepest nesting in JSON that Skeg wrote itself.
pub const MAX_TRUSTED_DEPTH: usize = 2 * MAX_DEPTH;

const MAX_REPORTED_DUPLICATES: usize = 100;

/// Text that is not JSON, or is nested too deeply.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct SyntaxError(#[from] serde_json::Error);

/// A parsed text, with the keys that it repeated.
#[derive(Debug, Default)]
pub struct Document {
    /// The parsed value. Of several entries with one key, it has the last.
    pub value: Value,
    /// The paths of the repeated keys, up to 100 of them.
    pub duplicates: Vec<Path>,
    /// How the text was written.
    pub syntax: Syntax,
}

/// What is kept of a text in order to report its unknown and duplicate fields as upstream does.
#[derive(Clone, Debug, Default)]
pub enum Syntax {
    /// Nothing is kept.
    #[default]
    Unknown,
    /// The text is this JSON.
    Json(bytes::Bytes),
    /// The text is YAML, in which these keys are repeated.
    Yaml(Vec<RepeatedKey>),
}

/// A key that a YAML map has more than once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RepeatedKey {
    /// The line on which its last value starts, from 1.
    pub line: usize,
    /// The key.
    pub key: Str,
}

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }
}

/// Parses JSON from a client.
pub fn parse(text: &[u8]) -> Result<Value, SyntaxError> {
    parse_document(text).map(|document| document.value)
}

/// Like [`parse`], but also reports duplicate keys. As upstream does, it reads invalid UTF-8 and
/// an escape for half of a surrogate pair as U+FFFD.
pub fn parse_document(text: &[u8]) -> Result<Document, SyntaxError> {
    let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(text);
    run(&text, MAX_INPUT_DEPTH, &[]).or_else(|error| match replace_lone_surrogates(&text) {
        Some(text) => run(&text, MAX_INPUT_DEPTH, &[]),
        None => Err(error),
    })
}

/// Replaces each escape for half of a surrogate pair, which serde_json refuses. JavaScript and Java
/// clients send one when they cut a text in the middle of an emoji. `None` if there is no such
/// escape.
fn replace_lone_surrogates(text: &str) -> Option<String> {
    const ESCAPE_BYTES: usize = r"\uD83D".len();
    let code_unit_at = |at: usize| {
        let digits = text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut replaced = None;
    let mut next_escape = 0;
    for (at, _) in text.match_indices('\\') {
        if at < next_escape {
            continue;
        }
        next_escape = at + 2;
        match (code_unit_at(at), code_unit_at(at + ESCAPE_BYTES)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => next_escape = at + 2 * ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => replaced
                .get_or_insert_with(|| text.to_owned())
                .replace_range(at..at + ESCAPE_BYTES, r"\uFFFD"),
            _ => {}
        }
    }
    replaced
}

/// Parses JSON that Skeg wrote, which may nest deeper than any input because of its managed fields.
pub fn parse_trusted(text: &[u8]) -> Result<Value, SyntaxError> {
    parse_trusted_without(text, &[])
}

/// Like [`parse_trusted`], but leaves out the value at the path `skipped`, without building it.
pub fn parse_trusted_without(text: &[u8], skipped: &[&str]) -> Result<Value, SyntaxError> {
    let text = str::from_utf8(text).map_err(<serde_json::Error as de::Error>::custom)?;
    run(text, MAX_TRUSTED_DEPTH, skipped).map(|document| document.value)
}

fn run(text: &str, room: usize, skipped: &[&str]) -> Result<Document, SyntaxError> {
    let mut input = serde_json::Deserializer::from_str(text);
    let mut duplicates = Vec::new();
    input.disable_recursion_limit();
    let value = Node {
        room,
        skipped,
        duplicates: &mut duplicates,
        entries: &mut Vec::new(),
    }
    .deserialize(&mut input)?;
    input.end()?;
    Ok(Document {
        value,
        duplicates: duplicates.iter().map(|steps| path_of(steps)).collect(),
        syntax: Syntax::Unknown,
    })
}

enum Step {
    Key(Str),
    Index(usize),
}

impl Step {
    /// A step to a map's entry. The key is truncated, because each duplicate below it keeps a copy.
    fn key(key: &str) -> Self {
        Self::Key(key[..key.floor_char_boundary(Path::MAX_SHOWN_KEY)].into())
    }
}

/// Builds a path from steps that were gathered innermost first, as the parser returned from each
/// level.
fn path_of(steps: &[Step]) -> Path {
    steps
        .iter()
        .rev()
        .fold(Path::default(), |path, step| match step {
            Step::Key(key) => path.child(key),
            Step::Index(index) => path.index(*index),
        })
}

/// The serde visitor for one value. `room` is how many more levels it may nest.
struct Node<'a> {
    room: usize,
    skipped: &'a [&'a str],
    duplicates: &'a mut Vec<Vec<Step>>,
    /// The entries so far of all the maps that are open. A map is allocated once its size is known.
    entries: &'a mut Vec<(Str, Value)>,
}

impl Node<'_> {
    fn enter<E: de::Error>(&mut self) -> Result<(), E> {
        let room = self.room.checked_sub(1);
        self.room = room
            .ok_or_else(|| E::custom(format_args!("nested more than {MAX_DEPTH} levels deep")))?;
        Ok(())
    }

    /// Reads a child, and places the duplicates found in it under `step`.
    fn child<T>(&mut self, step: impl Fn() -> Step, read: impl FnOnce(Node<'_>) -> T) -> T {
        let first_new = self.duplicates.len();
        let child = read(Node {
            room: self.room,
            skipped: &[],
            duplicates: self.duplicates,
            entries: self.entries,
        });
        for steps in self.duplicates[first_new..].iter_mut() {
            steps.push(step());
        }
        child
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<Value, A::Error> {
        self.enter()?;
        let mut items = Vec::new();
        while let Some(item) = self.child(
            || Step::Index(items.len()),
            |node| input.next_element_seed(node),
        )? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Value, A::Error> {
        self.enter()?;
        let first = self.entries.len();
        while let Some(key) = input.next_key::<Str>()? {
            let skipped = match self.skipped {
                [last] if key == *last => {
                    input.next_value::<IgnoredAny>()?;
                    continue;
                }
                [first, below @ ..] if key == *first => below,
                _ => &[],
            };
            let value = self.child(
                || Step::key(&key),
                |node| input.next_value_seed(Node { skipped, ..node }),
            )?;
            self.entries.push((key, value));
        }
        let entries = self.entries.drain(first..);
        Ok(Value::Map(Map::from_entries(entries, |key| {
            if self.duplicates.len() < MAX_REPORTED_DUPLICATES {
                self.duplicates.push(vec![Step::key(key)]);
            }
        })))
    }
}
