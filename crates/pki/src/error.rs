//! The errors about keys, certificates and the files that hold them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The reason why a key, a certificate or another configured value cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidCredential(String);

impl InvalidCredential {
    /// Creates an error with this reason.
    pub fn because(why: impl Display) -> Self {
        Self(why.to_string())
    }
}

/// A file could not be read, parsed or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    /// The file's path.
    pub path: PathBuf,
    /// What went wrong with it.
    pub problem: String,
}

impl FileError {
    /// Creates an error about the file at `path`.
    pub fn new(path: &Path, problem: impl Display) -> Self {
        Self {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}
