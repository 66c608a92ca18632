//! Reads objects from files of YAML or JSON, and remembers where each stands.
//!
//! `check` reads its manifests this way, and `source` its dumps. A file may hold several documents,
//! JSON objects in a row, or lists. The line of a field is only worked out for a finding.

pub(crate) mod kustomize;
mod lines;
mod long_list;
pub(crate) mod mirror;
#[cfg(test)]
mod tests;
mod tree;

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
pub use self::tree::Tree;
use crate::report::Location;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
/// `kubectl cluster-info dump` puts the logs of containers between these marks.
const LOG_START: &str = "==== START logs for ";
const LOG_END: &str = "==== END logs for ";

/// One object from a file.
#[derive(Clone)]
pub struct Manifest {
    pub(crate) object: Value,
    pub(crate) origin: Origin,
}

/// Where an object stands in its file.
#[derive(Clone)]
pub(crate) struct Origin {
    document: Arc<Document>,
    /// The lines of the document's fields, worked out when the first is asked for.
    lines: Arc<OnceLock<Lines>>,
    /// The path to the object in its document, such as `items.3.`. It is empty outside a list.
    path: String,
}

/// The text between two lines of dashes, or one JSON value.
pub(crate) struct Document {
    pub start: Location,
    pub text: String,
}

impl Origin {
    pub(crate) fn file(&self) -> &str {
        &self.document.start.file
    }

    /// The line of a field such as `spec.ports[0].name`, or else of its nearest parent that the
    /// file has.
    pub(crate) fn location_of(&self, field: &str) -> Location {
        let Document { start, text } = &*self.document;
        let lines = self.lines.get_or_init(|| Lines::of(text));
        let path = format!("{}{}", self.path, field.trim_start_matches('.'));
        Location {
            line: start.line + lines.find(&path) - 1,
            ..start.clone()
        }
    }
}

impl Manifest {
    /// See [`Origin::location_of`].
    pub(crate) fn location_of(&self, field: &str) -> Location {
        self.origin.location_of(field)
    }

    /// Whether its document starts on the line of the dashes, as in `--- {kind: …`.
    pub(crate) fn starts_on_separator(&self) -> bool {
        let first_line = self.origin.document.text.lines().next().unwrap_or_default();
        let rest = first_line.strip_prefix("---").unwrap_or_default().trim();
        !rest.is_empty() && !rest.starts_with('#')
    }

    /// The line of the object's `kind`.
    pub(crate) fn location(&self) -> Location {
        self.location_of("kind")
    }
}

/// Reads files, the files in folders, and for `-` the standard input. An error names every file
/// that cannot be read.
pub fn read_manifests(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Manifest>> {
    read_within(paths, is_recursive, &AliasBudget::default())
}

/// As [`read_manifests`], with a limit on YAML aliases that is shared with other files.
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

/// The manifest files in a folder, in the order of their names. Any other path gives itself.
fn files_in(path: &Path, is_recursive: bool) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut entries = std::fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        if is_recursive && entry.file_type()?.is_dir() {
            files.extend(files_in(&path, true)?);
        } else if path.is_file() && has_manifest_extension(&path) {
            files.push(path);
        }
    }
    Ok(files)
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| EXTENSIONS.iter().any(|extension| own == *extension))
}

fn read_file(path: &Path, aliases: &AliasBudget) -> Result<Vec<Manifest>> {
    let file = path.display().to_string();
    let bytes = read_bytes(path).map_err(|error| anyhow!("{file}: {error}"))?;
    parse(&file, &bytes, aliases)
}

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    if path.as_os_str() != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Parses the content of a file. It is UTF-8, unless a byte order mark says UTF-16.
pub(crate) fn parse(file: &str, bytes: &[u8], aliases: &AliasBudget) -> Result<Vec<Manifest>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let first_error = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(text.len());
        let line = text[..first_error].matches('\n').count() + 1;
        bail!(
            "{file}:{line}: this is not {}; save the file as UTF-8",
            encoding.name()
        );
    }
    split(file, &normalized(text))
        .into_iter()
        .map(|document| document.objects(aliases))
        .flatten_ok()
        .collect()
}

