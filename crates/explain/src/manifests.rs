//! Objects in files of YAML or JSON, each with where it stands.

mod lines;
mod long_list;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail, ensure};
use granit_parser::Parser;
use itertools::Itertools;
use memchr::{memchr_iter, memmem};
use serde::de::IgnoredAny;
use skeg_object::{Value, json};
use skeg_schema::yaml::{self, AliasBudget};

use self::lines::Lines;
use crate::report::Place;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
const LOG_START: &str = "==== START logs for ";
const LOG_END: &str = "==== END logs for ";

pub struct Manifest {
    pub(crate) object: Value,
    pub(crate) origin: Origin,
}

/// Where an object stands.
pub(crate) struct Origin {
    document: Arc<Document>,
    /// Those of the document, found when the first is asked for.
    lines: Arc<OnceLock<Lines>>,
    /// Where the object is in its document, such as `items.3.`.
    within: String,
}

/// The text between two lines of dashes, or one JSON value.
pub(crate) struct Document {
    pub start: Place,
    pub text: String,
}

impl Origin {
    pub(crate) fn file(&self) -> &str {
        &self.document.start.file
    }

    /// The line of a field such as `spec.ports[0].name`, or of the nearest above it that the file
    /// has.
    pub(crate) fn place_of(&self, field: &str) -> Place {
        let Document { start, text } = &*self.document;
        let line = self.lines.get_or_init(|| Lines::of(text)).find(&format!(
            "{}{}",
            self.within,
            field.trim_start_matches('.')
        ));
        Place {
            line: start.line + line - 1,
            ..start.clone()
        }
    }
}

impl Manifest {
    pub(crate) fn place_of(&self, field: &str) -> Place {
        self.origin.place_of(field)
    }

    pub(crate) fn place(&self) -> Place {
        self.place_of("kind")
    }
}

/// Reads files, the files in folders, and for `-` the standard input. The error names each that
/// cannot be read.
pub fn read_manifests(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Manifest>> {
    read_within(paths, is_recursive, &AliasBudget::default())
}

/// As [`read_manifests`], for files that are held in memory together with others.
pub(crate) fn read_within(
    paths: &[PathBuf],
    is_recursive: bool,
    aliases: &AliasBudget,
) -> Result<Vec<Manifest>> {
    let mut files = Vec::new();
    for path in paths {
        let found =
            files_in(path, is_recursive).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        ensure!(
            !found.is_empty(),
            "{}: the folder has no .json, .yaml or .yml file",
            path.display()
        );
        files.extend(found);
    }
    let (read, failures): (Vec<_>, Vec<_>) = files
        .iter()
        .map(|file| read_file(file, aliases))
        .partition_result();
    ensure!(failures.is_empty(), "{}", failures.iter().join("; "));
    Ok(read.into_iter().flatten().collect())
}

fn files_in(path: &Path, is_recursive: bool) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in std::fs::read_dir(path)?
        .collect::<Result<Vec<_>, _>>()?
        .iter()
        .sorted_by_key(|it| it.file_name())
    {
        let path = entry.path();
        if is_recursive && entry.file_type()?.is_dir() {
            files.extend(files_in(&path, true)?);
        } else if path.is_file()
            && path
                .extension()
                .is_some_and(|own| EXTENSIONS.iter().any(|known| own == *known))
        {
            files.push(path);
        }
    }
    Ok(files)
}

fn read_file(path: &Path, aliases: &AliasBudget) -> Result<Vec<Manifest>> {
    let file = path.display().to_string();
    let mut bytes = Vec::new();
    let read = if file == "-" {
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    parse(
        &file,
        &read.map_err(|error| anyhow!("{file}: {error}"))?,
        aliases,
    )
}
pub(crate) fn parse(file: &str, bytes: &[u8], aliases: &AliasBudget) -> Result<Vec<Manifest>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = text
            .split('\u{fffd}')
            .next()
            .unwrap_or_default()
            .matches('\n')
            .count()
            + 1;
        bail!(
            "{file}:{line}: this is not {}; save the file as UTF-8",
            encoding.name()
        );
    }
    split(file, &tidied(text))
        .into_iter()
        .map(|document| document.objects(aliases))
        .flatten_ok()
        .collect()
}

