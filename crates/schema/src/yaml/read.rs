//! Builds a value tree from the events of a YAML parser, with limits on nesting and on the
//! expansion of aliases.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, StrInput, Tag};
use skeg_object::json::{self, Document, MAX_DEPTH, MAX_INPUT_DEPTH, RepeatedKey, Syntax};
use skeg_object::{Map, Path, Str, Value};

use super::scalar::resolve;
use crate::conform::{decode_base64, normalize_numbers};
use crate::place::Place;

/// The most memory that the copies made for anchors and aliases may take in total.
const MAX_COPIED_BYTES: usize = 16 << 20;
/// How far each byte of text raises that limit in [`AliasBudget::allow_for`]. A value tree takes up
/// to about eight times the bytes of its text, so this allows two copies of it.
const COPIED_BYTES_PER_BYTE: usize = 16;

const MAX_REPORTED_DUPLICATES: usize = 100;

/// Text that is not YAML, or that has no JSON form.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is not well-formed YAML.
    #[error(transparent)]
    Syntax(#[from] ScanError),
    /// The text is not UTF-8.
    #[error("invalid UTF-8")]
    Encoding(#[from] std::str::Utf8Error),
    /// Lists and maps are nested too deeply.
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// The aliases exceed their [`AliasBudget`].
    #[error("excessive aliasing: aliases expand to more than {} MiB", MAX_COPIED_BYTES >> 20)]
    TooManyAliases,
    /// A value cannot be converted to JSON.
    #[error("line {line}: {problem}")]
    Content {
        /// The line of the value, from 1.
        line: usize,
        /// What is wrong with it.
        problem: &'static str,
    },
}

/// Limits the memory that copies for anchors and aliases take. Documents that are held at the same
/// time share one budget, since many small ones could otherwise exhaust memory.
#[derive(Default)]
pub struct AliasBudget {
    spent: AtomicUsize,
    earned: AtomicUsize,
}

impl AliasBudget {
    /// Raises the limit in proportion to a text that is being read, so that many files with
    /// ordinary anchors fit.
    pub fn allow_for(&self, text: &str) {
        self.earned
            .fetch_add(text.len() * COPIED_BYTES_PER_BYTE, Ordering::Relaxed);
    }

    fn copy(&self, value: &Value) -> Result<Value, Error> {
        let weight = weight(value);
        let spent = self.spent.fetch_add(weight, Ordering::Relaxed) + weight;
        let room = MAX_COPIED_BYTES + self.earned.load(Ordering::Relaxed);
        if spent > room {
            Err(Error::TooManyAliases)
        } else {
            Ok(value.clone())
        }
    }
}

/// Parses the first document of a YAML text. A text without any gives null.
pub fn parse(text: &[u8]) -> Result<Value, Error> {
    parse_document(text).map(|document| document.value)
}

/// Like [`parse`], but also reports the keys that were given more than once.
pub fn parse_document(text: &[u8]) -> Result<Document, Error> {
    parse_within(text, &AliasBudget::default())
}

/// Like [`parse_document`], for one of several documents that share a budget.
pub fn parse_within(text: &[u8], aliases: &AliasBudget) -> Result<Document, Error> {
    let text = str::from_utf8(text)?;
    let mut document = as_json(text).map_or_else(|| as_yaml(text, aliases), Ok)?;
    normalize_numbers(&mut document.value);
    Ok(document)
}

/// Parses every document of a YAML text.
pub fn parse_all(text: &str) -> Result<Vec<Document>, Error> {
    let aliases = AliasBudget::default();
    let mut reader = Reader::new(text, &aliases);
    let mut documents = Vec::new();
    while let Some(mut document) = reader.document()? {
        normalize_numbers(&mut document.value);
        documents.push(document);
    }
    Ok(documents)
}

/// Tries the JSON parser, which is far quicker, since most apply requests are JSON. It is skipped
/// for text with the unusual characters that YAML reads differently.
fn as_json(text: &str) -> Option<Document> {
    let has_unusual = || {
        !text.is_ascii()
            || ["\x7f", r"\ud", r"\uD"]
                .iter()
                .any(|part| text.contains(part))
    };
    let is_usual = text.starts_with('{') && !has_unusual();
    let document = is_usual.then(|| json::parse_document(text.as_bytes()).ok())??;
    // Only the YAML parser knows on which lines the duplicates are.
    document.duplicates.is_empty().then_some(document)
}

fn as_yaml(text: &str, aliases: &AliasBudget) -> Result<Document, Error> {
    let first = Reader::new(text, aliases).document()?;
    Ok(first.unwrap_or_else(|| Value::Null.into()))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    aliases: &'a AliasBudget,
    duplicates: Vec<Path>,
    repeated_keys: Vec<RepeatedKey>,
}

struct Node {
    value: Value,
    /// The line on which it starts.
    line: usize,
    /// Whether this is an unquoted `<<`.
    merges: bool,
}

/// Roughly the bytes of memory that a clone of `value` takes.
fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + value.text().len()
        + value.items().iter().map(weight).sum::<usize>()
        + value
            .entries()
            .map(|(key, value)| size_of::<Str>() + key.len() + weight(value))
            .sum::<usize>()
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, aliases: &'a AliasBudget) -> Self {
        let mut options = Options::default();
        options.emit_comments = false;
        options.block_scalar_eof_without_line_feed = true;
        options.block_scalar_indent_at_least_one = true;
        let text = text.trim_start_matches('\u{FEFF}');
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            line: 1,
            anchors: HashMap::new(),
            aliases,
            duplicates: Vec::new(),
            repeated_keys: Vec::new(),
        }
    }

    /// Reads the next document, or returns `None` at the end of the text.
    fn document(&mut self) -> Result<Option<Document>, Error> {
        let root = self.node(&Place::Root(&Path::default()), 0)?;
        self.repeated_keys.sort();
        Ok(root.map(|root| Document {
            value: root.value,
            duplicates: std::mem::take(&mut self.duplicates),
            syntax: Syntax::Yaml(std::mem::take(&mut self.repeated_keys)),
        }))
    }

    fn refuse(&self, problem: &'static str) -> Error {
        Error::Content {
            line: self.line,
            problem,
        }
    }

    /// Reads the next value, or returns `None` at the end of a list, a map or the text. `depth`
    /// counts the lists and maps around it.
    fn node(&mut self, place: &Place<'_>, depth: usize) -> Result<Option<Node>, Error> {
        let Some((event, span)) = self.parser.next_event().transpose()? else {
            return Ok(None);
        };
        let line = span.start.line();
        self.line = line;
        let mut merges = false;
        let (value, anchor) = match event {
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                return Ok(None);
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. }
                if depth >= MAX_INPUT_DEPTH =>
            {
                return Err(Error::TooDeep);
            }
            Event::SequenceStart { anchor_id, .. } => (self.list(place, depth + 1)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.map(place, depth + 1)?, anchor_id),
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id, depth)?, 0),
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                merges = value == "<<" && matches!(style, ScalarStyle::Plain { .. });
                (self.scalar(&value, style, tag.as_deref())?, anchor_id)
            }
            _ => return self.node(place, depth),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, self.aliases.copy(&value)?);
        }
        Ok(Some(Node {
            value,
            line,
            merges,
        }))
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, Error> {
        let Some(value) = self.anchors.get(&anchor) else {
            return Err(self.refuse("an anchor contains itself"));
        };
        if depth + value.depth() > MAX_INPUT_DEPTH {
            Err(Error::TooDeep)
        } else {
            self.aliases.copy(value)
        }
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Error> {
        let core = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
        let value = match (core.as_deref(), resolve(text)) {
            (None, Some(value)) if tag.is_none() && matches!(style, ScalarStyle::Plain { .. }) => {
                value
            }
            (Some("null"), Some(value @ Value::Null))
            | (Some("bool"), Some(value @ Value::Bool(_)))
            | (Some("int" | "float"), Some(value @ Value::Int(_)))
            | (Some("float"), Some(value @ Value::Float(_))) => value,
            (Some("null" | "bool" | "int" | "float"), _) => {
                return Err(self.refuse("a value does not fit its tag"));
            }
            (Some("binary"), _) => {
                let data = decode_base64(text);
                Str::from_utf8_lossy(&data.map_err(|_| self.refuse("!!binary data is not base64"))?)
                    .into()
            }
            _ => text.into(),
        };
        match value {
            Value::Float(number) if !number.is_finite() => {
                Err(self.refuse("JSON has no infinity and no NaN"))
            }
            value => Ok(value),
        }
    }

    fn list(&mut self, place: &Place<'_>, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        while let Some(item) = self.node(&place.index(items.len()), depth)? {
            items.push(item.value);
        }
        Ok(Value::List(items))
    }

    fn map(&mut self, place: &Place<'_>, depth: usize) -> Result<Value, Error> {
        let mut entries = Vec::new();
        let mut lines = Vec::new();
        while let Some(key) = self.node(place, depth)? {
            let name = match key.value {
                Value::Str(name) => name,
                Value::Bool(_) | Value::Int(_) | Value::Float(_) => key.value.to_string().into(),
                _ => return Err(self.refuse("a key must be a string, a number or a boolean")),
            };
            let node = self.node(&place.field(&name), depth)?;
            let line = node.as_ref().map_or(key.line, |node| node.line);
            match node.map_or(Value::Null, |node| node.value) {
                value if !key.merges => entries.push((name, value)),
                // Of two equal keys the later wins, and in a merge the first map must win, so merge
                // in reverse.
                Value::List(maps) => {
                    for map in maps.into_iter().rev() {
                        self.merge(map, &mut entries)?;
                    }
                }
                map => self.merge(map, &mut entries)?,
            }
            let added = &entries[lines.len()..];
            lines.extend(added.iter().map(|(name, _)| (name.clone(), line)));
        }
        Ok(Value::Map(Map::from_entries(entries, |key| {
            if self.duplicates.len() < MAX_REPORTED_DUPLICATES {
                self.duplicates.push(place.field(key).path());
                let last = lines.iter().rfind(|(name, _)| name == key);
                self.repeated_keys
                    .extend(last.map(|(key, line)| RepeatedKey {
                        line: *line,
                        key: key.clone(),
                    }));
            }
        })))
    }

    fn merge(&self, map: Value, entries: &mut Vec<(Str, Value)>) -> Result<(), Error> {
        let Value::Map(map) = map else {
            return Err(self.refuse("only a map or a list of maps can be merged"));
        };
        entries.extend(map);
        Ok(())
    }
}