/// Makes every line end in `\n`, drops the byte order marks of files that were joined, and blanks
/// the logs in a `cluster-info dump`. Every line keeps its number.
fn normalized(mut text: Cow<'_, str>) -> Cow<'_, str> {
    for line_end in ["\r\n", "\r", "\n\u{feff}"] {
        if contains(&text, line_end) {
            text = text.replace(line_end, "\n").into();
        }
    }
    if !contains(&text, LOG_START) {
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

/// This is several times as quick as `str::contains`, which shows in a large dump.
fn contains(text: &str, part: &str) -> bool {
    memmem::find(text.as_bytes(), part.as_bytes()).is_some()
}

/// Cuts a text at YAML's document markers, `---` and `...`, and after each top-level JSON object.
pub(crate) fn split(file: &str, text: &str) -> Vec<Document> {
    let lines_after = |line_break_and_marker| {
        memmem::find_iter(text.as_bytes(), line_break_and_marker).map(|line_break| line_break + 1)
    };
    // `---two` is a scalar, not a marker.
    let is_marker = |&start: &usize| {
        text[start + 3..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let markers = lines_after("\n---")
        .merge(lines_after("\n..."))
        .filter(is_marker);

    let mut cuts = vec![0];
    let mut start = 0;
    for end in markers.chain([text.len()]) {
        cuts.extend(
            json_ends(&text[start..end])
                .iter()
                .map(|length| start + length),
        );
        cuts.push(end);
        start = end;
    }

    let mut documents = Vec::new();
    let mut line = 1;
    for (from, to) in cuts.into_iter().tuple_windows() {
        let text = text[from..to].to_owned();
        let start = Location {
            file: file.to_owned(),
            line,
            is_rendered: false,
        };
        line += memchr_iter(b'\n', text.as_bytes()).count();
        documents.push(Document { start, text });
    }
    documents
}

/// The offset of the end of each JSON object in the row of them that a piece of text starts with.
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
    /// Parses the document. A list gives its items, and an empty document nothing.
    pub(crate) fn objects(self, aliases: &AliasBudget) -> Result<Vec<Manifest>> {
        let document = Arc::new(self);
        let manifests = document.parse(aliases).and_then(|object| {
            let origin = Origin {
                document: document.clone(),
                lines: Arc::default(),
                path: String::new(),
            };
            let mut manifests = Vec::new();
            flatten_lists(Manifest { object, origin }, &mut manifests)?;
            Ok(manifests)
        });
        manifests.map_err(|error| match document.no_break_space() {
            Some(line) => {
                anyhow!("{error}; line {line} has a no-break space, which YAML takes for a letter")
            }
            None => error,
        })
    }

    /// Tries the quick parsers first. If they fail, the YAML parser says what is wrong.
    fn parse(&self, aliases: &AliasBudget) -> Result<Value> {
        aliases.allow_for(&self.text);
        if self.text.len() >= long_list::MIN_BYTES
            && let Some(value) = json::SharingParser::default().parse(&self.text)
        {
            return Ok(value);
        }
        if let Ok(value) = json::parse(self.text.as_bytes()) {
            return Ok(value);
        }
        if let Some(value) = long_list::parse(&self.text, aliases) {
            return Ok(value);
        }
        self.parse_yaml(aliases)
            .map_err(|error| self.located(error))
    }

    /// The first line that has a no-break space where YAML needs a plain one. Text that was copied
    /// from a web page often does.
    fn no_break_space(&self) -> Option<usize> {
        let is_spoilt = |line: &str| {
            line.trim_start_matches([' ', '-']).starts_with('\u{a0}') || line.contains(":\u{a0}")
        };
        Some(self.start.line + self.text.lines().position(is_spoilt)?)
    }

    fn parse_yaml(&self, aliases: &AliasBudget) -> Result<Value, yaml::Error> {
        // The parser stops after one value. Only after a map in braces could more text go
        // unnoticed, so only then is the whole text scanned.
        let mut lines = self.text.lines();
        if lines.any(|line| line.trim_start_matches("--- ").starts_with('{'))
            && let Some(error) = Parser::new_from_str(&self.text).find_map(Result::err)
        {
            return Err(error.into());
        }
        Ok(yaml::parse_within(self.text.as_bytes(), aliases)?.value)
    }

    /// Converts an error so that its line number counts from the start of the file, not of the YAML
    /// document.
    fn located(&self, error: yaml::Error) -> anyhow::Error {
        let file = &self.start.file;
        let in_file = |line: usize| self.start.line + line - 1;
        match error {
            yaml::Error::Syntax(error) => {
                anyhow!(
                    "{file}:{}: {}",
                    in_file(error.marker().line()),
                    error.info()
                )
            }
            yaml::Error::Content { line, problem } => {
                anyhow!("{file}:{}: {problem}", in_file(line))
            }
            other => anyhow!("{file}:{}: {other}", self.start.line),
        }
    }
}

/// Adds a manifest to `manifests`, or its items if it is a list. The items of a typed list, such as
/// a PodList, may leave out their own kind.
fn flatten_lists(manifest: Manifest, manifests: &mut Vec<Manifest>) -> Result<()> {
    let object = &manifest.object;
    if object.is_null() {
        return Ok(());
    }
    let item_kind = object.kind().strip_suffix("List");
    let Some(item_kind) = item_kind
        .filter(|_| object.name().is_empty())
        .map(str::to_owned)
    else {
        ensure!(
            !object.api_version().is_empty() && !object.kind().is_empty(),
            "{}: this is no Kubernetes object, as it lacks apiVersion or kind",
            manifest.location()
        );
        manifests.push(manifest);
        return Ok(());
    };

    let Manifest {
        object: mut list,
        origin,
    } = manifest;
    let Some(Value::List(items)) = list.remove("items") else {
        return Ok(());
    };
    for (index, mut object) in items.into_iter().enumerate() {
        if object.kind().is_empty() && object.as_map().is_some() {
            object.set("apiVersion", list.api_version());
            object.set("kind", item_kind.as_str());
        }
        let origin = Origin {
            document: origin.document.clone(),
            lines: origin.lines.clone(),
            path: format!("{}items.{index}.", origin.path),
        };
        flatten_lists(Manifest { object, origin }, manifests)?;
    }
    Ok(())
}