/// Leaves one kind of line end, no marks from files that were joined, and none of the logs in
/// `cluster-info dump`.
fn tidied(mut text: Cow<'_, str>) -> Cow<'_, str> {
    for (odd, usual) in [("\r\n", "\n"), ("\r", "\n"), ("\n\u{feff}", "\n")] {
        text = if has(&text, odd) {
            text.replace(odd, usual).into()
        } else {
            text
        };
    }
    if !has(&text, LOG_START) {
        return text;
    }
    let mut is_log = false;
    let lines = text.lines().map(|line| {
        let was_log = is_log;
        is_log = line.starts_with(LOG_START) || (was_log && !line.contains(LOG_END));
        if is_log || was_log { "" } else { line }
    });
    lines.collect_vec().join("\n").into()
}

/// Several times as quick as `contains`, which shows in a large dump.
fn has(text: &str, part: &str) -> bool {
    memmem::find(text.as_bytes(), part.as_bytes()).is_some()
}

pub(crate) fn split(file: &str, text: &str) -> Vec<Document> {
    let is_marker = |at: &usize| {
        text[at + 3..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let places_of = |marker| memmem::find_iter(text.as_bytes(), marker);
    let markers = places_of("\n---")
        .merge(places_of("\n..."))
        .map(|at| at + 1)
        .filter(is_marker);
    let pieces = [0]
        .into_iter()
        .chain(markers)
        .chain([text.len()])
        .tuple_windows();
    let starts = pieces.flat_map(|(from, to)| {
        json_ends(&text[from..to])
            .into_iter()
            .map(move |end| from + end)
            .chain([to])
    });
    let bounds = [0].into_iter().chain(starts);
    let mut line = 1;
    let documents = bounds.tuple_windows().map(|(from, to)| {
        let start = Place {
            file: file.to_owned(),
            line,
            is_rendered: false,
        };
        line += memchr_iter(b'\n', &text.as_bytes()[from..to]).count();
        Document {
            start,
            text: text[from..to].to_owned(),
        }
    });
    documents.collect()
}

/// Where each of the JSON objects ends that a piece starts with.
fn json_ends(piece: &str) -> Vec<usize> {
    let body = piece.trim_start_matches(['-', '.']).trim_start();
    let mut values = serde_json::Deserializer::from_str(body).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while body[values.byte_offset()..].trim_start().starts_with('{')
        && matches!(values.next(), Some(Ok(_)))
    {
        ends.push(piece.len() - body.len() + values.byte_offset());
    }
    ends
}

impl Document {
    pub(crate) fn objects(self, aliases: &AliasBudget) -> Result<Vec<Manifest>> {
        aliases.allow_for(&self.text);
        let tree = json::parse(self.text.as_bytes())
            .ok()
            .or_else(|| long_list::parse(&self.text, aliases));
        let document = Arc::new(self);
        let mut found = Vec::new();
        let origin = Origin {
            document: document.clone(),
            lines: Arc::default(),
            within: String::new(),
        };
        let tree = tree.map_or_else(|| document.parse_yaml(aliases), Ok);
        let outcome = tree.and_then(|object| collect(Manifest { object, origin }, &mut found));
        outcome
            .map(|()| found)
            .map_err(|error| match document.no_break_space() {
                Some(line) => anyhow!(
                    "{error}; line {line} has a no-break space, which YAML takes for a letter"
                ),
                None => error,
            })
    }

    /// The first line that has one in place of a space that matters. Text that was copied from a
    /// web page often does.
    fn no_break_space(&self) -> Option<usize> {
        let is_spoilt = |line: &str| {
            line.trim_start_matches([' ', '-']).starts_with('\u{a0}') || line.contains(":\u{a0}")
        };
        Some(self.start.line + self.text.lines().position(is_spoilt)?)
    }

    fn parse_yaml(&self, aliases: &AliasBudget) -> Result<Value> {
        // Only after a map in braces could more text go unnoticed.
        let has_braces = self
            .text
            .lines()
            .any(|line| line.trim_start_matches("--- ").starts_with('{'));
        let excess = has_braces
            .then(|| Parser::new_from_str(&self.text).find_map(Result::err))
            .flatten();
        let parse =
            || yaml::parse_within(self.text.as_bytes(), aliases).map(|document| document.value);
        excess
            .map_or_else(parse, |error| Err(error.into()))
            .map_err(|error| {
                let Place {
                    file, line: first, ..
                } = &self.start;
                match error {
                    yaml::Error::Syntax(error) => anyhow!(
                        "{file}:{}: {}",
                        first + error.marker().line() - 1,
                        error.info()
                    ),
                    yaml::Error::Content { line, problem } => {
                        anyhow!("{file}:{}: {problem}", first + line - 1)
                    }
                    other => anyhow!("{file}:{first}: {other}"),
                }
            })
    }
}

/// Opens lists, whose items may leave their kind to be understood.
fn collect(mut manifest: Manifest, found: &mut Vec<Manifest>) -> Result<()> {
    let object = &mut manifest.object;
    let item_kind = object
        .kind()
        .strip_suffix("List")
        .filter(|_| object.name().is_empty())
        .map(str::to_owned);
    if let Some(kind) = item_kind {
        let mut items = object.remove("items").unwrap_or_default();
        for (index, item) in items.as_list_mut().into_iter().flatten().enumerate() {
            if item.kind().is_empty() && item.as_map().is_some() {
                item.make_map()
                    .extend([("apiVersion", object.api_version()), ("kind", &kind)]);
            }
            let within = format!("{}items.{index}.", manifest.origin.within);
            let origin = Origin {
                document: manifest.origin.document.clone(),
                lines: manifest.origin.lines.clone(),
                within,
            };
            collect(
                Manifest {
                    object: item.take(),
                    origin,
                },
                found,
            )?;
        }
    } else if !object.is_null() {
        let is_typed = !object.api_version().is_empty() && !object.kind().is_empty();
        ensure!(
            is_typed,
            "{}: this is no Kubernetes object, as it lacks apiVersion or kind",
            manifest.place()
        );
        found.push(manifest);
    }
    Ok(())
}
