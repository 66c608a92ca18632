//! Values that are reloaded when their files change, such as certificates, CA bundles and
//! configuration files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{FileError, InvalidCredential};

/// The least time between two reads of the files.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Parse<T> = Box<dyn Fn(&[String]) -> Result<T, InvalidCredential> + Send + Sync>;

/// A source of text in memory, which is checked for changes like a file.
pub(crate) type MemorySource = Box<dyn Fn() -> String + Send + Sync>;

/// A value that is parsed from files, and parsed again when they change.
///
/// The files are checked when the value is used, at most once a second, so an idle server reads
/// nothing.
pub struct Reloading<T> {
    in_memory: Option<MemorySource>,
    files: Files,
    parse: Parse<T>,
    state: Mutex<State<T>>,
}

/// The files that a value is made from.
enum Files {
    Named(Vec<PathBuf>),
    /// Whichever YAML and JSON files a folder has.
    ManifestsIn(PathBuf),
}

/// One of the files in a folder of manifests.
pub struct ManifestFile<'a> {
    /// Its name within the folder.
    pub name: &'a str,
    /// Its content.
    pub text: &'a str,
}

struct State<T> {
    value: Arc<T>,
    /// The content of the files at the last check, valid or not. It is empty if they could not be
    /// read.
    texts: Vec<String>,
    checked: Instant,
}

impl<T> Reloading<T> {
    /// Reads and parses the files now. `parse` gets the text of each, in the order of `paths`.
    pub fn new(
        paths: Vec<PathBuf>,
        parse: impl Fn(&[String]) -> Result<T, InvalidCredential> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        Self::with_source(None, paths, Box::new(parse))
    }

    /// Like [`Self::new`], for the YAML and JSON files in a folder, in the order of their names.
    /// Files may also come and go.
    pub fn of_manifests(
        folder: PathBuf,
        parse: impl Fn(&[ManifestFile<'_>]) -> Result<T, InvalidCredential> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let parse = move |texts: &[String]| {
            let (pairs, _) = texts.as_chunks();
            let files = pairs.iter().map(|[name, text]| ManifestFile { name, text });
            parse(&Vec::from_iter(files))
        };
        Self::load(None, Files::ManifestsIn(folder), Box::new(parse))
    }

    /// Like [`Self::new`], with a source in memory whose text comes before those of the files.
    pub(crate) fn with_source(
        in_memory: Option<MemorySource>,
        paths: Vec<PathBuf>,
        parse: Parse<T>,
    ) -> Result<Self, FileError> {
        Self::load(in_memory, Files::Named(paths), parse)
    }

    fn load(
        in_memory: Option<MemorySource>,
        files: Files,
        parse: Parse<T>,
    ) -> Result<Self, FileError> {
        let texts = read(in_memory.as_ref(), &files)?;
        let value = Arc::new(parse(&texts).map_err(|why| file_error(&files, &why))?);
        Ok(Self {
            in_memory,
            files,
            parse,
            state: Mutex::new(State {
                value,
                texts,
                checked: Instant::now(),
            }),
        })
    }

    /// Wraps a constant value, which has no files.
    pub fn fixed(value: T) -> Self {
        let state = Mutex::new(State {
            value: Arc::new(value),
            texts: Vec::new(),
            checked: Instant::now(),
        });
        Self {
            in_memory: None,
            files: Files::Named(Vec::new()),
            parse: Box::new(|_| Err(InvalidCredential::because("it has no files"))),
            state,
        }
    }

    /// Returns the latest value that parsed. Invalid content is logged and ignored, because it is
    /// often transient: a certificate and its key are not replaced at the same instant.
    pub fn current(&self) -> Arc<T> {
        self.current_at(Instant::now())
    }

    fn current_at(&self, now: Instant) -> Arc<T> {
        let mut state = self.state.lock();
        if now >= state.checked + CHECK_INTERVAL {
            state.checked = now;
            self.reload(&mut state);
        }
        state.value.clone()
    }

    /// Reads the files, and parses them if their content has changed.
    fn reload(&self, state: &mut State<T>) {
        let content = read(self.in_memory.as_ref(), &self.files);
        let texts = content.as_deref().unwrap_or_default();
        if texts == state.texts {
            return;
        }
        state.texts = texts.to_vec();
        let parse =
            |texts: Vec<String>| (self.parse)(&texts).map_err(|why| file_error(&self.files, &why));
        match content.and_then(parse) {
            Ok(value) => state.value = Arc::new(value),
            Err(error) => {
                tracing::warn!(
                    %error,
                    "cannot use a changed file; its earlier content still counts"
                );
            }
        }
    }
}

/// Reads a text file, without the byte order mark that some editors put at its start.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let text = std::fs::read_to_string(path).map_err(|error| FileError::new(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read(in_memory: Option<&MemorySource>, files: &Files) -> Result<Vec<String>, FileError> {
    let mut texts = Vec::new();
    if let Some(current_text) = in_memory {
        texts.push(current_text());
    }
    match files {
        Files::Named(paths) => {
            for path in paths {
                texts.push(read_text(path)?);
            }
        }
        // Each text follows its file's name.
        Files::ManifestsIn(folder) => {
            for path in manifests_in(folder).map_err(|error| FileError::new(folder, error))? {
                texts.push(path.file_name().unwrap_or_default().display().to_string());
                texts.push(read_text(&path)?);
            }
        }
    }
    Ok(texts)
}

fn manifests_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if matches!(extension.to_str(), Some("json" | "yaml" | "yml")) && !path.is_dir() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Attributes a parse error to the first file, and mentions the second if there is one.
fn file_error(files: &Files, why: &InvalidCredential) -> FileError {
    let paths = match files {
        Files::Named(paths) => &paths[..],
        Files::ManifestsIn(folder) => std::slice::from_ref(folder),
    };
    match paths {
        [first, second, ..] => {
            FileError::new(first, format_args!("with {}: {why}", second.display()))
        }
        _ => FileError::new(&paths.first().cloned().unwrap_or_default(), why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_once_it_is_usable() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("number");
        std::fs::write(&path, "\u{feff}1").unwrap();
        let parse = |texts: &[String]| texts[0].parse::<u8>().map_err(InvalidCredential::because);
        let number = Reloading::new(vec![path.clone()], parse).unwrap();
        let mut now = Instant::now();
        for (text, expected) in [(Some("2"), 2), (Some("x"), 2), (None, 2), (Some("3"), 3)] {
            text.map_or_else(
                || std::fs::remove_file(&path),
                |text| std::fs::write(&path, text),
            )
            .unwrap();
            now += CHECK_INTERVAL;
            assert_eq!(*number.current_at(now), expected, "{text:?}");
        }
    }
}
