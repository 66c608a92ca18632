//! What can go wrong with keys, files and credentials.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a key or certificate that Skeg was configured with cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

impl Unusable {
    pub fn because(why: impl Display) -> Self {
        Self(why.to_string())
    }
}

/// A file that cannot be read, understood or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: String,
}

impl FileError {
    pub fn new(path: &Path, problem: impl Display) -> Self {
        Self {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}
